import math

import numpy as np
import pytest
from sklearn import metrics as reference

from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from hparam.schema.schema import Array, Head, Schema
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.tallies import ColumnMoments, RankingTally
from tests import builders

N = 500


@pytest.fixture
def random():
    return np.random.default_rng(0)


def score(targets, predicted, weights, shape=(), **head):
    head = Head(array="y", shape=shape, **head)
    arrays = {"y": Array(file_name="y", dtype="<f8", shape=targets.shape[1:])}
    schema = Schema(arrays=arrays, inputs=[], heads={"y": head}, row_weights="w")
    moments = HeadStatistics(
        mean=[0.0] * math.prod(head.output_shape), spread=[1.0] * head.n_elements, weight_per_row=1
    )
    scorer = Scorer(schema, Statistics(inputs={}, heads={"y": moments}))
    for part in np.array_split(np.arange(len(targets)), 7):
        scorer.add({"y": targets[part], "w": weights[part]}, {"y": predicted[part]})
    return scorer.scores()["y"]


def test_regression_metrics_match_scikit_learn(random):
    y, w = random.normal(size=(N, 2)) * [1, 5] + [0, 1e6], random.random(N)
    p = y + random.normal(size=(N, 2))

    assert score(y, p, w, kind="regression", shape=(2,)).metrics == pytest.approx(
        {
            "rmse": reference.mean_squared_error(y, p, sample_weight=w) ** 0.5,
            "mae": reference.mean_absolute_error(y, p, sample_weight=w),
            "r2": reference.r2_score(y, p, sample_weight=w, multioutput="variance_weighted"),
        }
    )


def test_a_transformed_head_reports_both_scales(random):
    y = np.exp(random.normal(size=N))
    found = score(y, y * math.e, np.ones(N), kind="regression", transform="log").metrics

    assert found["log_rmse"] == pytest.approx(1)
    assert found["mae"] == pytest.approx((math.e - 1) * y.mean())


def test_binary_metrics_match_scikit_learn_with_ties(random):
    p, w = random.uniform(0.1, 0.9, N).round(1), random.random(N)
    y = (random.random(N) < p).astype(float)

    found = score(y, p, w, kind="binary", classes=["a", "b"]).metrics
    assert dict(list(found.items())[:4]) == pytest.approx(
        {
            "log_loss": reference.log_loss(y, p, sample_weight=w),
            "accuracy": reference.accuracy_score(y, p > 0.5, sample_weight=w),
            "auc": reference.roc_auc_score(y, p, sample_weight=w),
            "average_precision": reference.average_precision_score(y, p, sample_weight=w),
        }
    )


def test_class_metrics_match_scikit_learn(random):
    p, y, w = random.dirichlet([2, 2, 2], N), random.integers(0, 3, N), random.random(N)

    found = score(y, p, w, kind="classes", classes=list("abc")).metrics
    assert dict(list(found.items())[:2]) == pytest.approx(
        {
            "log_loss": reference.log_loss(y, p, sample_weight=w),
            "accuracy": reference.accuracy_score(y, p.argmax(1), sample_weight=w),
        }
    )


def test_kl_takes_zero_log_zero_as_zero():
    y, p = np.tile([0.5, 0.5, 0], (N, 1)), np.tile([0.25, 0.25, 0.5], (N, 1))
    found = score(y, p, np.ones(N), kind="distribution", classes=list("abc"))
    assert found.metrics["kl"] == pytest.approx(math.log(2))


def test_the_standard_error_is_that_of_the_mean_over_rows(random):
    y = random.normal(size=N)
    found = score(y, np.zeros(N), np.ones(N), kind="regression")
    assert found.loss_error == pytest.approx(np.std(y**2, ddof=1) / math.sqrt(N))


def test_auc_stays_close_once_scores_are_merged(random, monkeypatch):
    monkeypatch.setattr(RankingTally, "MAX_HELD", 1000)
    p = random.random(20_000) ** 8
    y = (random.random(20_000) < p).astype(float)

    found = score(y, p, np.ones(20_000), kind="binary", classes=["a", "b"]).metrics
    assert found["auc"] == pytest.approx(reference.roc_auc_score(y, p), abs=1e-4)


def test_moments_survive_a_large_offset(random):
    values, moments = 1e12 + random.normal(size=N), ColumnMoments(1)
    for part in np.array_split(values, 5):
        moments.add(np.zeros(len(part), dtype=int), part, np.ones(len(part)))
    assert moments.deviation[0] == pytest.approx(values.std(), rel=1e-3)


@pytest.mark.parametrize("kind", ["regression", "binary"])
def test_standard_errors_match_the_spread_over_fresh_samples(tmp_path, kind):
    random = np.random.default_rng(0)
    arrays = {"x": np.zeros((8, 1)), "y": np.arange(8) % 2.0}
    dataset = open_dataset(builders.write_dataset(tmp_path, arrays, {"y": {"kind": kind}}))
    statistics = inspect_dataset(dataset).statistics

    def sample():
        predicted = random.beta(1, 2, 1000)
        scorer = Scorer(dataset.schema, statistics)
        scorer.add({"y": 1.0 * (random.random(1000) < predicted)}, {"y": predicted})
        return scorer.scores()["y"]

    scores = [sample() for _ in range(200)]
    for metric, error in scores[0].standard_errors.items():
        assert error == pytest.approx(np.std([x.metrics[metric] for x in scores]), rel=0.25), metric


def test_a_small_output_counts_as_much_as_a_large_one(tmp_path):
    y = np.random.default_rng(0).normal(size=(400, 2)) * [0.01, 1000]
    dataset = open_dataset(
        builders.write_dataset(tmp_path, {"x": y, "y": y}, {"y": {"kind": "regression"}})
    )
    scorer = Scorer(dataset.schema, inspect_dataset(dataset).statistics)

    scorer.add({"y": y}, {"y": y + np.array([0.005, 1])})

    metrics = scorer.scores()["y"].metrics
    assert Objective.choose(dataset.schema.heads, None).name == "nrmse"
    assert [metrics["rmse[0]"], metrics["rmse[1]"]] == pytest.approx([0.005, 1])
    assert metrics["nrmse"] == pytest.approx(np.mean([0.005, 1] / y[:300].std(axis=0)))
