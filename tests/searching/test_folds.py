"""What a study with folds shows and exports."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.study.stored import StoredStudy
from tests import builders, scripted


def test_a_trials_value_is_out_of_fold_and_every_command_says_so(searched, cli):
    study = hparam.load_study(searched.study)
    summary, stored = study.summary(), StoredStudy.find(searched.study)
    out_of_fold = stored.sample.score(stored.predictions(study.best), stored.statistics)

    assert (summary["folds"], study.best.n_rows, summary["test"]["n_rows"]) == (8, 520, 80)
    assert stored.objective.value(out_of_fold) == pytest.approx(study.best.value, abs=1e-3)
    assert "by out-of-fold objective" in searched.out
    assert f"± {summary['test']['se']:.2g}" in searched.out

    export = hparam.export(study, out="export", trial="best")
    for model in (study.best.model, export):
        found = hparam.evaluate(model, searched.study / "data.m", split="validation")
        assert (found["value"], found["is_out_of_fold"]) == (study.best.value, True)
    assert "out-of-fold score" in " ".join(
        cli("evaluate", searched.study, "--split", "validation").out.split()
    )
    assert "out of fold" in (export / "README.md").read_text()
    assert not hparam.evaluate(study)["is_out_of_fold"]


def test_the_validation_rows_of_other_data_are_scored_by_the_model(searched):
    other = hparam.prepare(builders.houses(200), target=["price", "size"], out="other.m")
    found = hparam.evaluate(searched.study, other, split="validation")
    n_rows = open_dataset(other).splits["validation"].n_rows
    assert (found["n_rows"], found["is_out_of_fold"]) == (n_rows, False)


def test_lost_predictions_are_rebuilt_out_of_fold(searched):
    stored = StoredStudy.find(shutil.copytree(searched.study, Path("study")))
    before = stored.predictions(stored.best)
    stored.files(stored.best).predictions.unlink()

    hparam.search(study="study")

    np.testing.assert_allclose(stored.predictions(stored.best)[0], before[0], rtol=1e-4)


def test_training_from_a_folded_model_starts_from_one_fold_and_validates_on_its_rows(searched, cli):
    trained = cli("train", searched.study, "--from", searched.study, "--epochs", 1, "--out", "out")

    assert f"Validation is on {520 // 8} rows that the weights have not learnt" in trained.err
    assert "no match" not in trained.err
    assert hparam.evaluate("out", searched.study / "data.m")["metrics"]["price"]["r2"] > 0.9


@pytest.mark.parametrize(("folds", "is_warned"), [("auto", False), (1, True)])
def test_a_class_is_rare_only_if_it_is_among_all_the_rows_that_are_scored(folds, is_warned):
    arrays = {"x": np.random.default_rng(0).normal(size=(100, 3)), "y": np.arange(100) % 10}
    data = hparam.prepare(arrays, out="d.m", target="y", settings={"prepare.test_fraction": 0})
    scripted.search(data=data, trials=1, folds=folds)
    warnings = StoredStudy.find(Path("study")).record.warnings
    assert any("few or no examples" in each for each in warnings) == is_warned
