"""The advice and the warnings in a study's summary."""

import html
import itertools
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam.cli.summary import next_steps
from hparam.review.advice import widened_text
from hparam.review.summary import summarise
from hparam.settings.overrides import parse_assignments
from hparam.space.dimensions import Range
from hparam.study.records import Result, StudyRecord, TrialRecord
from hparam.study.sample import save_predictions
from hparam.study.stored import StoredStudy
from tests import builders, scripted


def advice_of(study):
    return {each["kind"]: each for each in hparam.load_study(study.path.name).summary()["advice"]}


def test_what_mattered_and_an_edge_come_with_a_command_that_widens_it():
    study = scripted.search(trials=40, prune=False, space={"width": {"low": 20, "high": 200}})
    advice = advice_of(study)

    assert study.importances()["parameter"][0] == "width"
    assert "what mattered was width (" in advice["importance"]["text"]
    assert "the bottom of width (20 to 200)" in advice["edge"]["text"]

    words = shlex.split(advice["edge"]["command"])
    assert words[:4] == ["hparam", "search", "--from", "study"]
    wider = scripted.search("next", parent=study, trials=1, **parse_assignments(words[5::2]))
    dimensions = StudyRecord.load(wider.path / "study.json").search_space.dimensions
    assert dimensions["width"] == Range(low=6, high=200, log=True)


def test_a_few_trials_cannot_tell_what_matters_and_more_may_help():
    advice = advice_of(scripted.search(trials=5, prune=False))

    assert list(advice) == ["importance", "more_trials", "enough_training"]
    assert "cannot tell" in advice["importance"]["text"]


@pytest.mark.parametrize(("step", "kind"), [(-1, "more_trials"), (1, "enough_trials")])
def test_more_trials_are_advised_only_if_the_later_ones_gained(cli, step, kind):
    values = itertools.count(100, step)
    pool = scripted.ScriptedPool(value=lambda _: float(next(values)))
    study = scripted.search(pool=pool, trials=12, prune=False)

    assert kind in advice_of(study)
    steps = next_steps(summarise(StoredStudy.find(study.path)), "ROWS", "hparam search")
    assert ("Continue:" in steps) == (kind == "more_trials")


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


@pytest.mark.parametrize(("best_epoch", "kind"), [(15, "cap"), (9, "enough_training")])
def test_a_best_trial_that_was_still_improving_at_its_cap_is_pointed_out(best_epoch, kind):
    study = scripted.search(trials=1, schedule={"max_epochs": 200})
    path = study.best.model.with_name("trial.json")
    changes = {"stop": "max_epochs", "best_epoch": best_epoch}
    TrialRecord.parse(TrialRecord.load(path).model_dump() | changes, path).save(path)

    advice = advice_of(study)
    assert list(advice) == ["more_trials", kind]
    assert (advice[kind]["command"] or "").endswith("schedule.max_epochs=45") == (kind == "cap")


def test_only_trials_that_the_rows_cannot_tell_from_the_best_are_within_noise():
    study = scripted.search(sampler="grid", prune=False, space={"width": [10, 11, 30]})
    random = np.random.default_rng(0)
    (elements,) = StoredStudy.find(study.path).sample.elements
    for trial in study.trials:
        predicted = elements.targets + random.normal(0, trial.value, len(elements.targets))
        save_predictions([predicted], trial.model.with_name("predictions.npz"))

    assert (
        "cannot tell trial 0 from 1: the differences are within noise."
        in advice_of(study)["noise"]["text"]
    )


def test_the_leaderboard_fits_80_columns_at_its_widest(cli):
    space = {"width": 100_000, "depth": 100, "activation": "leaky_relu", "weight_decay": 1.2e-5}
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
    assert StoredStudy.find(study.path).scored == [study.best]
    assert re.search(r" 1 +- +too .* 256,000,000", cli("show", "study").out)
    assert "256,000,000" in cli("show", "study", "--trial", 1).out
    assert f"it is over {limit}" in cli("export", "study", "--trial", 1).err


@pytest.mark.parametrize(
    ("validation", "test", "said"),
    [
        pytest.param(0.5, 0.5, None, id="better"),
        pytest.param(1.0, 0.5, "its validation rmse is", id="the-same"),
        pytest.param(0.99, 0.5, "which is within noise", id="better-by-chance"),
        pytest.param(0.5, 1.1, "its test rmse is", id="worse-on-the-test-split"),
    ],
)
def test_a_best_trial_that_is_no_better_than_a_constant_is_pointed_out(cli, validation, test, said):
    splits = {"training": [0, 200], "validation": [200, 300], "test": [300, 400]}
    data = builders.regression(Path("d.m"), splits={n: {"range": x} for n, x in splits.items()})
    study = StoredStudy.find(scripted.search(data=data, trials=1).path)
    record, saved = study.record, study.files(study.best)

    def share_of_constant(split, share):
        return Result(value=share * record.constant[split].value, metrics=study.best.metrics)

    ended = TrialRecord.load(saved.record)
    update = {"validation": share_of_constant("validation", validation)}
    ended.model_copy(update=update).save(saved.record)
    share_of_constant("test", test).save(saved.test_result)
    (elements,) = study.sample.elements
    errors = np.random.default_rng(0).normal(0, update["validation"].value, len(elements.targets))
    save_predictions([elements.targets + errors], saved.predictions)

    warnings = builders.strict_json(cli("show", "study", "--json").out)["warnings"]
    assert [said in warning for warning in warnings] == ([True] if said else [])


def test_the_datas_warnings_stay_with_the_study(cli):
    x = np.random.default_rng(0).normal(size=(200, 1))
    heads = {"y": {"kind": "regression"}}
    data = builders.write_dataset(Path("d.m"), {"x": x, "y": 100 * x[:, 0]}, heads)
    study = scripted.search(data=data, trials=1)
    study.best.model.with_name("trial.json").unlink()  # They need no winner.

    (warning,) = hparam.load_study("study").summary()["warnings"]
    assert "almost exactly" in warning
    assert f"Warning: {warning}" in " ".join(cli("show", "study").out.split())
    assert warning in html.unescape(hparam.report("study").read_text())
