"""A trial's evaluations, and the table that they are saved as."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hparam.core.metrics import Scores


@dataclass(frozen=True, kw_only=True, slots=True)
class Evaluation:
    """One look at the validation split. Training figures cover the rows since the last look."""

    rows_seen: int
    epoch: float
    seconds: float
    batch_size: int
    learning_rate: float
    gradient_norm: float
    """The mean over the steps, before clipping. NaN for the untrained model."""
    training_losses: dict[str, tuple[float, float]]
    """Per head, the loss and its standard error. NaN for the untrained model."""
    scores: Scores
    value: float
    watched: dict[str, float]
    """The objective on each further validation set."""


def write_history(history: Sequence[Evaluation], path: Path) -> None:
    """Write one CSV row per evaluation. An undefined figure is an empty cell."""
    rows = [flatten(evaluation) for evaluation in history]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, fieldnames=list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        for row in rows:
            writer.writerow({name: cell for name, cell in row.items() if not math.isnan(cell)})


def read_history(path: Path) -> list[dict[str, float]]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return [{name: float(cell or "nan") for name, cell in row.items()} for row in rows]


def flatten(evaluation: Evaluation) -> dict[str, float]:
    """Return an evaluation's figures under the names of the history's columns."""
    row = {
        "rows_seen": evaluation.rows_seen,
        "epoch": evaluation.epoch,
        "seconds": round(evaluation.seconds, 3),
        "batch_size": evaluation.batch_size,
        "learning_rate": evaluation.learning_rate,
        "gradient_norm": evaluation.gradient_norm,
        "value": evaluation.value,
        **{f"value.{split}": value for split, value in evaluation.watched.items()},
    }
    for head, score in evaluation.scores.items():
        training_loss, training_error = evaluation.training_losses[head]
        figures = {
            "training_loss": training_loss,
            "training_loss_se": training_error,
            "validation_loss": score.loss,
            "validation_loss_se": score.loss_error,
            **score.metrics,
        }
        row |= {f"{head}.{name}": figure for name, figure in figures.items()}
    return row
