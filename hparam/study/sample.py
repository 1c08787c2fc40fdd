"""The validation rows that a study keeps, so that its trials can be used without the data.

The sample has targets, for comparing and combining trials. The probe has inputs, to check exports.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hparam.base import archive
from hparam.data import folds
from hparam.schema.kinds import Floats
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.schema.windows import Names, series_names
from hparam.scoring.by_series import SeriesError, SeriesScorer
from hparam.scoring.difficulty import Clues
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.intervals import Residuals
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.scores import Scores

SAMPLE = "sampled validation"
"""The sample's name in a `ScoreTask`. Scoring a trial on it saves its predictions."""

Predictions = list[Floats]
"""For each head in order, a prediction for each of the sample's elements."""

_N_GROUPS, _MIN_GROUPS = 20, 4
_MAX_PROBE_ROWS = 64
_MAX_PROBE_VALUES = 2**18


@dataclass(frozen=True)
class Sample:
    """The targets of a fixed sample of validation rows. Only the scored elements are kept."""

    schema: Schema
    elements: list[Elements]
    series: Names | None = None
    """Each row's, if they are windows that name it."""

    @classmethod
    def of(cls, schema: Schema, rows: Rows) -> Self:
        elements = [select_elements(schema, head, rows) for head in schema.heads.values()]
        return cls(schema, elements, series_names(schema, rows))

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
                    units=saved.get("units"),
                )
                for i, head in enumerate(schema.heads.values())
            ]
            series = saved["names"].astype(object)[saved["series"]] if "series" in saved else None
        return cls(schema, elements, series)

    def save(self, path: Path) -> None:
        arrays = {
            f"{part}_{i}": getattr(elements, part)
            for i, elements in enumerate(self.elements)
            for part in ("positions", "targets", "weights")
        }
        if (units := self.elements[0].units) is not None:
            arrays["units"] = units
        if self.series is not None:
            names, arrays["series"] = np.unique(self.series, return_inverse=True)
            arrays["names"] = names.astype(str)
        archive.save_arrays({"n_rows": self.n_rows, **arrays}, path)

    @property
    def n_rows(self) -> int:
        return self.elements[0].n_rows

    def pick(self, outputs: Rows) -> Predictions:
        """Return the predictions for the scored elements, from each head's output for every row."""
        by_head = zip(self.schema.heads, self.elements, strict=True)
        return [elements.pick(outputs[name]) for name, elements in by_head]

    def by_head(self, predictions: Predictions) -> Iterator[tuple[str, Elements, Floats]]:
        """Yield each head's name, its elements, and the predictions for those."""
        return zip(self.schema.heads, self.elements, predictions, strict=True)

    def score(
        self, predictions: Predictions, statistics: Statistics, objective: Objective | None = None
    ) -> Scores:
        scorer = Scorer(self.schema, statistics, objective)
        for each in self.by_head(predictions):
            scorer.add_elements(*each)
        return scorer.scores()

    def errors_by_series(self, predictions: Predictions) -> dict[str, list[SeriesError]]:
        errors = {}
        for name, elements, predicted in self.by_head(predictions):
            if self.series is not None:
                scorer = SeriesScorer()
                scorer.add(self.series, elements, predicted)
                errors[name] = scorer.worst_first()
        return errors

    def values_by_group(
        self, predictions: Predictions, statistics: Statistics, objective: Objective
    ) -> Floats:
        """Return the objective on each group, which has whole units and a share of each class."""
        groups, values = self._groups(), []
        for group in np.unique(groups):
            scorer = Scorer(self.schema, statistics, objective)
            for name, elements, predicted in self.by_head(predictions):
                picks = np.flatnonzero(groups[elements.rows] == group)
                own = replace(elements.take(picks), units=None)
                scorer.add_elements(name, own, predicted[picks])
            values.append(objective.value(scorer.scores()))
        return np.array(values)

    @property
    def n_units(self) -> int:
        units = self.elements[0].units
        return self.n_rows if units is None else len(np.unique(units))

    def _groups(self) -> NDArray[np.intp]:
        """Return each row's group."""
        classes = np.zeros(self.n_rows, np.intp)
        for each in self.elements:
            if each.head.rules.has_labels and each.head.n_elements == 1:
                classes[each.rows] = 1 + each.targets
                break

        if (units := self.elements[0].units) is not None:
            return folds.stratified_unit_folds(units, classes, _N_GROUPS)
        if self.schema.unit:
            return folds.stratified_folds(classes, _N_GROUPS)
        return folds.consecutive_folds(classes, _N_GROUPS)  # For all we know, neighbours are alike.

    def residuals(self, predictions: Predictions, clues: Clues) -> dict[str, Residuals]:
        """Return what intervals need, for each head that predicts numbers."""
        return {
            name: Residuals.of(elements, predicted, clues)
            for name, elements, predicted in self.by_head(predictions)
            if not elements.head.rules.has_classes and np.isfinite(predicted).all()
        }


def error_of_mean(by_group: Floats) -> float:
    """Return the standard error of the mean of groups' figures, or NaN if too few have one."""
    defined = by_group[np.isfinite(by_group)]
    if len(defined) < _MIN_GROUPS:
        return math.nan
    # With few groups the error is itself uncertain. This is the variance of Student's t.
    return float(defined.std(ddof=3) / math.sqrt(len(defined)))


def save_predictions(predictions: Predictions, path: Path) -> None:
    """Save each head's predictions, in float32 if that holds them exactly."""
    arrays = {}
    for i, each in enumerate(predictions):
        narrow = each.astype(np.float32)
        arrays[f"head_{i}"] = narrow if np.array_equal(narrow, each) else each
    archive.save_arrays(arrays, path)


def load_predictions(path: Path, dtype: DTypeLike = np.float64) -> Predictions:
    """Return them in `dtype`, or in a wider type if they were saved in one."""
    with archive.reading(path):
        saved = archive.load_arrays(path)
        heads = [saved[f"head_{i}"] for i in range(max(len(saved), 1))]
        return [each.astype(np.promote_types(dtype, each.dtype)) for each in heads]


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
