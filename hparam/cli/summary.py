"""Lays out as text a study's summary, one of its trials, or several studies side by side."""

import shlex
from collections import defaultdict
from typing import TYPE_CHECKING

from hparam.base.errors import listing
from hparam.base.messages import count, figure, printable
from hparam.cli.printing import WIDTH, command, paragraph, table, with_error
from hparam.cli.results import errors_by_step, score_column, score_table, thresholds
from hparam.review.advice import Advice
from hparam.review.outlook import MORE_TRIALS
from hparam.review.shipping import Recommendation
from hparam.review.summary import Comparison, Summary, TrialDetails
from hparam.study.records import Result
from hparam.study.stored import Trial

if TYPE_CHECKING:
    import pandas as pd

_MAX_REASONS = 8
_UNITS = {"group": "whole groups", "block": "blocks of neighbours", "time": "stretches of time"}
_STATES_BY_REASON: dict[str | None, str] = {
    "diverged": "diverged",
    "max_parameters": "too big",
    "max_latency_ms": "too slow",
}


def overview(summary: Summary, n_rows: int) -> str:
    """Return the whole summary, with the best `n_rows` trials in its leaderboard."""
    counts = ", ".join(f"{n} {state}" for state, n in summary.counts.items() if n)
    parts = [paragraph(f"{summary.study}: {counts or 'no trials yet'}")]
    if summary.trials:
        parts.append(_leaderboard(summary.ranked, n_rows))
    if (summary.counts["running"] or summary.counts["paused"]) and not summary.is_live:
        parts.append("No search is running. Run it again to finish the trials that it had begun.")
    if summary.counts["failed"]:
        parts.append(_failures(summary.trials))
    if summary.best and summary.validation:
        parts += _best(summary, summary.best, summary.validation)
    if summary.ship:
        parts += _shipping(summary, summary.ship)
    parts += [paragraph(f"Warning: {text}", hanging=2) for text in summary.warnings]
    if summary.advice:
        parts.append("\n".join(map(_advice, summary.advice)))
    return "\n\n".join(parts)


def _leaderboard(trials: list[Trial], n_rows: int) -> str:
    """Return a table of the first trials. The least needed columns go until it fits the page."""
    rows = [_leaderboard_row(trial) for trial in trials[:n_rows]]
    header = list(rows[0])
    for min_needed in ("drop", "decay", "rate", "ms", "epochs"):
        align = "".join("<" if title in ("state", "role", "model") else ">" for title in header)
        text = table(header, ([row[title] for title in header] for row in rows), align)
        if _fits(text):
            break
        header.remove(min_needed)
    return text if len(trials) <= n_rows else f"{text}\n... and {len(trials) - n_rows} more"


def _leaderboard_row(trial: Trial) -> dict[str, object]:
    return {
        "trial": trial.number,
        "value": figure(trial.value),
        "state": _STATES_BY_REASON.get(trial.reason, trial.state),
        "role": trial.role,
        "model": trial.label,
        "rate": figure(trial.params.get("learning_rate"), 2),
        "decay": figure(trial.params.get("weight_decay"), 2),
        "drop": figure(trial.params.get("dropout"), 2),
        "epochs": figure(trial.epochs, 3),
        "weights": count(trial.n_parameters),
        "ms": figure(trial.latency_ms, 2),
    }


def _fits(text: str) -> bool:
    return max(map(len, text.splitlines())) <= WIDTH


def _failures(trials: list[Trial]) -> str:
    by_reason = defaultdict(list)
    for trial in trials:
        if trial.state == "failed":
            by_reason[trial.reason or "ended from outside"].append(trial.number)
    lines = [f"Failed ({listing(numbers, 6)}): {reason}" for reason, numbers in by_reason.items()]
    return "\n".join(paragraph(line, hanging=2) for line in lines[:_MAX_REASONS])


