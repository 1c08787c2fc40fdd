"""A score ± 2 standard errors covers the score on fresh data. The models are fixed functions."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from hparam.data.dataset import open_dataset
from hparam.data.keys import mixed
from hparam.data.units import window_units
from hparam.profiling.inspection import inspect_dataset
from hparam.schema.schema import UNIT, Array, Head, Schema, Windows
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.scorer import Scorer
from tests import builders

N_SIMULATIONS = 200


def score(kind, targets, predicted, units):
    head = Head(
        array="y", kind=kind, shape=targets.shape[1:], classes=[*"ab"] if kind == "binary" else None
    )
    arrays = {"y": Array(file_name="y", dtype="<f8", shape=head.shape)}
    n = head.n_elements
    moments = HeadStatistics(mean=[0.0] * n, spread=[1.0] * n, weight_per_row=n)
    scorer = Scorer(
        Schema(arrays=arrays, inputs=[], heads={"y": head}),
        Statistics(inputs={}, heads={"y": moments}),
    )
    scorer.add({"y": targets} | ({} if units is None else {UNIT: units}), {"y": predicted})
    return scorer.scores()["y"]


def coverage(simulate, truths):
    """Return for each metric the share of the simulations whose interval has its true value."""
    scores = [simulate(np.random.default_rng(seed)) for seed in range(N_SIMULATIONS)]
    return {
        name: np.mean([abs(x.metrics[name] - truth) <= 2 * x.standard_errors[name] for x in scores])
        for name, truth in truths.items()
    }


def signal_and_noise(random, n_units, size):
    """Both have variance 1, of which the rows of a unit share nine tenths."""
    shared = random.normal(size=(2, n_units)).repeat(size, axis=1)
    own = random.normal(size=shared.shape)
    units = mixed(np.arange(n_units).repeat(size)) if size > 1 else None
    return *(math.sqrt(0.9) * shared + math.sqrt(0.1) * own), units


UNITS = pytest.mark.parametrize(
    ("n_units", "size"), [(300, 1), (60, 10), (15, 10)], ids=["rows", "groups", "few-groups"]
)


@UNITS
def test_a_regression_is_covered(n_units, size):
    def simulate(random):
        signal, noise, units = signal_and_noise(random, n_units, size)
        return score("regression", signal + noise, signal, units)

    found = coverage(simulate, {"rmse": 1, "mae": math.sqrt(2 / math.pi), "r2": 0.5})
    assert all(0.85 <= share < 1 for share in found.values()), found


@UNITS
def test_a_classifier_is_covered(n_units, size):
    def simulate(random, n_units=n_units, size=size):
        signal, noise, units = signal_and_noise(random, n_units, size)
        return score("binary", 1.0 * (signal + noise > 0), 1 / (1 + np.exp(-1.7 * signal)), units)

    fresh = simulate(np.random.default_rng(10**6), 200_000, 1).metrics
    found = coverage(
        simulate, {name: fresh[name] for name in ("log_loss", "accuracy", "auc", "f1")}
    )
    assert all(0.85 <= share < 1 for share in found.values()), found


@pytest.mark.parametrize(("n_steps", "horizon"), [(450, 1), (450, 24), (900, 12)])
def test_the_forecasts_of_a_random_walk_are_covered(n_steps, horizon):
    windows = Windows(window=48, horizon=horizon)
    runs = np.array([[0, 48, 48 + n_steps]])

    def simulate(random):
        views = sliding_window_view(random.normal(size=48 + n_steps).cumsum(), windows.span)
        units = window_units(runs, windows, are_whole=False)(slice(0, len(views)))
        return score("regression", views[:, 48:], views[:, 47:48].repeat(horizon, 1), units)

    found = coverage(simulate, {"rmse": math.sqrt((horizon + 1) / 2)})
    assert 0.85 <= found["rmse"] < 1


def test_labelled_windows_are_covered():
    windows = Windows(window=32)

    def simulate(random):
        means = sliding_window_view(random.normal(size=1500), 32).mean(axis=1)
        units = window_units(np.array([[0, 0, 1500]]), windows, are_whole=False)(
            slice(0, len(means))
        )
        return score("regression", means, np.zeros(len(means)), units)

    assert 0.85 <= coverage(simulate, {"rmse": math.sqrt(1 / 32)})["rmse"] < 1


def test_a_manifest_can_name_the_units_of_its_rows():
    y = np.random.default_rng(0).normal(size=100).repeat(16)
    arrays = {"x": np.arange(1600.0), "y": y, "game": np.arange(1600) // 16}

    def error(name, **manifest):
        path = builders.write_dataset(Path(name), arrays, {"y": {"kind": "regression"}}, **manifest)
        return inspect_dataset(open_dataset(path)).constant_scores["validation"]["y"].loss_error

    assert error("games", units="game") / error("rows") == pytest.approx(4, rel=0.1)
