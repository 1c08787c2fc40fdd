"""Draws the charts of the report and of the dashboard, as SVG."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from numpy.typing import NDArray

from hparam.base.messages import printable
from hparam.review.report.drawing import BEST, COMPLETE, GROWTH, INK, PRUNED, chart, legend_above
from hparam.scoring.elements import Elements
from hparam.scoring.objective import Objective
from hparam.scoring.tallies import Floats, ratio
from hparam.study.history import Row
from hparam.study.stored import Trial

_MAX_MARKS = 12
_MAX_POINTS = 1500
_MAX_CLASSES = 12
_N_BINS = 10


def _label(name: object, limit: int = 40) -> str:
    """Return a name as printable text of at most `limit` characters."""
    text = printable(str(name))
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_locator(ticker.NullLocator())


def _focus(axes: Axes, values: Iterable[float], *, maximize: bool, share: float) -> None:
    """Limit the y axis to the best `share` of the values, so that outliers do not squash them."""
    finite = [value for value in values if np.isfinite(value)]
    if finite:
        low, high = np.quantile(finite, [1 - share, 1] if maximize else [0, share])
        if high > low:
            axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


# A search and its trials.


@chart
def training(axes: Axes, history: list[Row], objective: Objective) -> None:
    """Draw one trial's curve, and mark the evaluations that changed its batch size or rate."""
    trained = history[1:] or history
    epochs, values = (np.array([row[key] for row in trained]) for key in ("epoch", "value"))
    axes.plot(epochs, values, color=COMPLETE, marker="." if len(epochs) < 30 else None)
    best = (max if objective.maximize else min)(history, key=lambda row: row["value"])
    axes.plot(best["epoch"], best["value"], "o", color=BEST, label=f"best, {best['value']:.5g}")

    steps = list(itertools.pairwise(history))
    growths = [(a["epoch"], b["batch_size"]) for a, b in steps if b["batch_size"] > a["batch_size"]]
    cuts = [
        (a["epoch"], b["learning_rate"])
        for a, b in steps
        if b["learning_rate"] <= a["learning_rate"] / 2  # The steady decay takes smaller steps.
    ]
    _mark(axes, growths, "batch grows to", "{:.0f}", GROWTH)
    _mark(axes, cuts, "rate is cut to", "{:.2g}", BEST)

    _focus(axes, values, maximize=objective.maximize, share=1 if len(values) < 15 else 0.93)
    _label_axes(axes, "epoch", objective)


def _mark(axes: Axes, marks: list[tuple[float, float]], title: str, form: str, colour: str) -> None:
    for i, (epoch, figure) in enumerate(marks[:_MAX_MARKS]):
        axes.axvline(epoch, color=colour, linewidth=0.8, linestyle="--", label=None if i else title)
        axes.text(
            epoch,
            0.98,
            form.format(figure),
            color=colour,
            fontsize=8,
            rotation=90,
            ha="right",
            va="top",
            transform=axes.get_xaxis_transform(),
        )


@chart
def progress(
    axes: Axes, trials: Sequence[Trial], ends: Mapping[int, float], objective: Objective
) -> None:
    """Draw each trial's value against the seconds in `ends`, and the best value so far."""
    unit, seconds = ("minutes", 60) if max(ends.values()) > 300 else ("seconds", 1)
    when = {number: end / seconds for number, end in ends.items()}
    _scatter(axes, trials, when, objective)

    complete = sorted((when[t.number], t.value or 0) for t in trials if t.state == "complete")
    if complete:
        times, values = zip(*complete, strict=True)
        bests = list(itertools.accumulate(values, max if objective.maximize else min))
        steps = [*times, max(when.values())], [*bests, bests[-1]]
        axes.step(*steps, where="post", color=BEST, label="best so far")
    axes.set_xlim(left=0)
    _label_axes(axes, f"{unit} of searching", objective)


