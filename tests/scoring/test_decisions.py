"""Metrics of decisions agree with scikit-learn's, and thresholds are the best there are."""

import numpy as np
import pytest
from sklearn import metrics

from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.settings.settings import Settings
from tests import builders

REFERENCES = {
    "f1": metrics.f1_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
    "accuracy": metrics.accuracy_score,
}


class Problem:
    """Weighted rows of rare and common classes, with noisy probabilities that have ties."""

    def __init__(self, folder, n_classes, **head):
        random = np.random.default_rng(0)
        shares = np.array([6, 1, 2, 1][:n_classes])
        self.y = random.choice(n_classes, 400, p=shares / shares.sum())
        self.weights = random.uniform(0.5, 2, 400)
        odds = np.exp((np.eye(n_classes)[self.y] + random.normal(size=(400, n_classes))).round(1))
        self.probabilities = shares * odds / (shares * odds).sum(axis=1, keepdims=True)
        self.predicted = self.probabilities[:, 1].round(9) if n_classes == 2 else self.probabilities

        self.rows = {"x": self.weights, "y": self.y, "w": self.weights}
        head |= {"kind": "binary" if n_classes == 2 else "classes", "classes": n_classes}
        dataset = open_dataset(
            builders.write_dataset(folder, self.rows, {"y": head}, row_weights="w")
        )
        self.schema, self.statistics = dataset.schema, inspect_dataset(dataset).statistics

    def score(self, function=None, thresholds=None, **settings):
        objective = Objective.of(self.schema.heads, Settings(**settings)).using(function)
        scorer = Scorer(self.schema, self.statistics, objective.at(thresholds))
        for rows in (slice(150), slice(150, None)):
            scorer.add({n: x[rows] for n, x in self.rows.items()}, {"y": self.predicted[rows]})
        return scorer.scores()["y"]

    def reference(self, name, decided):
        is_mean = self.predicted.ndim == 2 and name in ("f1", "precision", "recall")
        options = {"average": "macro"} if is_mean else {}
        return REFERENCES[name](self.y, decided, sample_weight=self.weights, **options)


@pytest.mark.parametrize(("n_classes", "threshold"), [(2, None), (2, 0.2), (4, None)])
def test_each_metric_agrees_with_scikit_learn(tmp_path, n_classes, threshold):
    problem = Problem(tmp_path, n_classes)
    decided = problem.predicted > threshold if threshold else problem.probabilities.argmax(axis=1)

    found = problem.score(objective="f1", thresholds={"y": threshold} if threshold else {}).metrics

    for name in REFERENCES:
        assert found[name] == pytest.approx(problem.reference(name, decided)), name


@pytest.mark.parametrize("name", ["f1", "balanced_accuracy", "mcc"])
def test_the_objective_is_scored_at_its_best_threshold(tmp_path, name):
    problem = Problem(tmp_path, 2)
    tried = np.unique(problem.predicted)[:-1]
    best = max(problem.reference(name, problem.predicted > each) for each in tried)

    score = problem.score(objective=name)

    assert score.metrics[name] == pytest.approx(best)
    assert problem.reference(name, problem.predicted > score.threshold) == pytest.approx(best)
    assert problem.score(objective="auc").threshold is None


def profit(targets, predictions, weights):
    return np.sum(weights * (predictions > 0.5) * (10 * targets - 1))


def brier(targets, predictions, weights):
    return np.average((predictions - targets) ** 2, weights=weights)


def test_only_a_users_metric_of_decisions_gets_a_threshold(tmp_path):
    problem = Problem(tmp_path, 2)
    truth = problem.y, problem.predicted, problem.weights

    gain = problem.score(profit, code={"metric": "f", "metric_direction": "maximize"})
    loss = problem.score(brier, code={"metric": "f", "metric_direction": "minimize"})

    assert gain.threshold < 0.2
    decided = problem.predicted > gain.threshold
    assert gain.metrics["metric"] == profit(problem.y, decided, problem.weights) > profit(*truth)
    assert (loss.threshold, loss.metrics["metric"]) == (None, pytest.approx(brier(*truth)))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_balanced_classes_change_the_log_loss_and_no_count_of_decisions(tmp_path, n_classes):
    plain = Problem(tmp_path / "plain", n_classes).score().metrics
    problem = Problem(tmp_path / "balanced", n_classes, class_weights="balanced")
    totals = np.bincount(problem.y[:300], problem.weights[:300])
    weights = problem.weights / totals[problem.y]

    expected = metrics.log_loss(problem.y, problem.probabilities, sample_weight=weights)
    assert problem.score().metrics == pytest.approx(plain | {"log_loss": expected})
    prior = problem.statistics.heads["y"].constant_prediction(problem.schema.heads["y"])
    np.testing.assert_allclose(prior, 1 / n_classes)
