"""The validation rows that a study keeps, so that its trials can be used without the data.

The sample has targets, for comparing and combining trials. The probe has inputs, to check exports.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hparam.base import archive
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.metrics import Scorer, Scores
from hparam.scoring.tallies import Floats

SAMPLE = "sampled validation"
"""The sample's name in a `ScoreTask`. Scoring a trial on it saves its predictions."""

Predictions = list[Floats]
"""For each head in order, a prediction for each of the sample's elements."""

_MAX_PROBE_ROWS = 64
_MAX_PROBE_VALUES = 2**18


@dataclass(frozen=True, slots=True)
class Sample:
    """The targets of a fixed sample of validation rows. Only the scored elements are kept."""

    schema: Schema
    elements: list[Elements]

    @classmethod
    def of(cls, schema: Schema, rows: Rows) -> Self:
        return cls(schema, [select_elements(schema, head, rows) for head in schema.heads.values()])

    @classmethod
    def load(cls, path: Path, schema: Schema) -> Self:
        with archive.reading(path):
            saved = archive.load_arrays(path)
            elements = [
                Elements(
                    head=head,
                    n_rows=int(saved["n_rows"]),
                    positions=saved[f"positions_{i}"],
                    targets=saved[f"targets_{i}"],
                    weights=saved[f"weights_{i}"],
                    legal=None,  # Predictions are 0 for illegal classes already.
                )
                for i, head in enumerate(schema.heads.values())
            ]
        return cls(schema, elements)

    def save(self, path: Path) -> None:
        arrays = {
            f"{part}_{i}": getattr(elements, part)
            for i, elements in enumerate(self.elements)
            for part in ("positions", "targets", "weights")
        }
        archive.save_arrays({"n_rows": self.n_rows, **arrays}, path)

    @property
    def n_rows(self) -> int:
        return self.elements[0].n_rows

    def pick(self, outputs: Rows) -> Predictions:
        """Return the predictions for the scored elements, from each head's output for every row."""
        by_head = zip(self.schema.heads, self.elements, strict=True)
        return [elements.pick(outputs[name]) for name, elements in by_head]

    def score(self, predictions: Predictions, statistics: Statistics) -> Scores:
        scorer = Scorer(self.schema, statistics)
        for each in zip(self.schema.heads, self.elements, predictions, strict=True):
            scorer.add_elements(*each)
        return scorer.scores()


def save_predictions(predictions: Predictions, path: Path) -> None:
    arrays = {f"head_{i}": each.astype(np.float32) for i, each in enumerate(predictions)}
    archive.save_arrays(arrays, path)


def load_predictions(path: Path, dtype: DTypeLike = np.float64) -> Predictions:
    with archive.reading(path):
        saved = archive.load_arrays(path)
        return [saved[f"head_{i}"].astype(dtype) for i in range(max(len(saved), 1))]


def probe_rows(schema: Schema, n_rows: int) -> NDArray[np.intp]:
    """Return which of the sample's rows the probe has."""
    row_values = sum(schema.arrays[name].size for name in schema.served_arrays)
    n_picks = min(max(_MAX_PROBE_VALUES // row_values, 2), _MAX_PROBE_ROWS)
    return np.linspace(0, n_rows - 1, n_picks, dtype=np.intp)


def choose_rows(schema: Schema, rows: Rows) -> Rows:
    """Return a few rows for the probe. A table's last row gets only missing and unseen values."""
    picks = probe_rows(schema, n_rows_in(rows))
    chosen = {name: rows[name][picks] for name in schema.served_arrays}
    for name, values in chosen.items():
        if schema.arrays[name].categories:
            values[-1] = 0
        elif schema.arrays[name].columns and values.dtype.kind == "f":
            values[-1] = np.nan
    return chosen


def save_rows(rows: Rows, path: Path) -> None:
    archive.save(list(rows.items()), path)


def load_rows(path: Path) -> Rows:
    with archive.reading(path):
        return dict(archive.load(list[tuple[str, np.ndarray]], path))
