"""Finalists, stale searches, the time limit and the time left."""

import json
import time
from pathlib import Path

import numpy as np
import optuna
import pytest

import hparam
from hparam.policy.schedule import Stop
from hparam.runs.protocol import Failed
from hparam.searching.ledger import Ledger
from hparam.searching.pacing import Pacing
from hparam.study.records import TrialRecord
from hparam.study.stored import StoredStudy
from tests import builders
from tests.scripted import SHORT, ScriptedPool, outcomes, search

GRID = {"sampler": "grid", "space.width": [30, 40, 20, 50, 60, 70, 10], "schedule": SHORT}


class Killed(BaseException):
    pass


def images():
    x = np.random.default_rng(0).normal(size=(4000, 16, 16))
    arrays = {"x": x, "y": x[:, 0, 0]}
    return builders.write_dataset(Path("images.m"), arrays, {"y": {"kind": "regression"}})


def killing(number, attempt):
    def kill(task):
        if (task.number, int(task.attempt.path.name)) == (number, attempt):
            raise Killed

    return ScriptedPool(kill)


def test_a_finalist_is_the_same_trial_as_its_screening_and_each_trial_has_its_role(cli):
    pool = ScriptedPool()
    search(pool=pool, trials=12, schedule=SHORT, enqueue=[{"width": 999}])
    trials = json.loads(cli("show", "study", "--json").out)["trials"]

    roles = [trial["role"] for trial in trials]
    assert list(dict.fromkeys(roles)) == ["default", "enqueued", "portfolio", "sampled", "resized"]
    continued = [number for number, attempt in pool.attempts if attempt == 2]
    assert len(continued) == 3  # `max_epochs` cuts each short, so the budget pays for more.
    assert sorted(continued) == [trial["number"] for trial in trials if trial["is_finalist"]]
    assert {x["state"] for x in trials if x["role"] == "sampled" and not x["is_finalist"]} == {
        "pruned"
    }
    assert len(list(Path("study/trials").iterdir())) == 12
    assert not Path("study/attempts").exists()


def test_until_a_trial_is_complete_the_best_is_a_paused_one(cli):
    with pytest.raises(Killed):
        search(pool=killing(4, 1), **GRID)
    study = hparam.load_study("study")

    assert (study.best.number, study.best.state) == (2, "paused")
    assert "2 pruned, 1 running, 2 paused" in cli("show", "study").out


@pytest.mark.parametrize("moment", [(5, 1), (6, 2), (2, 2), (0, 2)])
def test_a_search_that_is_killed_with_paused_trials_ends_as_an_unbroken_one(moment):
    settings = GRID | {"space.width": [30, 40, 20, 50, 60, 70, 10]}
    unbroken = search("unbroken", **settings)
    try:
        search(pool=killing(*moment), **settings)
    except Killed:
        Path("study/study.db").unlink()

    assert outcomes(search(**settings)) == outcomes(unbroken)
    stored = optuna.load_study(study_name="study", storage="sqlite:///study/study.db")
    assert [x.state.name.lower() for x in stored.trials] == [x.state for x in unbroken.trials]


def test_a_finalist_that_fails_is_reported_as_failed():
    def fail(task):
        return [Failed("no tea")] if task.number == 6 and task.entry.is_finalist else None

    study = search(pool=ScriptedPool(fail), **GRID)
    assert (study.trials[6].state, study.trials[6].reason) == ("failed", "no tea")
    assert study.best.state == "complete"


def test_a_study_from_another_trains_its_best_for_as_long():
    old = StoredStudy.find(search("old", data=images(), trials=9).path)
    pool = ScriptedPool()
    search("new", parent=old.path, pool=pool, trials=2)

    again = next(task for task in pool.tasks if task.params.point == old.best.params)
    assert again.entry.length == old.trial_record(old.best).length == 3
    assert again.seed == old.trial_record(old.best).seed


def test_a_search_stops_after_stale_trials_and_goes_on_if_the_limit_is_raised():
    grid = GRID | {"prune": False}

    assert len(search(stop_after_stale_trials=2, **grid).trials) == 5
    assert len(search(**grid).trials) == 5
    assert search(stop_after_stale_trials=4, **grid).best.value == 10


def one_trial(**settings):
    """Return a study with one trial, and that trial's record."""
    search(data=images(), trials=1, **settings)
    study = StoredStudy.find(Path("study"))
    return study, study.trial_record(study.best)


def test_the_time_is_up_once_no_trial_would_fit_or_one_has_met_the_deadline():
    study, record = one_trial(time=200)
    roomy, tight = (Pacing(study.record, time.time() + seconds) for seconds in (150, 9))
    for pacing in (roomy, tight):
        for seconds in (30, 10):
            pacing.note(record, seconds)

    assert (roomy.time_used(), tight.time_used()) == (pytest.approx(0.25, abs=0.05), 1)
    assert roomy.screening_seconds == 6
    roomy.note(record.model_copy(update={"stop": Stop.TIME}), None)
    assert roomy.time_used() == 1


def test_the_time_left_counts_the_screenings_and_the_finalists():
    study, record = one_trial()
    unit_epochs = study.record.budget.unit_rows / study.record.plan.rows_per_epoch
    changes = {"epochs": unit_epochs, "seconds": 90.0}
    TrialRecord.parse(record.model_dump() | changes, "").save(study.files(study.best).record)
    settings = study.record.settings.model_copy(update={"trials": 49})
    pacing = Pacing(study.record.model_copy(update={"settings": settings}), None)

    left = pacing.expected_end(Ledger(study), [], n_workers=2) - time.time()
    assert left == pytest.approx((48 * 10 + (2 * 7 - 1) * 90) / 2, abs=5)
