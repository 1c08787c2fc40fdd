"""Draws the charts of a search and its trials, for the report and the dashboard, as SVG."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from hparam.review.report.drawing import (
    BEST,
    COMPLETE,
    GROWTH,
    PRUNED,
    chart,
    legend_above,
    plain_log_ticks,
    short,
)
from hparam.scoring.objective import Objective
from hparam.study.history import Row
from hparam.study.stored import Trial

_MAX_MARKS = 12
_COLOURS = {"pruned": PRUNED, "complete": COMPLETE}


def _focus(axes: Axes, values: Iterable[float], *, maximize: bool, share: float) -> None:
    """Limit the y axis to the best `share` of the values, so that outliers do not squash them."""
    finite = [value for value in values if np.isfinite(value)]
    if finite:
        low, high = np.quantile(finite, [1 - share, 1] if maximize else [0, share])
        if high > low:
            axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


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
        plain_log_ticks(axes.xaxis)
    _label_axes(axes, title, objective)


def _scatter(
    axes: Axes, trials: Sequence[Trial], xs: Mapping[int, float], objective: Objective
) -> None:
    for state, colour in _COLOURS.items():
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
        if rank == 0 and trial.state == "complete":
            axes.plot(epochs, own, color=BEST, linewidth=2, label=f"trial {trial.number}")
        else:
            axes.plot(epochs, own, color=_COLOURS[trial.state], linewidth=0.8, label=trial.state)
        values += own

    if values:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    _focus(axes, values, maximize=objective.maximize, share=0.92)
    _label_axes(axes, "epoch", objective)


def _label_axes(axes: Axes, xlabel: str, objective: Objective) -> None:
    """Name both axes, and add a legend."""
    axes.set(xlabel=xlabel, ylabel=f"validation {short(objective.name)}")
    legend_above(axes)


@chart
def importances(axes: Axes, shares: Mapping[str, float]) -> None:
    places = range(len(shares), 0, -1)
    bars = axes.barh(places, list(shares.values()), 0.6, color=COMPLETE)
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set_yticks(places, [short(name, 20) for name in shares])
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)
