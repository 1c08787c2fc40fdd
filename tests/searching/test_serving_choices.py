"""Serving limits and the ensemble, in whole searches."""

import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from tests import builders


def test_no_trial_over_a_limit_is_trained_and_none_but_the_users_own_is_tried(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    settings = {"max_parameters": 2000, "schedule.max_epochs": 3, "enqueue": [{"width": 500}]}
    study = hparam.search(data, trials=4, workers=1, settings=settings)

    over = [trial for trial in study.trials if trial.n_parameters > 2000]
    assert over == [study.trials[1]]
    assert {(trial.state, trial.reason, trial.epochs, trial.value) for trial in over} == {
        ("pruned", "max_parameters", 0, None)
    }
    assert study.best.n_parameters <= 2000
    assert study.summary()["ensemble"]["n_parameters"] <= 2000
    assert all(trial.latency_ms > 0 for trial in study.trials if trial not in over)
    in_optuna = optuna.load_study(study_name="data", storage="sqlite:///studies/data/study.db")
    assert in_optuna.best_trial.number == study.best.number


@pytest.mark.slow
def test_one_refusal_shows_how_far_to_shrink_a_model_that_cannot_be_counted(tmp_path):
    data = builders.every_head(tmp_path / "data.m")[0]
    settings = {"max_parameters": 3000, "schedule.max_epochs": 1}
    trials = hparam.search(data, trials=2, workers=1, settings=settings).trials

    assert [trial.state for trial in trials] == ["pruned", "complete"]


def test_a_latency_that_nothing_meets_is_named(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    with pytest.raises(HparamError, match=r"within max_latency_ms. The smallest has .* takes \d"):
        hparam.search(data, trials=1, settings={"max_latency_ms": 1e-6})


@pytest.mark.slow
def test_a_huge_model_gets_the_default_models_arithmetic(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    settings = {"enqueue": [{"width": 2000}], "schedule.max_epochs": 4}
    default, huge = hparam.search(data, trials=2, workers=1, settings=settings).trials

    assert (default.reason, default.epochs) == ("max_epochs", 4)
    assert huge.reason == "cost"
    assert 0 < huge.epochs < 0.5


def test_the_ensemble_is_the_announced_mean_of_trials_with_their_signature(cli):
    houses = builders.houses(1000)
    houses["price"] += np.random.default_rng(0).normal(0, 100, len(houses))
    houses.loc[::5, "size"] = "small"  # With noise, trials err apart, and a mixture gains.
    houses.to_csv("houses.csv", index=False)
    Path("study.toml").write_text(
        """
        workers = 1
        sampler = "grid"
        prune = false
        space = { weight_decay = [0.1, 0.11, 0.12], members = 1, learning_rate = 0.02 }
        schedule.max_epochs = 12
        """
    )
    options = ["--target", "price", "--target", "size", "--config", "study.toml"]
    searched = cli("search", "--data", "houses.csv", "--study", "study", *options)
    shutil.rmtree("study/data.m")
    study = hparam.load_study("study")
    ensemble, rows = study.summary()["ensemble"], houses[:50]

    version = hparam.export(study, ensemble=True)

    assert len(ensemble["weights"]) > 1
    assert ensemble["validation"]["value"] < ensemble["best_alone"]["value"]
    assert ensemble["best_alone"]["value"] == pytest.approx(study.best.value, abs=1e-4)
    assert f"ensemble of {len(ensemble['weights'])} trials" in " ".join(searched.out.split())
    assert (version / "signature.json").read_text() == Path(
        study.best.model, "signature.json"
    ).read_text()

    def numbers(model):
        return hparam.predict(model, rows)[["price", "size:small"]]

    mean = sum(w * numbers(study.trials[int(n)].model) for n, w in ensemble["weights"].items())
    shutil.rmtree("study")
    np.testing.assert_allclose(numbers(version), pd.DataFrame(mean), rtol=1e-4, atol=1e-6)
