"""The real coordinator and database, with scripted workers in place of training."""

from collections import deque
from pathlib import Path

import pytest

import hparam
from hparam import HparamError
from hparam.core.functions import Functions
from hparam.core.overrides import Overrides
from hparam.core.protocol import Died, Evaluated, Failed, Finished
from hparam.core.study_folder import Result, StudyFolder, TrialRecord
from hparam.tuning.coordinator import Coordinator
from hparam.tuning.ledger import Ledger
from hparam.tuning.opening import Request, create_study, resume_study
from hparam.tuning.resources import Resources
from hparam.tuning.storage import open_study
from tests import builders

ROWS_PER_EPOCH = 300


class ScriptedPool:
    """A trial reports its width as its value for 15 epochs, unless `mishap` returns an event."""

    size = 1

    def __init__(self, mishap=lambda task: None):
        self.tasks, self._mishap, self._verdicts = [], mishap, deque()

    def submit(self, task):
        self.tasks.append(task)
        self._events = self._train(task)

    def next_event(self):
        return self.tasks[-1], next(self._events)

    def answer(self, _, verdict):
        self._verdicts.append(verdict)

    def _train(self, task):
        value, stop = float(task.params.width), "converged"
        for epoch in range(16):
            yield Evaluated(
                rows_seen=epoch * ROWS_PER_EPOCH, best=value, batch_size=1, learning_rate=1
            )
            if self._verdicts.popleft().prune:
                stop = "pruned"
                break
            if epoch == 2 and (event := self._mishap(task)):
                yield event

        result = Result(value=value, metrics={})
        figures = {"best_epoch": 0, "epochs": epoch, "seconds": 0, "n_parameters": 1}
        TrialRecord(
            number=task.number,
            params=task.params,
            seed=task.seed,
            stop=stop,
            validation=result,
            latency_ms=1,
            **figures,
        ).save(task.folder.record)
        yield Finished(result)


def search(name="study", pool=None, parent=None, **settings):
    folder = StudyFolder(Path(name))
    data = None if parent else builders.regression(Path("data.m"))
    request = Request(
        data, [], Overrides.gather(None, settings), parent and StudyFolder(parent.path)
    )
    if folder.exists():
        record = resume_study(folder, request)
    else:
        folder.path.mkdir()
        record = create_study(folder, request, Resources.detect())

    with open_study(folder) as study:
        ledger = Ledger(study, folder, record)
        Coordinator(
            folder,
            record,
            ledger,
            pool or ScriptedPool(),
            functions=Functions(),
            deadline=None,
            watch=id,
        ).run()
    return hparam.load_study(name)


def outcomes(study):
    return [(trial.params, trial.state, trial.value) for trial in study.trials]


def test_lagging_trials_are_pruned_by_default_but_not_in_their_warm_up():
    def pruned_at(study):
        return {trial.epochs for trial in study.trials if trial.state == "pruned"}

    assert min(pruned_at(search("default", trials=8))) == 4
    assert pruned_at(search("warm", trials=8, schedule={"warmup_epochs": 9})) == {9}
    assert pruned_at(search("off", trials=8, prune=False)) == set()


def test_the_direction_holds_for_the_pruner_and_the_best():
    grid = {"sampler": "grid", "space": {"width": [20, 10, 30]}}
    lowest, highest = search("rmse", **grid), search("r2", objective="r2", **grid)

    assert [trial.state for trial in lowest.trials] == ["complete", "complete", "pruned"]
    assert [trial.state for trial in highest.trials] == ["complete", "pruned", "complete"]
    assert (lowest.best.value, highest.best.value) == (10, 30)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_seed_gives_the_same_trials_in_one_run_or_two(sampler):
    search("twice", trials=4, sampler=sampler)
    unbroken = search("once", trials=13, sampler=sampler)

    assert outcomes(search("twice", trials=13)) == outcomes(unbroken)
    assert outcomes(search("other", trials=3, sampler=sampler, seed=1)) != outcomes(unbroken)[:3]


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_trials_keep_to_ranges_choices_and_fixed_values(sampler):
    space = {"depth": 7, "width": {"low": 8, "high": 24, "step": 8}, "activation": ["elu", "tanh"]}
    params = [trial.params for trial in search(trials=12, space=space, sampler=sampler).trials]

    assert {each["depth"] for each in params} == {7}
    assert {16, 24} <= {each["width"] for each in params} <= {8, 16, 24}
    assert {each["activation"] for each in params} == {"elu", "tanh"}


def test_the_default_comes_first_then_what_is_listed_and_none_of_them_is_pruned():
    listed = [{"width": 1000}, {"depth": 1, "activation": "tanh"}]
    trials = search(trials=4, enqueue=listed).trials
    default, wide, shallow, _ = (trial.params for trial in trials)

    assert [trial.state for trial in trials[:3]] == ["complete"] * 3
    assert wide == default | listed[0]
    assert shallow == default | listed[1]


def test_a_study_from_another_has_its_data_and_settings_and_retries_its_best():
    old = search("old", trials=6, seed=5, space={"depth": 2})
    new = search("new", parent=old, trials=3, space={"activation": ["relu", "elu", "gelu"]})

    assert {trial.params["depth"] for trial in new.trials} == {2}
    assert new.trials[1].params | {"activation": ""} == old.best.params | {"activation": ""}
    assert new.summary()["constant"] == old.summary()["constant"]


def test_a_trial_whose_worker_dies_gets_one_more_attempt():
    def mishap(task):
        return Died("killed") if (task.number, task.attempt) in {(0, 1), (1, 1), (1, 2)} else None

    pool = ScriptedPool(mishap)
    study = search(pool=pool, trials=3, prune=False)

    assert [(t.number, t.attempt) for t in pool.tasks] == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1)]
    assert [trial.state for trial in study.trials] == ["complete", "failed", "complete"]
    assert study.trials[1].reason == "killed"


def test_a_run_of_failures_stops_the_search_with_their_cause():
    with pytest.raises(HparamError, match=r"3 trials in a row failed.*out of tea"):
        search(pool=ScriptedPool(lambda _: Failed("out of tea")), trials=50, prune=False)
    assert len(hparam.load_study("study").trials) == 3


def test_a_fault_that_the_user_must_mend_stops_the_search_and_costs_no_trial():
    with pytest.raises(HparamError, match="mend me"):
        search(pool=ScriptedPool(lambda _: Failed("mend me", is_fatal=True)), trials=1)
    assert [trial.state for trial in search().trials] == ["complete"]


def test_a_trial_that_was_saved_but_not_recorded_is_not_trained_again(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            search(trials=1)

    pool = ScriptedPool()
    assert [trial.state for trial in search(pool=pool).trials] == ["complete"]
    assert pool.tasks == []


def test_a_study_folder_may_have_any_name():
    assert len(search("50% of a?b#c", trials=1).trials) == 1
    assert sorted(path.name for path in Path().iterdir()) == ["50% of a?b#c", "data.m"]
