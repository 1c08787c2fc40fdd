"""Lays out results as text: those of a study, a trial, an evaluation or `--overfit`."""

from __future__ import annotations

import math
import shlex
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from hparam.api.commands import label_of
from hparam.base.errors import listing
from hparam.base.messages import figure, printable
from hparam.cli.choices import shipping
from hparam.cli.printing import WIDTH, command, paragraph, table, with_error

if TYPE_CHECKING:
    import pandas as pd

    from hparam.study.records import Metrics, OverfitResult, Result
    from hparam.study.stored import Trial

Summary = dict[str, Any]

_MAX_REASONS = 8
_UNITS = {"group": "whole groups", "block": "blocks of neighbours", "time": "stretches of time"}
_STATES_BY_REASON = {
    "diverged": "diverged",
    "max_parameters": "too big",
    "max_latency_ms": "too slow",
}


ScoreColumn = dict[tuple[str, str], str]
"""The cells of one column of scores, by head and metric."""

_ALL_HEADS = ("all heads", "objective")


def score_column(
    scores: Result | Trial, se: float | None = None, metrics_se: Metrics | None = None
) -> ScoreColumn:
    """Return each metric and then the objective, with the standard errors that are given."""
    cells = {}
    for head, metrics in scores.metrics.items():
        errors = metrics_se.get(head, {}) if metrics_se else {}
        cells |= {(head, name): with_error(x, errors.get(name)) for name, x in metrics.items()}
    return cells | {_ALL_HEADS: with_error(scores.value, se)}


def score_table(columns: list[tuple[str, ScoreColumn]], objective: str) -> str:
    """Lay out columns under their titles, with a row for each metric of the first."""
    titles, cells = zip(*columns, strict=True)
    keys = list(cells[0])
    if objective != "objective":  # It is one head's metric, which has its row.
        keys.remove(_ALL_HEADS)
    rows = [[*key, *(column.get(key, "-") for column in cells)] for key in keys]
    return table(["head", "metric", *titles], rows, "<<" + ">" * len(titles))


def errors_by_step(title: str, result: Result, last_value: Result | None = None) -> list[str]:
    """Return a table of a forecast's error at a few steps ahead, or nothing for other models."""
    horizon = max(map(len, result.errors_by_step.values()), default=0)
    if horizon < 2:
        return []

    steps = sorted({1, 2, *(math.ceil(horizon * share) for share in (0.25, 0.5, 1))})
    rows = []
    for head, own in result.errors_by_step.items():
        first_metric = next(iter(result.metrics[head]))
        curves = {first_metric: own}
        if last_value:
            curves["(last value)"] = last_value.errors_by_step[head]
        for label, errors in curves.items():
            rows.append([head, label, *(figure(errors[step - 1], 3) for step in steps)])
    header = ["head", f"{title}, steps ahead:", *map(str, steps)]
    return [table(header, rows, "<<" + ">" * len(steps))]


def thresholds(result: Result) -> list[str]:
    return [
        paragraph(f"The second class of {head!r} is predicted above a probability of {x:.3g}.")
        for head, x in result.thresholds.items()
    ]


def overview(summary: Summary, n_rows: int) -> str:
    counts = ", ".join(f"{n} {state}" for state, n in summary["counts"].items() if n)
    better = "higher" if summary["direction"] == "maximize" else "lower"
    title = paragraph(f"{summary['study']}: {counts or 'no trials yet'}")
    parts = [title, _leaderboard(summary, n_rows)] if counts else [title]
    if summary["counts"]["running"] and not summary["is_live"]:
        parts.append("No search is running. Run it again to finish the trials that it had begun.")
    if summary["counts"]["failed"]:
        parts.append(_failures(summary))

    if best := summary["best"]:
        kind = "out-of-fold" if summary["folds"] > 1 else "validation"
        criterion = f"by {kind} {summary['objective']} ({better} is better)"
        parts += [paragraph(f"Best: trial {best['number']}, {criterion}"), scores(summary, best)]
        split = "test" if summary["test"] else "validation"
        parts += _errors_by_step(split, summary[split], summary["last_value"].get(split))
        notes = [*_thresholds(summary["validation"]), _rows_scored(summary), _gain(summary)]
        parts.append("\n".join(filter(None, notes)))
    if summary["ship"]:
        parts.append(shipping(summary))
    parts += [paragraph(f"Warning: {text}", hanging=2) for text in summary["warnings"]]
    if summary["advice"]:
        parts.append("\n".join(map(_advice, summary["advice"])))
    return "\n\n".join(parts)


