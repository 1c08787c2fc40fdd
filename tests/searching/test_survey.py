"""The survey of depths and widths. In these scripted searches, a trial's error is its width."""

from collections import Counter

import pytest

from tests import scripted


def resized(study):
    return [trial for trial in study.trials if trial.role == "resized"]


def without_sizes(trial):
    return {name: x for name, x in trial.params.items() if name not in ("depth", "width")}


def test_every_size_is_tried_about_equally_often_however_badly_it_does():
    tried = [trial.params for trial in resized(scripted.search(trials=50))]

    depths = Counter(params["depth"] for params in tried)
    assert len(tried) == 20
    assert sorted(depths) == [1, 2, 3, 4, 5]
    assert min(depths.values()) >= 3
    assert 5 <= sum(params["width"] > 128 for params in tried) <= 8  # The top third of the range.


def test_a_resized_trial_has_the_other_parameters_of_the_best_before_it():
    study = scripted.search(trials=20)

    assert len(resized(study)) == 7
    for trial in resized(study):
        leader = min(study.trials[: trial.number], key=lambda earlier: earlier.value)
        assert without_sizes(trial) == without_sizes(leader)


def test_listed_widths_are_surveyed_too():
    study = scripted.search(trials=30, **{"space.width": [8, 16, 64]})

    widths = Counter(trial.params["width"] for trial in resized(study))
    assert sorted(widths) == [8, 16, 64]
    assert min(widths.values()) >= 3


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"space.dropout": [0.0, 0.3]}, id="another-range"),
        pytest.param({"space.depth": [2], "space.width": [16]}, id="fixed-sizes"),
        pytest.param({"max_parameters": 50_000}, id="serving-limit"),
        pytest.param({"sampler": "random"}, id="random-sampler"),
    ],
)
def test_there_is_no_survey_if_the_user_wants_the_trials_for_something_else(settings):
    assert not resized(scripted.search(trials=12, **settings))