def _best(summary: Summary, best: Trial, validation: Result) -> list[str]:
    kind = "out-of-fold" if summary.folds > 1 else "validation"
    better = "higher" if summary.direction == "maximize" else "lower"
    title = f"Best: trial {best.number}, by {kind} {summary.objective} ({better} is better)"

    split, result = ("test", summary.test) if summary.test else ("validation", validation)
    by_step = errors_by_step(split, result, summary.repetitions(split))
    notes = [*thresholds(validation), *_rows_scored(summary, best), _gain(summary, best)]
    if summary.seasonal:
        notes.insert(0, f"The last cycle is the last {summary.seasonal.period:,} steps, repeated.")
    return [paragraph(title), scores(summary, best), *by_step, "\n".join(notes)]


def scores(summary: Summary, trial: Trial) -> str:
    """Put a trial's scores beside the baselines'. The best trial's include the test split's."""
    splits = {"validation": score_column(trial, trial.se)}
    if summary.best and trial.number == summary.best.number:
        for split, result in (("validation", summary.validation), ("test", summary.test)):
            if result:
                splits[split] = score_column(result, result.se, result.metrics_se)

    groups = []
    for split, own in splits.items():
        columns = [(split, own), ("(constant)", score_column(summary.constant[split]))]
        columns += [
            (f"({name})", score_column(x)) for name, x in summary.repetitions(split).items()
        ]
        groups.append(columns)

    side_by_side = score_table([each for group in groups for each in group], summary.objective)
    if _fits(side_by_side):
        return side_by_side
    return "\n\n".join(score_table(group, summary.objective) for group in groups)


def _rows_scored(summary: Summary, best: Trial) -> list[str]:
    """Say which rows the figures are from, if that is known."""
    if best.n_rows is None:
        return []
    text = f"Validation is on {best.n_rows:,} rows"
    if summary.folds > 1:
        text = (
            f"A model is the mean of {summary.folds} folds. Validation is on the {best.n_rows:,} "
            "pooled rows, each predicted by the fold that did not learn it"
        )
    fewest = min(trial.n_rows for trial in summary.trials if trial.n_rows)
    if fewest < best.n_rows:
        text += f", but on {fewest:,} of them for trials that were cut short"
    over = f", over {_UNITS[summary.unit]}" if summary.unit in _UNITS else ""
    return [paragraph(f"{text}. ± is one standard error{over}.")]


def _gain(summary: Summary, best: Trial) -> str:
    text, first = f"The search trained on {summary.rows_trained:,} rows", summary.trials[0]
    if first.state == "complete" and first != best:
        start, end = figure(first.value), figure(best.value)
        text += f", and went from {start} (trial {first.number}) to {end}"
    return paragraph(f"{text}.")


def _shipping(summary: Summary, ship: Recommendation) -> list[str]:
    """Compare the models that could be shipped, each column on the same rows."""
    header = ["model", "weights", "ms", "validation"]
    if summary.test:
        header.append("test")
    rows = []
    for option in ship.options:
        costs = [count(option.n_parameters), figure(option.latency_ms, 2)]
        row = [option.model, *costs, figure(option.validation), figure(option.test)]
        rows.append(row[: len(header)])

    text = f"Ship the {ship.model}: {ship.reason}."
    if summary.ensemble and any(option.model == "ensemble" for option in ship.options):
        text += (
            f" The ensemble of {len(summary.ensemble.weights)} trials was chosen on those "
            f"{ship.n_rows:,} validation rows, which flatters it."
        )
    return [table(header, rows, "<".ljust(len(header), ">")), paragraph(text)]


def _advice(advice: Advice) -> str:
    text = paragraph(f"- {advice.text}", hanging=2)
    return f"{text}\n{command(advice.command, indent=4)}" if advice.command else text


