"""What a summary says when the time was too short, and how it offers to go on."""

import pytest

from hparam.cli.summary import next_steps, overview
from hparam.review.study import stored_study
from hparam.review.summary import summarise
from tests import scripted


def printed(study):
    summary = summarise(stored_study(study))
    steps = next_steps(summary, "ROWS.npy", "hparam search")
    return " ".join(f"{overview(summary, n_rows=8)} {steps}".split())


def timed_out(**settings):
    """Return a study whose one trial ran out of time at epoch 15."""
    pool = scripted.ScriptedPool(stop="time")
    return scripted.search(pool=pool, trials=1, time=30, folds=1, **settings)


def test_a_time_that_ends_within_a_screening_is_too_short_and_nothing_is_to_be_shipped():
    study = timed_out()
    summary, text = study.summary(), printed(study)

    assert (summary["ship"], summary["advice"]) == (None, [])
    assert "The time was too short" in text
    assert text.endswith("Continue: hparam search --time 5m00s")
    assert not any(words in text for words in ("Ship", "Publish", "add rows"))


def test_a_trial_that_the_time_ends_later_is_shipped():
    text = printed(timed_out(schedule=scripted.SHORT))
    assert ("Ship the" in text, "too short" in text) == (True, False)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        pytest.param({"trials": 2}, {"trials": 4}, id="open"),
        pytest.param({"sampler": "grid", "trials": 2}, {"trials": 3}, id="grid-begun"),
        pytest.param({"sampler": "grid"}, None, id="grid-finished"),
        pytest.param({"stop_after_stale_trials": 1, "space": {"width": 8}}, None, id="stale"),
    ],
)
def test_more_trials_are_offered_only_if_they_would_be_run(settings, expected):
    study = scripted.search(**{"space": {"width": [8, 9, 10]}} | settings)

    assert study.summary()["continue_with"] == expected
    assert ("Continue:" in printed(study)) == (expected is not None)
