import re
import shlex

import numpy as np
import pytest

import hparam
from hparam.core.dimensions import Range
from hparam.core.overrides import parse_assignments
from hparam.core.sample import Sample, save_predictions
from hparam.core.study_folder import StudyFolder
from hparam.core.study_records import StudyRecord, TrialRecord
from hparam.review.edges import widened_text
from hparam.review.importance import scored
from tests import scripted


def advice_of(study):
    return {each["kind"]: each for each in hparam.load_study(study.path).summary()["advice"]}


def test_what_mattered_and_an_edge_come_with_a_command_that_widens_it():
    study = scripted.search(trials=40, prune=False, space={"width": {"low": 20, "high": 200}})
    advice = advice_of(study)

    assert study.importances()["parameter"][0] == "width"
    assert "differ from the rest most in width (20 to " in advice["importance"]["text"]
    assert "the bottom of width (20 to 200)" in advice["edge"]["text"]

    words = shlex.split(advice["edge"]["command"])
    assert words[:4] == ["hparam", "search", "--from", "study"]
    wider = scripted.search("next", parent=study, trials=1, **parse_assignments(words[5::2]))
    dimensions = StudyRecord.load(wider.path / "study.json").agenda.dimensions
    assert dimensions["width"] == Range(low=6, high=200, log=True)


def test_a_few_trials_that_converged_get_no_advice():
    assert advice_of(scripted.search(trials=5, prune=False)) == {}


@pytest.mark.parametrize(
    ("name", "dimension", "is_high", "wider"),
    [
        ("depth", Range(low=1, high=5), True, "{low=1,high=7}"),
        ("depth", Range(low=1, high=5), False, None),
        ("dropout", Range(low=0.0, high=0.4, step=0.05), True, "{low=0.0,high=0.6,step=0.05}"),
        ("dropout", Range(low=0.0, high=0.4, step=0.05), False, None),
        (
            "learning_rate",
            Range(low=5e-4, high=0.02, log=True),
            True,
            "{low=0.0005,high=0.08,log=true}",
        ),
        ("width", [8, 32], True, "[8,32,64]"),
    ],
)
def test_a_dimension_is_widened_only_where_it_can_go_further(name, dimension, is_high, wider):
    assert widened_text(name, dimension, is_high) == wider


@pytest.mark.parametrize(("best_epoch", "kinds"), [(15, ["cap"]), (9, [])])
def test_a_winner_that_was_still_improving_at_its_cap_is_pointed_out(best_epoch, kinds):
    study = scripted.search(trials=1)
    path = study.best.model.with_name("trial.json")
    changes = {"stop": "max_epochs", "best_epoch": best_epoch}
    TrialRecord.parse(TrialRecord.load(path).model_dump() | changes, path).save(path)

    advice = advice_of(study)
    assert list(advice) == kinds
    assert all(each["command"].endswith("schedule.max_epochs=600") for each in advice.values())


def test_only_trials_that_the_rows_cannot_tell_from_the_best_are_within_noise():
    study = scripted.search(sampler="grid", prune=False, space={"width": [10, 11, 30]})
    folder, random = StudyFolder(study.path), np.random.default_rng(0)
    (elements,) = Sample.load(folder.sample, StudyRecord.load(folder.record).data_schema).elements
    for trial in study.trials:
        predicted = elements.targets + random.normal(0, trial.value, len(elements.targets))
        save_predictions([predicted], trial.model.with_name("predictions.npz"))

    assert (
        "cannot tell trial 0 from 1: the gaps are within noise."
        in advice_of(study)["noise"]["text"]
    )


def test_the_leaderboard_fits_80_columns_at_its_widest(cli):
    space = {"width": 123456789, "depth": 100, "activation": "leaky_relu", "weight_decay": 1.2e-5}
    scripted.search(trials=12, prune=False, space=space | {"learning_rate": {"high": 0.0009}})
    assert max(map(len, cli("show", "study").out.splitlines())) <= 80


@pytest.mark.parametrize("limit", ["max_parameters", "max_latency_ms"])
def test_a_trial_over_a_limit_shows_no_score_and_is_in_no_plot(cli, limit):
    study = scripted.search(sampler="grid", prune=False, space={"width": [10, 777]})
    path = study.trials[1].model.with_name("trial.json")
    changes = {"stop": limit, "n_parameters": 256_000_000}
    TrialRecord.parse(TrialRecord.load(path).model_dump() | changes, path).save(path)

    study = hparam.load_study("study")
    assert (study.trials[1].value, study.trials[1].metrics) == (None, {})
    assert scored(StudyRecord.load(study.path / "study.json"), study.trials) == [study.best]
    assert re.search(r" 1 +- +too .* 256,000,000", cli("show", "study").out)
    assert "256,000,000" in cli("show", "study", "--trial", 1).out
    assert f"it is over {limit}" in cli("export", "study", "--trial", 1).err
