"""What the coordinator tries, prunes and gives up on."""

from pathlib import Path

import optuna
import pytest

import hparam
from hparam import HparamError
from hparam.runs.protocol import Died, Failed, Saved
from tests.scripted import SHORT, ScriptedPool, search


def test_lagging_trials_are_pruned_by_default_but_not_in_their_warm_up():
    def pruned_at(name, **settings):
        study = search(name, trials=20, sampler="random", **settings)
        return {trial.epochs for trial in study.trials if trial.state == "pruned"}

    assert pruned_at("default", schedule=SHORT) == {4}
    assert pruned_at("warm", schedule=SHORT | {"warmup_epochs": 9}) == {9}
    assert pruned_at("off", schedule=SHORT, prune=False) == set()


def test_the_direction_holds_for_the_pruner_and_the_best():
    grid = {"sampler": "grid", "space": {"width": [20, 10, 30]}, "schedule": SHORT}
    lowest, highest = search("rmse", **grid), search("r2", objective="r2", **grid)

    assert [trial.state for trial in lowest.trials] == ["complete", "complete", "pruned"]
    assert [trial.state for trial in highest.trials] == ["complete", "pruned", "complete"]
    assert (lowest.best.value, highest.best.value) == (10, 30)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_seed_gives_the_same_trials_in_one_run_or_two(sampler):
    def tried(name, **settings):
        return [trial.params for trial in search(name, sampler=sampler, **settings).trials]

    tried("twice", trials=9)
    unbroken = tried("once", trials=13)

    assert tried("twice", trials=13) == unbroken
    assert tried("other", trials=13, seed=1) != unbroken


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_trials_keep_to_ranges_choices_and_fixed_values(sampler):
    space = {"depth": 7, "width": {"low": 8, "high": 24, "step": 8}, "activation": ["elu", "tanh"]}
    params = [trial.params for trial in search(trials=20, space=space, sampler=sampler).trials]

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


def test_a_trial_fails_after_two_deaths_with_no_checkpoint_between_them():
    def mishap(task):
        death = Died("killed")
        plan = {0: [[death]], 1: [[death], [death]], 2: [[death], [Saved(600), death]]}
        return dict(enumerate(plan[task.number], 1)).get(int(task.attempt.path.name))

    pool = ScriptedPool(mishap)
    study = search(pool=pool, trials=3, prune=False)

    assert pool.attempts == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (2, 2), (2, 3)]
    assert [trial.state for trial in study.trials] == ["complete", "failed", "complete"]
    assert study.trials[1].reason == "killed"
    assert not Path("study/attempts").exists()


@pytest.mark.parametrize(
    ("reason", "n_trials"),
    [(lambda n: f"out of tea at {n}", 3), (lambda n: "out of tea" + "!" * n, 10)],
    ids=["alike", "unlike"],
)
def test_a_run_of_failures_stops_the_search_with_their_cause(reason, n_trials):
    with pytest.raises(HparamError, match=rf"{n_trials} trials in a row failed.*out of tea"):
        search(pool=ScriptedPool(lambda task: [Failed(reason(task.number))]), prune=False)
    assert len(hparam.load_study("study").trials) == n_trials


def test_an_error_that_the_user_must_fix_stops_the_search_and_costs_no_trial():
    with pytest.raises(HparamError, match="fix me"):
        search(pool=ScriptedPool(lambda _: [Failed("fix me", is_fatal=True)]), trials=1)
    assert [trial.state for trial in search().trials] == ["complete"]


def test_a_trial_that_is_ended_from_the_dashboard_does_not_end_the_search():
    def end_it(task):
        if task.number == 0:
            study = optuna.load_study(study_name="study", storage="sqlite:///study/study.db")
            study.tell(0, state=optuna.trial.TrialState.FAIL)

    study = search(pool=ScriptedPool(end_it), trials=2, prune=False)
    assert [trial.state for trial in study.trials] == ["pruned", "complete"]


def test_a_study_folder_may_have_any_name():
    assert len(search("50% of a?b#c", trials=1).trials) == 1
    assert sorted(path.name for path in Path().iterdir()) == ["50% of a?b#c", "data.m"]