def _advice(advice: dict[str, Any]) -> str:
    text = paragraph(f"- {advice['text']}", hanging=2)
    return f"{text}\n{command(advice['command'], indent=4)}" if advice["command"] else text


def _failures(summary: Summary) -> str:
    by_reason = defaultdict(list)
    for trial in summary["trials"]:
        if trial["state"] == "failed":
            by_reason[trial["reason"] or "ended from outside"].append(trial["number"])
    lines = [f"Failed ({listing(numbers, 6)}): {reason}" for reason, numbers in by_reason.items()]
    return "\n".join(paragraph(line, hanging=2) for line in lines[:_MAX_REASONS])


def _rows_scored(summary: Summary) -> str | None:
    """Say which rows the figures are from. Older studies have not stored that."""
    n_rows = summary["best"]["n_rows"]
    if n_rows is None:
        return None
    text = f"Validation is on {n_rows:,} rows"
    if summary["folds"] > 1:
        text = (
            f"A model is the mean of {summary['folds']} folds. Validation is on the {n_rows:,} "
            "pooled rows, each predicted by the fold that did not learn it"
        )
    if (fewest := min(trial["n_rows"] or n_rows for trial in summary["trials"])) < n_rows:
        text += f", but on {fewest:,} of them for trials that were cut short"
    over = _UNITS.get(summary["unit"])
    return paragraph(f"{text}. ± is one standard error{f', over {over}' if over else ''}.")


def _errors_by_step(title: str, result: dict[str, Any], last: dict[str, Any] | None) -> list[str]:
    """Return a table of a forecast's error at a few steps ahead, or nothing for other models."""
    horizon = max(map(len, result["errors_by_step"].values()), default=0)
    if horizon < 2:
        return []

    steps = sorted({1, 2, *(math.ceil(horizon * share) for share in (0.25, 0.5, 1))})
    rows = []
    for head in result["errors_by_step"]:
        for label, each in ((next(iter(result["metrics"][head])), result), ("(last value)", last)):
            errors = each["errors_by_step"][head] if each else []
            rows += [[head, label, *(figure(errors[x - 1], 3) for x in steps)]] if errors else []
    header = ["head", f"{title}, steps ahead:", *map(str, steps)]
    return [table(header, rows, "<<" + ">" * len(steps))]


def _score_rows(results: list[dict[str, Any]], objective: str) -> list[list[str]]:
    """Return a row for each metric, with a cell for each result."""

    def cells(head: str, metric: str) -> list[str]:
        errors = (result.get("metrics_se", {}).get(head, {}).get(metric) for result in results)
        values = (result["metrics"][head].get(metric) for result in results)
        return list(map(with_error, values, errors))

    metrics = results[0]["metrics"]
    rows = [[head, metric, *cells(head, metric)] for head in metrics for metric in metrics[head]]
    if objective == "objective":
        rows.append(
            ["all heads", objective, *(with_error(x["value"], x.get("se")) for x in results)]
        )
    return rows


def _gain(summary: Summary) -> str:
    effort = f"The search trained on {summary['rows_trained']:,} rows"
    first, best = summary["trials"][0], summary["best"]
    if first["state"] != "complete" or first["number"] == best["number"]:
        return f"{effort}."
    start, end = figure(first["value"]), figure(best["value"])
    return paragraph(f"{effort}, and went from {start} (trial {first['number']}) to {end}.")


def _thresholds(result: dict[str, Any]) -> list[str]:
    return [
        paragraph(f"The second class of {head!r} is decided on above a probability of {x:.3g}.")
        for head, x in result["thresholds"].items()
    ]


def _leaderboard(summary: Summary, n_rows: int) -> str:
    by_number = {trial["number"]: trial for trial in summary["trials"]}
    trials = [by_number[number] for number in summary["ranking"]]
    header = ["trial", "value", "state", "model", "rate", "decay", "drop", "weights", "ms"]
    rows, kept = [header, *map(_leaderboard_row, trials[:n_rows])], list(range(len(header)))
    for least_needed in ("drop", "decay", "rate", "ms"):
        titles, *cells = ([row[i] for i in kept] for row in rows)
        text = table(list(map(str, titles)), cells, align="".join(">><<>>>>>"[i] for i in kept))
        if _fits(text):
            break
        kept.remove(header.index(least_needed))
    return text if len(trials) <= n_rows else f"{text}\n... and {len(trials) - n_rows} more"


