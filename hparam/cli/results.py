"""Lays out as text what was measured of one model: its scores, inputs or `--overfit`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from hparam.base.messages import figure
from hparam.cli.printing import paragraph, table, with_error

if TYPE_CHECKING:
    from hparam.inference.comparison import Comparison
    from hparam.inference.evaluation import Evaluation
    from hparam.inference.explanation import Explained
    from hparam.runs.protocol import OverfitResult
    from hparam.study.records import Metrics, Result
    from hparam.study.stored import Trial

ScoreColumn = dict[tuple[str, str], str]
"""The cells of one column of scores, by head and metric."""

_MAX_INPUTS = 40
_MAX_SERIES = 20
_ALL_HEADS = ("all heads", "objective")


def score_column(
    scores: Result | Trial, se: float | None = None, metrics_se: Metrics | None = None
) -> ScoreColumn:
    """Return each metric and then the objective, with the standard errors that are given."""
    cells: ScoreColumn = {}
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


def errors_by_step(
    title: str, result: Result, baselines: Mapping[str, Result] | None = None
) -> list[str]:
    """Return a table of a forecast's error at a few steps ahead, or nothing for other models."""
    horizon = max(map(len, result.errors_by_step.values()), default=0)
    if horizon < 2:
        return []

    steps = sorted({1, 2, *(math.ceil(horizon * share) for share in (0.25, 0.5, 1))})
    rows = []
    for head, own in result.errors_by_step.items():
        first_metric = next(iter(result.metrics[head]))
        curves = {first_metric: own}
        curves |= {f"({name})": x.errors_by_step[head] for name, x in (baselines or {}).items()}
        for label, errors in curves.items():
            rows.append([head, label, *(figure(errors[step - 1], 3) for step in steps)])
    header = ["head", f"{title}, steps ahead:", *map(str, steps)]
    return [table(header, rows, "<<" + ">" * len(steps))]


def thresholds(result: Result) -> list[str]:
    return [
        paragraph(f"The second class of {head!r} is predicted above a probability of {x:.3g}.")
        for head, x in result.thresholds.items()
    ]


def evaluated(result: Evaluation | Comparison) -> str:
    from hparam.inference.comparison import Comparison

    return _compared(result) if isinstance(result, Comparison) else _scored(result)


def _compared(comparison: Comparison) -> str:
    models = dict(zip("AB", comparison.models, strict=True))
    legend = "\n".join(paragraph(f"{letter}: {x.model}", hanging=3) for letter, x in models.items())
    columns = [(letter, score_column(x, x.se, x.metrics_se)) for letter, x in models.items()]
    scores = score_table(columns, models["B"].objective)
    return "\n\n".join([legend, scores, paragraph(comparison.verdict("A", "B"))])


def _scored(result: Evaluation) -> str:
    rows = _rows_of(result.n_rows, result.split)
    if result.is_out_of_fold:
        rows = (
            f"{result.n_rows:,} pooled training and validation rows. The model has learnt them, "
            "so this is the out-of-fold score, from the fold that did not learn each row."
        )
    title = paragraph(f"{result.model}, on {rows}")
    column = score_column(result, result.se, result.metrics_se)
    scores = score_table([("score", column)], result.objective)
    by_step = errors_by_step("error", result)
    return "\n\n".join([title, scores, *thresholds(result), *by_step, *_errors_by_series(result)])


def _errors_by_series(result: Evaluation) -> Iterator[str]:
    for head, errors in result.errors_by_series.items():
        rows = [
            [x.series, figure(x.error), _percentage(x.share_of_level), f"{x.n_rows:,}"]
            for x in errors[:_MAX_SERIES]
        ]
        header = ["series, worst first", f"error of {head}", "of its level", "rows"]
        yield table(header, rows, "<>>>") + _more(len(errors) - _MAX_SERIES)


def _percentage(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _more(n_left: int) -> str:
    return f"\n... and {n_left:,} more, which --json lists" if n_left > 0 else ""


def explained(result: Explained) -> str:
    split = "out-of-fold" if result.is_out_of_fold else result.split
    title = (
        f"{result.model} has {result.objective} {figure(result.value)} on "
        f"{_rows_of(result.n_rows, split)}. Shuffling an input among them adds this much:"
    )
    rows = []
    for each in result.inputs[:_MAX_INPUTS]:
        is_noise = each.se is not None and abs(each.importance) <= 2 * each.se
        verdict = "within noise" if is_noise else ""
        rows.append([each.name, figure(each.importance, 3), f"± {figure(each.se, 2)}", verdict])
    text = table(["input", "importance", "se", ""], rows, "<><<")
    text += _more(len(result.inputs) - _MAX_INPUTS)
    return f"{paragraph(title)}\n\n{text}"


def _rows_of(n_rows: int | None, split: str | None) -> str:
    return f"{n_rows:,} {split} rows" if split else f"{n_rows:,} rows"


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
