"""Lays out a study's results as text, from its summary."""

import shlex
from collections import defaultdict
from typing import Any

from hparam.cli.printing import figure, table
from hparam.core.space import LABEL

Summary = dict[str, Any]


def overview(summary: Summary, n_rows: int) -> str:
    counts = ", ".join(f"{n} {state}" for state, n in summary["counts"].items() if n)
    better = "higher" if summary["direction"] == "maximize" else "lower"
    title = f"{summary['study']}: {counts or 'no trials yet'}"
    parts = [title, _leaderboard(summary, n_rows)] if counts else [title]

    if best := summary["best"]:
        criterion = f"by validation {summary['objective']} ({better} is better)"
        parts += [f"Best: trial {best['number']}, {criterion}", scores(summary, best)]
    return "\n\n".join(parts)


def _leaderboard(summary: Summary, n_rows: int) -> str:
    by_number = {trial["number"]: trial for trial in summary["trials"]}
    trials = [by_number[number] for number in summary["ranking"]]
    header = ["trial", "value", "state", "model", "rate", "decay", "drop", "embedding"]
    text = table(header, map(_leaderboard_row, trials[:n_rows]), align=">><<>>><")
    return text if len(trials) <= n_rows else f"{text}\n... and {len(trials) - n_rows} more"


def _leaderboard_row(trial: dict[str, Any]) -> list[object]:
    params = trial["params"]
    state = "diverged" if trial["reason"] == "diverged" else trial["state"]
    label = LABEL.format_map(defaultdict(str, params))  # A trial may not have them all yet.
    rates = [figure(params.get(name), 2) for name in ("learning_rate", "weight_decay", "dropout")]
    return [
        trial["number"],
        figure(trial["value"]),
        state,
        label,
        *rates,
        params.get("embedding", "-"),
    ]


def scores(summary: Summary, trial: dict[str, Any]) -> str:
    """Put a trial's scores beside those of a constant prediction."""
    results = [("validation", trial), ("(constant)", summary["constant"]["validation"])]
    if summary["test"] and trial["number"] == summary["best"]["number"]:
        results += [("test", summary["test"]), ("(constant)", summary["constant"]["test"])]

    rows = [
        [head, metric, *(figure(result["metrics"][head][metric]) for _, result in results)]
        for head, metrics in trial["metrics"].items()
        for metric in metrics
    ]
    if summary["objective"] == "objective":
        rows.append(["all heads", "objective", *(figure(result["value"]) for _, result in results)])
    header = ["head", "metric", *(name for name, _ in results)]
    return table(header, rows, align="<<" + ">" * len(results))


def next_steps(summary: Summary, input_hint: str) -> str:
    study = shlex.quote(summary["study"])
    steps = {
        "Review": f"hparam dashboard {study}",
        "Publish": f"hparam export {study}",
        "Predict": f"hparam predict {study} {input_hint}",
        "Search on": f"hparam search --study {study} --trials {2 * len(summary['trials'])}",
    }
    return "\n".join(f"{f'{purpose}:':<11}{command}" for purpose, command in steps.items())