def _leaderboard_row(trial: dict[str, Any]) -> list[Any]:
    params = trial["params"]
    state = _STATES_BY_REASON.get(trial["reason"], trial["state"])
    label = label_of(params)
    rates = [figure(params[name], 2) for name in ("learning_rate", "weight_decay", "dropout")]
    return [
        trial["number"],
        figure(trial["value"]),
        state,
        label,
        *rates,
        f"{trial['n_parameters']:,}" if trial["n_parameters"] else "-",
        figure(trial["latency_ms"], 2),
    ]


def scores(summary: Summary, trial: dict[str, Any]) -> str:
    """Put a trial's scores beside those of a constant prediction."""
    is_best = bool(summary["best"]) and trial["number"] == summary["best"]["number"]
    splits = {"validation": summary["validation"] if is_best else trial}
    if summary["test"] and is_best:
        splits["test"] = summary["test"]

    def scores_on(*names: str) -> str:
        header, results = ["head", "metric"], []
        for name in names:
            constant = {key: summary["constant"][name][key] for key in ("value", "metrics")}
            header += [name, "(constant)"]
            results += [splits[name], constant]
            if last := summary["last_value"].get(name):
                header.append("(last value)")
                results.append({key: last[key] for key in constant})
        return table(header, _score_rows(results, summary["objective"]), "<<" + ">" * len(results))

    side_by_side = scores_on(*splits)
    return side_by_side if _fits(side_by_side) else "\n\n".join(map(scores_on, splits))


def _fits(text: str) -> bool:
    return max(map(len, text.splitlines())) <= WIDTH


def next_steps(summary: Summary, input_hint: str, resume: str) -> str:
    study, ship = shlex.quote(summary["study"]), summary["ship"]
    steps = {"Review": f"hparam report {study}", "Explore": f"hparam dashboard {study}"}
    if ship:
        steps |= {
            "Explain": f"hparam explain {study}",
            "Publish": next(x["command"] for x in ship["options"] if x["model"] == ship["model"]),
            "Predict": f"hparam predict {study} {input_hint}",
        }
    for flag, limit in (summary["continue_with"] or {}).items():
        steps["Continue"] = f"{resume} --{flag} {limit}"
    return "\n".join(f"{f'{purpose}:':<11}{printable(line)}" for purpose, line in steps.items())


def details(trial: dict[str, Any]) -> str:
    """List one trial's parameters and costs."""
    facts = {name: x if isinstance(x, str) else figure(x) for name, x in trial["params"].items()}
    if trial["n_parameters"]:
        facts["parameters"] = f"{trial['n_parameters']:,}"
    if trial["latency_ms"]:
        facts["latency"] = f"{figure(trial['latency_ms'], 3)} ms"
    if trial["model"]:
        facts["trained"] = f"{trial['epochs']:.3g} epochs in {trial['seconds']:.1f}s"
        facts["model"] = trial["model"]

    reason = f" ({trial['reason']})" if trial["reason"] not in (None, trial["state"]) else ""
    return table([f"Trial {trial['number']}", trial["state"] + reason], facts.items(), align="<<")


def stages(history: pd.DataFrame) -> str:
    """Condense the history to one line for each batch size and rate."""
    ends = history.groupby(["batch_size", "learning_rate"], sort=False).tail(1)
    rows = [
        [
            f"{stage['epoch']:.3g}",
            stage["batch_size"],
            figure(stage["learning_rate"], 2),
            figure(stage["value"]),
        ]
        for stage in ends.to_dict("records")
    ]
    return table(["until epoch", "batch", "rate", "value"], rows, align=">>>>")


def evaluation(found: dict[str, Any]) -> str:
    rows = _score_rows([found], found["objective"])
    counted = " ".join(filter(None, [f"{found['n_rows']:,}", found["split"], "rows"]))
    if found["is_out_of_fold"]:
        counted = (
            f"{found['n_rows']:,} pooled training and validation rows. The model has learnt them, "
            "so this is the out-of-fold score, from the fold that did not learn each row."
        )
    title = paragraph(f"{found['model']}, on {counted}")
    scored = table(["head", "metric", "score"], rows, align="<<>")
    return "\n\n".join([title, scored, *_thresholds(found), *_errors_by_step("error", found, None)])


def overfit(result: OverfitResult) -> str:
    rows = [
        [name, figure(x.constant_loss, 3), figure(x.loss, 3), "yes" if x.is_memorised else "no"]
        for name, x in result.heads.items()
    ]
    losses = table(["head", "constant's loss", "model's loss", "memorised"], rows, align="<>><")
    verdict = paragraph(
        f"The default model memorised {result.n_rows} rows in {result.n_steps:,} steps. If a "
        "search scores badly, the problem is hard, or the targets do not belong to their rows."
    )
    return f"{losses}\n\n{verdict}" if result.is_memorised else losses
