"""Maps a table's columns to stored arrays, and encodes their cells."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import listing
from hparam.data.manifest import Manifest
from hparam.ingest.tables.cells import LONG_NUMBER, Cells
from hparam.ingest.tables.table import Chunk
from hparam.schema.schema import DATE_PARTS, Schema, date_parts
from hparam.settings.sources import ColumnKind


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: ColumnKind
    labels: list[str] = field(default_factory=list)
    """The categories or the classes, if it has any."""
    is_precise: bool = False
    """Whether its numbers are stored as float64, because float32 would lose their variation."""
    is_known: bool = False
    """Whether a forecast reads it over the horizon too."""

    @property
    def float_type(self) -> str:
        return "float64" if self.is_precise else "float32"

    def encode(self, cells: Cells) -> list[NDArray[Any]]:
        """Return the stored columns: category codes, or numbers with NaN where missing."""
        match self.kind:
            case "category":
                return [cells.positions_in(self.labels) + 1]
            case "binary" | "classes":
                return [self._class_numbers(cells)]
            case "date":
                return date_parts(cells.read("date"))
            case "boolean":
                return [cells.read("boolean")]

        numbers = cells.read("number")
        if self.kind == "probability":
            cells.refuse((numbers < 0) | (numbers > 1), "A probability must be from 0 to 1.")
        return [numbers]

    def _class_numbers(self, cells: Cells) -> NDArray[np.float64]:
        codes = cells.positions_in(self.labels)
        if (codes >= 0).all():
            return codes.astype(np.float64)

        with suppress(ValueError):  # Labels that are numbers also match by value.
            for code, label in enumerate(map(float, self.labels)):
                if abs(label) < LONG_NUMBER:
                    codes[(codes < 0) & (cells.parsed == label)] = code

        cure = f"The classes to train on are {listing(self.labels)}. Change it to one of them."
        cells.refuse((codes < 0) & ~cells.is_missing, cure)
        return np.where(codes < 0, np.nan, codes)


@dataclass(frozen=True, slots=True)
class TableLayout:
    inputs: dict[str, list[Column]]
    targets: dict[str, Column]
    weights: dict[str, str]
    """All are keyed by the name of the stored array. `weights` names at most one column."""

    @classmethod
    def of_columns(
        cls,
        features: list[Column],
        targets: list[Column],
        *,
        row_weights: str | None,
        has_past: bool,
    ) -> Self:
        """With `has_past`, targets are inputs too. Only labels are then stored twice."""
        heads = {f"target_{i}": column for i, column in enumerate(targets)}
        inputs = _by_type([column for column in features if not column.is_known])
        known = [column for column in features if column.is_known]
        dates = [column for column in known if column.kind == "date"]
        others = _by_type([column for column in known if column.kind != "date"])
        inputs |= {f"known_{array}": columns for array, columns in others.items()}
        inputs |= {f"calendar_{i}": [column] for i, column in enumerate(dates)}
        if has_past:
            for array, column in heads.items():
                if column.labels:
                    inputs["categories"].append(Column(column.name, "category", column.labels))
                else:
                    inputs[array] = [Column(column.name, "number", is_precise=column.is_precise)]
        used = {array: columns for array, columns in inputs.items() if columns}
        return cls(used, heads, {"row_weights": row_weights} if row_weights else {})

    @classmethod
    def of_schema(cls, schema: Schema) -> Self:
        """Recover the layout of a table that was prepared earlier."""
        wide = {name for name, x in schema.arrays.items() if np.dtype(x.dtype).itemsize == 8}
        inputs = {}
        for name in schema.inputs:
            array = schema.arrays[name]
            inputs[name] = [
                Column(column, "category", array.categories[index])
                if array.categories
                else Column(column, array.readings.get(column, "number"), is_precise=name in wide)
                for column, index in array.source_columns.items()
            ]
        heads = {
            x.array: Column(name, x.kind, x.classes or [], is_precise=x.array in wide)
            for name, x in schema.heads.items()
        }
        weights = {}
        if schema.row_weights and (columns := schema.arrays[schema.row_weights].columns):
            weights[schema.row_weights] = columns[0]
        return cls(inputs, heads, weights)

    @property
    def columns(self) -> list[Column]:
        inputs = [x for columns in self.inputs.values() for x in columns]
        weights = [Column(name, "number") for name in self.weights.values()]
        return [*inputs, *self.targets.values(), *weights]

    @property
    def known(self) -> list[str]:
        return [array for array, columns in self.inputs.items() if columns[0].is_known]

    def encode(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        arrays = {}
        for array, columns in self.inputs.items():
            parts = [part for column in columns for part in column.encode(chunk[column.name])]
            arrays[array] = np.array(parts, _dtype(columns)).T
        for array, column in self.targets.items():
            arrays[array] = column.encode(chunk[column.name])[0].astype(column.float_type)
        for array, name in self.weights.items():
            weights = chunk[name].read("number")
            chunk[name].refuse(~(weights >= 0), "Each row needs a weight of 0 or more.")
            arrays[array] = weights.astype(np.float32)[:, None]
        return arrays

    def manifest(self) -> Manifest:
        arrays: dict[str, dict[str, Any]] = {}
        for name, columns in self.inputs.items():
            stored: list[str] = []
            for c in columns:
                stored += [f"{c.name}.{x}" for x in DATE_PARTS] if c.kind == "date" else [c.name]
            arrays[name] = {
                "dtype": _dtype(columns).name,
                "shape": [len(stored)],
                "columns": stored,
                "readings": {c.name: c.kind for c in columns if c.kind in ("boolean", "date")},
                "categories": [c.labels for c in columns if c.kind == "category"] or None,
            }
        for name, column in self.targets.items():
            arrays[name] = arrays.get(name, {}) | {"dtype": column.float_type, "shape": []}
        for name, weights in self.weights.items():
            arrays[name] = {"dtype": "float32", "shape": [1], "columns": [weights]}

        heads = {
            column.name: {"kind": column.kind, "array": array}
            | ({"classes": column.labels} if column.labels else {})
            for array, column in self.targets.items()
        }
        values = {"inputs": [*self.inputs], "arrays": arrays, "heads": heads}
        return Manifest.model_validate(values | {"row_weights": next(iter(self.weights), None)})


def _by_type(columns: list[Column]) -> dict[str, list[Column]]:
    numbers = [column for column in columns if column.kind != "category"]
    return {
        "numbers": [column for column in numbers if not column.is_precise],
        "precise_numbers": [column for column in numbers if column.is_precise],
        "categories": [column for column in columns if column.kind == "category"],
    }


def _dtype(columns: list[Column]) -> np.dtype[Any]:
    if columns[0].kind != "category":
        return np.dtype(columns[0].float_type)
    return np.min_scalar_type(max(len(column.labels) for column in columns))
