"""Lays out a study's results as text, from its summary."""

import shlex
from typing import Any

from hparam.cli.printing import figure, table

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
    header = ["trial", "value", "state", "depth", "width", "activation", "rate", "decay", "dropout"]
    rows = [
        [
            trial["number"],
            figure(trial["value"]),
            "diverged" if trial["reason"] == "diverged" else trial["state"],
            *(trial["params"].get(name, "-") for name in ("depth", "width", "activation")),
            *(
                figure(trial["params"].get(name), 2)
                for name in ("learning_rate", "weight_decay", "dropout")
            ),
        ]
        for trial in trials[:n_rows]
    ]
    text = table(header, rows, align=">><>><>>>")
    return text if len(trials) <= n_rows else f"{text}\n... and {len(trials) - n_rows} more"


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
    steps = [
        (f"hparam dashboard {study}", "review the trials in a browser"),
        (f"hparam export {study}", "publish the best model"),
        (f"hparam predict {study} {input_hint}", "predict for new rows"),
        (f"hparam search --study {study} --trials {2 * len(summary['trials'])}", "search further"),
    ]
    return table(["Next:", ""], [[f"  {step}", f"# {why}"] for step, why in steps], align="<<")
