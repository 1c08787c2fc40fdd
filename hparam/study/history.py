"""A model's evaluations during training, and the CSV file that holds them."""

import csv
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hparam.base import atomic
from hparam.base.errors import HparamError
from hparam.scoring.scores import Scores

Row = dict[str, float]
"""An evaluation's figures, by column."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Evaluation:
    """One evaluation on the validation split. Training figures are since the previous one."""

    rows_seen: int
    epoch: float
    seconds: float
    batch_size: int
    learning_rate: float
    gradient_norm: float
    """The steps' mean gradient norm, before clipping. NaN for the untrained model."""
    training_losses: dict[str, tuple[float, float]]
    """Per head, the loss and its standard error. NaN for the untrained model."""
    scores: Scores
    value: float
    watched: dict[str, float]
    """The objective on each extra validation set."""


def write_history(history: Sequence[Evaluation], path: Path) -> None:
    """Write one CSV row per evaluation. An undefined figure is an empty cell."""
    _write_rows([flatten(evaluation) for evaluation in history], path)


def read_history(path: Path) -> list[Row]:
    """Return the rows of a history file. Raise HparamError if it is missing or damaged."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            names, *lines = csv.reader(file)
        rows = [dict(zip(names, map(_number, line), strict=True)) for line in lines]
    except OSError as error:
        raise HparamError(f"Cannot read {path}: {error.strerror}. Restore it.") from None
    except (ValueError, csv.Error):
        rows = []
    if not (rows and {"rows_seen", "value"} <= rows[0].keys()):
        raise HparamError(f"Cannot read {path}: it is damaged. Restore it.")
    return rows


class HistoryFile:
    """The whole history of a long training, in a file that grows by a row for each evaluation."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: list[str] = []

    def read(self) -> list[Row]:
        """Return the rows, after removing a last one that a kill left incomplete."""
        if self._path.is_file():
            os.truncate(self._path, self._path.read_bytes().rfind(b"\n") + 1)
        return read_history(self._path)

    def rewrite(self, rows: Sequence[Row]) -> None:
        with atomic.drafting(self._path) as draft:
            _write_rows(rows, draft)
        self._columns = _columns_of(rows)

    def append(self, row: Row) -> None:
        if row.keys() - self._columns:  # The first row, or the data has a new split.
            self.rewrite([*(self.read() if self._columns else ()), row])
            return
        with (
            atomic.writing_to(self._path.parent),
            self._path.open("a", newline="", encoding="utf-8") as file,
        ):
            csv.DictWriter(file, self._columns).writerow(_defined(row))


def _columns_of(rows: Sequence[Row]) -> list[str]:
    return list({name: 0 for row in rows for name in row})


def _number(cell: str) -> float:
    return int(cell) if cell.isdecimal() else float(cell or "nan")


def _write_rows(rows: Sequence[Row], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _columns_of(rows))
        writer.writeheader()
        writer.writerows(map(_defined, rows))


def _defined(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if not math.isnan(cell)}


def flatten(evaluation: Evaluation) -> Row:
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
