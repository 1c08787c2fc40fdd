"""Draws where one model's predictions are right and wrong, and which inputs they rest on."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hparam.review.report.drawing import (
    BEST,
    COMPLETE,
    INK,
    chart,
    legend_above,
    plain_log_ticks,
    short,
)
from hparam.schema.kinds import Floats
from hparam.scoring.decisions import USUAL_THRESHOLD, Confusion, Curve
from hparam.scoring.elements import Elements
from hparam.scoring.tallies import RankingTally, ratio
from hparam.study.records import Explanation

_MAX_POINTS = 1500
_MAX_CLASSES = 12
_MAX_INPUTS = 15
_N_BINS = 10


def of_head(
    elements: Elements, predicted: Floats, threshold: float | None
) -> Iterator[tuple[str, str]]:
    """Yield the title and the SVG of each chart of one head's errors."""
    head = elements.head
    targets = elements.targets
    if len(targets) == 0:
        return
    if not head.classes:
        is_log = head.transform == "log"
        yield "predicted against actual", _against_actual(targets, predicted, is_log)
        return

    probabilities = head.rules.class_probabilities(predicted)
    labels = head.rules.labels(targets)
    predictions = probabilities.argmax(axis=1)
    if head.has_threshold:
        threshold = USUAL_THRESHOLD if threshold is None else threshold
        predictions = (probabilities[:, 1] > threshold).astype(np.intp)
        curve = _curve_of(probabilities[:, 1], elements)
        yield "precision against recall", _precision_recall(curve, threshold)
        yield "ROC curve", _roc(curve, threshold)
    yield "confusion matrix", _confusion(labels, predictions, head.classes)

    # With two classes, show the second one's probability. With more, the predicted class's.
    shown_class = np.ones_like(predictions) if head.n_classes == 2 else predictions
    rows = np.arange(len(shown_class))
    outcomes = targets[rows, shown_class] if head.rules.has_soft_targets else labels == shown_class
    subject = short(head.classes[1], 20) if head.n_classes == 2 else "the predicted class"
    yield "calibration", _calibration(probabilities[rows, shown_class], outcomes, subject)


@chart
def _against_actual(axes: Axes, actual: Floats, predicted: Floats, is_log: bool) -> None:
    shown = np.linspace(0, len(actual) - 1, min(len(actual), _MAX_POINTS), dtype=np.intp)
    alpha = 0.3 if len(shown) > 300 else 0.7
    axes.plot(actual[shown], predicted[shown], ".", color=COMPLETE, alpha=alpha, markeredgewidth=0)
    ends = [actual.min(), actual.max()]
    axes.plot(ends, ends, color=INK, linewidth=0.8)
    axes.set(xlabel="actual", ylabel="predicted")
    if is_log:
        axes.loglog()
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)


@chart
def _confusion(
    axes: Axes, labels: NDArray[np.intp], predictions: NDArray[np.intp], classes: list[str]
) -> None:
    """Draw a confusion matrix. If there are many classes, the rare ones are shown as one."""
    kept = np.sort(np.argsort(-np.bincount(labels, minlength=len(classes)))[:_MAX_CLASSES])
    names = [short(classes[i], 16) for i in kept] + ["(others)"] * (len(classes) > len(kept))
    places = np.full(len(classes), len(kept))
    places[kept] = range(len(kept))
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (places[labels], places[predictions]), 1)

    shares = ratio(counts, counts.sum(axis=1, keepdims=True))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=0.5)
    style = {"fontsize": 10 if len(names) < 7 else 7, "ha": "center", "va": "center"}
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        axes.text(column + 0.5, row + 0.5, f"{counts[row, column]:,.0f}", style, color=colour)

    middles = np.arange(len(names)) + 0.5
    rotation, alignment = (35, "right") if sum(map(len, names)) > 40 else (0, "center")
    axes.set_xticks(middles, names, rotation=rotation, ha=alignment)
    axes.set_yticks(middles, names)
    axes.set(xlabel="predicted", ylabel="actual", ylim=(len(names), 0))
    axes.grid(visible=False)


@chart
def _calibration(
    axes: Axes, probabilities: Floats, outcomes: NDArray[np.generic], subject: str
) -> None:
    bins = np.minimum((probabilities * _N_BINS).astype(np.intp), _N_BINS - 1)
    counts = np.bincount(bins)
    used = counts > 0
    mean_predicted = np.bincount(bins, probabilities)[used] / counts[used]
    observed = np.bincount(bins, outcomes.astype(float))[used] / counts[used]

    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8)
    axes.plot(mean_predicted, observed, color=COMPLETE, linewidth=1)
    axes.scatter(mean_predicted, observed, 10 + 150 * counts[used] / counts.max(), COMPLETE)
    axes.set(xlabel=f"predicted probability of {subject}", ylabel="observed frequency")


def _curve_of(probabilities: Floats, elements: Elements) -> Curve:
    ranking = RankingTally()
    ranking.add(probabilities, elements.targets, elements.weights)
    return Curve(ranking.by_falling_score())


@chart
def _precision_recall(axes: Axes, curve: Curve, threshold: float) -> None:
    confusions = Confusion.of_outcomes(curve.outcomes(slice(None)))
    recall, precision = confusions.recalls[:, 1], confusions.precisions[:, 1]
    axes.axhline(precision[-1], color=INK, linewidth=0.8)
    _plot(axes, recall, np.append(precision[1], precision[1:]), curve, threshold)
    axes.set(xlabel="recall", ylabel="precision")


@chart
def _roc(axes: Axes, curve: Curve, threshold: float) -> None:
    axes.plot([0, 1], [0, 1], color=INK, linewidth=0.8)
    xs, ys = (ratio(each, each[-1]) for each in (curve.false_positives, curve.true_positives))
    _plot(axes, xs, ys, curve, threshold)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _plot(axes: Axes, xs: Floats, ys: Floats, curve: Curve, threshold: float) -> None:
    point = curve.point_at(threshold)
    axes.plot(xs, ys, color=COMPLETE)
    axes.plot(xs[point], ys[point], "o", color=BEST, label=f"at the threshold, {threshold:.3g}")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend_above(axes)


@chart
def input_importances(axes: Axes, explanation: Explanation) -> None:
    """Draw the inputs that matter most, each with two standard errors."""
    shown = explanation.inputs[:_MAX_INPUTS]
    places, reaches = range(len(shown), 0, -1), [2 * (each.se or 0) for each in shown]
    axes.barh(places, [x.importance for x in shown], 0.6, xerr=reaches, color=COMPLETE, ecolor=INK)
    axes.set_yticks(places, [short(each.name, 24) for each in shown])
    axes.set(
        xlabel=f"rise in {short(explanation.objective, 20)} when shuffled, ± 2 standard errors"
    )
    axes.grid(axis="y", visible=False)