@chart
def trade_off(
    axes: Axes, trials: Sequence[Trial], cost: str, title: str, objective: Objective
) -> None:
    """Draw ranked trials against a cost. A line joins those that no cheaper trial beats."""
    costs = {trial.number: getattr(trial, cost) for trial in trials}
    _scatter(axes, trials, costs, objective)

    front: list[Trial] = []
    for trial in trials:
        is_cheaper = not front or costs[trial.number] < costs[front[-1].number]
        if trial.state == "complete" and is_cheaper:
            front.append(trial)
    points = [(costs[trial.number], trial.value or 0) for trial in front]
    if points:
        axes.step(*zip(*points, strict=True), where="pre", color=BEST, label="trade-off front")
    for trial, point in zip(front, points, strict=True):
        axes.annotate(str(trial.number), point, (4, 4), textcoords="offset points", color=BEST)

    if max(costs.values()) > 5 * min(costs.values()) > 0:
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
    _label_axes(axes, title, objective)


def _scatter(
    axes: Axes, trials: Sequence[Trial], xs: Mapping[int, float], objective: Objective
) -> None:
    for state, colour in (("pruned", PRUNED), ("complete", COMPLETE)):
        if own := [(xs[trial.number], trial.value) for trial in trials if trial.state == state]:
            axes.plot(*zip(*own, strict=True), "o", markersize=4.5, color=colour, label=state)

    n_shown = max(sum(trial.state == "complete" for trial in trials), 0.85 * len(trials), 8)
    values = [trial.value or 0 for trial in trials]
    _focus(axes, values, maximize=objective.maximize, share=min(n_shown / len(trials), 1))


@chart
def curves(axes: Axes, runs: Sequence[tuple[Trial, list[Row]]], objective: Objective) -> None:
    """Draw the learning curves of ranked trials, with the best one on top."""
    values: list[float] = []
    for rank, (trial, history) in reversed(list(enumerate(runs))):
        epochs, own = ([row[key] for row in history[1:]] for key in ("epoch", "value"))
        is_complete = trial.state == "complete"
        is_best = is_complete and rank == 0
        colour = BEST if is_best else COMPLETE if is_complete else PRUNED
        title = f"trial {trial.number}" if is_best else trial.state
        axes.plot(epochs, own, color=colour, linewidth=2 if is_best else 0.8, label=title)
        values += own

    if values:
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
    _focus(axes, values, maximize=objective.maximize, share=0.92)
    _label_axes(axes, "epoch", objective)


def _label_axes(axes: Axes, xlabel: str, objective: Objective) -> None:
    """Name both axes, and add a legend."""
    axes.set(xlabel=xlabel, ylabel=f"validation {_label(objective.name)}")
    legend_above(axes)


@chart
def importances(axes: Axes, shares: Mapping[str, float]) -> None:
    places = range(len(shares), 0, -1)
    bars = axes.barh(places, list(shares.values()), 0.6, color=COMPLETE)
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set_yticks(places, [_label(name, 20) for name in shares])
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)


# Where one model's predictions are right and wrong.


def errors(elements: Elements, predicted: Floats) -> Iterator[tuple[str, str]]:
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
    yield "confusion matrix", _confusion(labels, predictions, head.classes)

    # With two classes, show the second one's probability. With more, the predicted class's.
    shown_class = np.ones_like(predictions) if head.n_classes == 2 else predictions
    rows = np.arange(len(shown_class))
    outcomes = targets[rows, shown_class] if head.rules.has_soft_targets else labels == shown_class
    subject = _label(head.classes[1], 20) if head.n_classes == 2 else "the predicted class"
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
        _plain_log_ticks(axes.xaxis)
        _plain_log_ticks(axes.yaxis)


@chart
def _confusion(
    axes: Axes, labels: NDArray[np.intp], predictions: NDArray[np.intp], classes: list[str]
) -> None:
    """Draw a confusion matrix. If there are many classes, the rare ones are shown as one."""
    kept = np.sort(np.argsort(-np.bincount(labels, minlength=len(classes)))[:_MAX_CLASSES])
    names = [_label(classes[i], 16) for i in kept] + ["(others)"] * (len(classes) > len(kept))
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
