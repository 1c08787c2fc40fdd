"""A trial has only the parameters that make a difference to it."""

from pathlib import Path

import numpy as np
import optuna

import hparam
from tests import builders, scripted


def test_an_embeddings_parameters_come_only_with_that_embedding():
    study = scripted.search(trials=30, sampler="random")

    by_embedding = {"none": set(), "piecewise": {"bins"}, "fourier": {"frequency"}}
    assert {trial.params["embedding"] for trial in study.trials} == by_embedding.keys()
    for trial in study.trials:
        embedding = trial.params["embedding"]
        assert trial.params.keys() & {"bins", "frequency"} == by_embedding[embedding]
        assert ("embedding_size" in trial.params) == (embedding != "none")

    stored = optuna.load_study(study_name="study", storage="sqlite:///study/study.db")
    assert [x.params for x in stored.trials] == [x.params for x in study.trials]


def test_a_body_brings_its_own_parameters():
    x = np.random.default_rng(0).normal(size=(200, 30, 2)).cumsum(axis=1)
    arrays = {"x": x, "y": x[:, -1, 0]}
    data = builders.write_dataset(Path("signal.m"), arrays, {"y": {"kind": "regression"}})

    trials = scripted.search(data=data, trials=25).trials

    layers = {"depth", "width", "activation"}
    by_body = {"kernels": set(), "conv1d": layers, "mlp": layers, "mixer": layers | {"mixing"}}
    assert {trial.params["body"] for trial in trials} == by_body.keys()
    for trial in trials:
        shaping = trial.params.keys() & (layers | {"mixing", "members", "embedding"})
        assert shaping == by_body[trial.params["body"]]


def test_a_search_that_is_resumed_draws_the_same_parameters():
    scripted.search("resumed", trials=13)
    resumed, unbroken = (scripted.search(name, trials=19) for name in ("resumed", "unbroken"))
    assert [x.params for x in resumed.trials] == [x.params for x in unbroken.trials]


def test_a_model_that_is_shrunk_to_fit_loses_the_parameters_of_its_embedding():
    (trial,) = scripted.search(trials=1, folds=1, max_parameters=500).trials
    assert trial.params["embedding"] == "none"
    assert not trial.params.keys() & {"bins", "embedding_size"}


def test_a_listed_parameter_without_effect_is_named(caplog):
    scripted.search(trials=1, **{"space.noise": [0.1, 0.2]})

    assert "space.noise has no effect" in caplog.text
    assert "noise" not in hparam.load_study("study").trials[0].params