def next_steps(summary: Summary, input_hint: str, resume: str) -> str:
    """Return the commands that apply: to compare trials, to use a model, or to search further."""
    study, ship, steps = shlex.quote(summary.study), summary.ship, {}
    if ship:
        steps["Review"] = f"hparam report {study}"
        if len(summary.trials) > 1:
            steps["Explore"] = f"hparam dashboard {study}"
        steps |= {
            "Explain": f"hparam explain {study}",
            "Publish": next(x.command for x in ship.options if x.model == ship.model),
            "Predict": f"hparam predict {study} {input_hint}",
        }
        if [x.model for x in ship.options] == ["winner", "ensemble", "refit"]:
            steps["Shrink"] = f"hparam train {study} --distill"
        if summary.last_value and summary.test:
            steps["Catch up"] = f"hparam train {study} --refit --set train.include_test=true"
    if summary.continue_with and (not ship or any(x.kind == MORE_TRIALS for x in summary.advice)):
        ((flag, limit),) = summary.continue_with.items()
        steps["Continue"] = f"{resume} --{flag} {limit}"
    return "\n".join(f"{f'{purpose}:':<11}{printable(line)}" for purpose, line in steps.items())


def details(trial: TrialDetails) -> str:
    """List one trial's parameters and costs, and the Keras that builds its network, if any."""
    facts = {"role": f"{trial.role}, and a finalist" if trial.is_finalist else trial.role}
    facts |= {name: x if isinstance(x, str) else figure(x) for name, x in trial.params.items()}
    if trial.n_parameters:
        facts["parameters"] = count(trial.n_parameters)
    if trial.latency_ms:
        facts["latency"] = f"{figure(trial.latency_ms, 3)} ms"
    if trial.model:
        facts["trained"] = f"{trial.epochs:.3g} epochs in {trial.seconds:.1f}s"
        facts["model"] = str(trial.model)

    reason = f" ({trial.reason})" if trial.reason not in (None, trial.state) else ""
    text = table([f"Trial {trial.number}", trial.state + reason], facts.items(), align="<<")
    if trial.keras:
        lines = "\n".join(map(printable, trial.keras.splitlines()))
        text += f"\n\nThe same network in Keras:\n\n{lines}"
    return text


def stages(history: "pd.DataFrame") -> str:
    """Condense the history to one line for each batch size, with the rate at its end."""
    ends = history.groupby("batch_size", sort=False).tail(1)
    rows = [
        [f"{x['epoch']:.3g}", x["batch_size"], figure(x["learning_rate"], 2), figure(x["value"])]
        for x in ends.to_dict("records")
    ]
    return table(["until epoch", "batch", "last rate", "value"], rows, align=">>>>")


def comparison(compared: Comparison) -> str:
    columns = [_facts(summary) for summary in compared.studies]
    header = ["", *(summary.study for summary in compared.studies)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    text = table(header, rows, "<" + ">" * len(columns))
    return f"{text}\n\n{paragraph(_comparability(compared))}"


def _facts(summary: Summary) -> dict[str, object]:
    def score(result: Result | None) -> str:
        return with_error(result.value, result.se) if result else "-"

    best = summary.best
    return {
        "trials": len(summary.trials),
        "folds": summary.folds,
        "objective": summary.objective,
        "best trial": best.number if best else "-",
        "validation": score(summary.validation),
        "test": score(summary.test),
        "ensemble's test": score(summary.ensemble.test if summary.ensemble else None),
        "weights": count(best.n_parameters) if best else "-",
        "ms": figure(best.latency_ms, 2) if best else "-",
    }


def _comparability(compared: Comparison) -> str:
    if not compared.same_split:
        cause = "the same data, but split it" if compared.same_data else "other data, or split it"
        return f"They have {cause} differently, so their scores cannot be compared."

    text = "They share their data and their split."
    if not compared.same_data:
        text = "They share their held-out rows, but their inputs or their training rows differ."
        if any(summary.folds > 1 for summary in compared.studies):
            text += " Folds validate on the training rows too, so compare only the test scores."
    if len({summary.objective for summary in compared.studies}) > 1:
        return f"{text} Their objectives differ, so compare the metrics that each one's show gives."
    if len({summary.folds for summary in compared.studies}) > 1:
        return f"{text} Their folds differ, so their validation scores are not alike."
    return text
