"""Draws the charts of a search and its trials, for the report and the dashboard, as SVG."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from hparam.review.effects import Band
from hparam.review.report.drawing import (
    BEST,
    COMPLETE,
    GROWTH,
    PRUNED,
    chart,
    legend_above,
    panels_below,
    plain_log_ticks,
    short,
)
from hparam.scoring.objective import Objective
from hparam.study.history import Row
from hparam.study.stored import Trial

_COLOURS = {"pruned": PRUNED, "paused": GROWTH, "complete": COMPLETE}


def _focus(axes: Axes, values: Iterable[float], *, maximize: bool, share: float) -> None:
    """Limit the y axis to the best `share` of the values, so that outliers do not squash them."""
    finite = [value for value in values if np.isfinite(value)]
    if finite:
        low, high = np.quantile(finite, [1 - share, 1] if maximize else [0, share])
        if high > low:
            axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


@chart
def training(axes: Axes, history: list[Row], objective: Objective) -> None:
    """Draw one trial's curve, and below it the batch size and the rate that it trained with."""
    trained = history[1:] or history
    epochs, values = (np.array([row[key] for row in trained]) for key in ("epoch", "value"))
    axes.plot(epochs, values, color=COMPLETE, marker="." if len(epochs) < 30 else None)
    best = (max if objective.maximize else min)(history, key=lambda row: row["value"])
    axes.plot(best["epoch"], best["value"], "o", color=BEST, label=f"best, {best['value']:.5g}")
    _focus(axes, values, maximize=objective.maximize, share=1 if len(values) < 15 else 0.93)
    _label_axes(axes, "", objective)

    # A row has the batch size since the row before it, and the rate of its own last step.
    epochs, sizes, rates = (
        np.array([row[key] for row in history]) for key in ("epoch", "batch_size", "learning_rate")
    )
    batch_axes, rate_axes = panels_below(axes, 2)
    batch_axes.step(epochs, sizes, where="pre", color=GROWTH)
    batch_axes.set_yscale("log")
    batch_axes.set_yticks([sizes.min(), sizes.max()], [f"{sizes.min():g}", f"{sizes.max():g}"])
    batch_axes.minorticks_off()
    batch_axes.set(ylabel="batch", ylim=(sizes.min() / 1.5, sizes.max() * 1.5))
    rate_axes.plot(epochs, rates, color=BEST, marker=".", markersize=3, linewidth=1)
    rate_axes.set(xlabel="epoch", ylabel="rate")
    rate_axes.set_ylim(bottom=0)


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
def effect(
    axes: Axes, name: str, bands: Sequence[Band], limits: tuple[float, float], objective: Objective
) -> None:
    """Draw the score to expect at each band of a parameter, with two standard errors each way."""
    places, scores = range(len(bands)), [band.score for band in bands]
    is_ordered = not any(isinstance(band.value, str | bool) for band in bands)
    errors = [2 * band.se for band in bands]
    axes.errorbar(
        places, scores, errors, fmt="o-" if is_ordered else "o", color=COMPLETE, capsize=3
    )

    labels = [f"{x.value:.2g}" if isinstance(x.value, float) else short(x.value, 12) for x in bands]
    axes.set_xticks(
        places, [f"{x}\n({band.n_trials})" for x, band in zip(labels, bands, strict=True)]
    )
    axes.set(xlabel=f"{short(name)} (trials)", ylabel=f"{short(objective.name)} at equal training")
    axes.set_xlim(-0.5, len(bands) - 0.5)
    if limits[0] < limits[1]:
        axes.set_ylim(limits)
