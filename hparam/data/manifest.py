"""The manifest: the description of a data set's files, written by `prepare` or by a person."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import Field, field_validator, model_validator

from hparam.base import atomic
from hparam.base.errors import HparamError, suggestion
from hparam.base.records import FORMAT, Count, Record, Shape
from hparam.schema.kinds import KINDS, HeadKind
from hparam.schema.schema import ClassWeights, Dialect, Reading, Sparse, Transform, Unit, Windows

MANIFEST = "manifest.toml"
MAIN_SPLITS = ("training", "validation")
UNITS = "{}_units.npy"
"""The units of a split's source, if its arrays are read in place."""
STEPS = "steps"
"""The folder of a prepared series, which all its splits share."""
MAX_CLASSES = 20_000
MAX_ROW_VALUES = 2**24

DrawnBy = Literal["rows", "groups", "blocks", "files", "order", "time"]


class ArrayEntry(Record):
    file: str | None = None
    """Relative to each split's folder. A split's `files` can override it."""
    dtype: str | None = None
    shape: Shape | None = None
    """The shape of one row. Raw files need it and `dtype`; a `.npy` header has both."""
    missing: bool = False
    columns: list[str] | None = None
    categories: list[list[str]] | None = None
    readings: dict[str, Reading] = Field(default_factory=dict)
    sparse: Sparse | None = None

    @field_validator("dtype")
    @classmethod
    def _require_numeric(cls, name: str) -> str:
        with suppress(TypeError, ValueError):
            if is_numeric(np.dtype(name)):
                return name
        raise ValueError(f"{name!r} is not a numeric dtype. Use one like float32, uint8 or >i2.")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def check_row_size(shape: tuple[int, ...], place: str) -> None:
    if math.prod(shape) > MAX_ROW_VALUES:
        raise HparamError(
            f"{place} has {math.prod(shape):,} values in each row, but the limit is "
            f"{MAX_ROW_VALUES:,}. Check that its first axis is the rows, or scale them down."
        )


class HeadEntry(Record):
    kind: HeadKind
    array: str | None = None
    """The target. By default, the array named like the head."""
    classes: list[str] | None = None
    mask: str | None = None
    transform: Transform | None = None
    class_weights: ClassWeights | None = None
    weight: float = Field(default=1.0, ge=0)
    scale: float = Field(default=1.0, gt=0)

    @field_validator("classes", mode="before")
    @classmethod
    def _read_classes(cls, given: Any) -> list[str]:
        if not isinstance(given, int | list):
            raise ValueError("give the number of classes, or a list of their names.")
        labels = range(given) if isinstance(given, int) else given
        if labels[MAX_CLASSES:]:
            raise ValueError(f"the limit is {MAX_CLASSES:,} classes. Merge the rare ones.")
        names = [str(name) for name in labels]
        if len(names) < 2 or len(set(names)) < len(names):
            raise ValueError("give two or more classes, with different names.")
        return names

    @model_validator(mode="after")
    def _check(self) -> Self:
        rules = KINDS[self.kind]
        if self.transform and not rules.has_units:
            raise ValueError("only a regression head takes a transform. Remove it.")
        if self.class_weights and not rules.has_labels:
            raise ValueError("only a head with labels takes class_weights. Remove them.")
        if self.classes and not rules.has_classes:
            raise ValueError(f"a {self.kind} head has no classes. Remove them, or change its kind.")
        if rules.has_labels and not (self.classes or rules.fixed_n_classes):
            raise ValueError('say what the classes are: classes = 10, or classes = ["a", "b"].')
        return self


class SplitEntry(Record):
    folder: str = "."
    files: dict[str, str] = Field(default_factory=dict)
    rows: int | None = Field(default=None, ge=0)
    """How many rows each of the split's files holds."""
    range: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    """Keeps rows start to stop - 1 of the files."""
    index: str | None = None
    """A `.npy` file with the numbers of the rows to keep."""
    runs: list[Annotated[list[int], Field(min_length=3, max_length=3)]] | None = None
    """With windows, like several ranges. Each is `[first row of its series, start, stop]`."""
    stride: Count | None = None
    """With windows, this split's own stride."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.range, self.index, self.runs))) > 1:
            raise ValueError("a split takes only one of range, index and runs. Remove the others.")
        return self


class SeriesEnd(Record):
    """Where a series has got to, so that appended steps can continue it."""

    split: str
    """The split that its new steps go to."""
    stop: int
    """Its last row + 1."""
    time: float | None = None


class Manifest(Record):
    prepared: bool = False
    """Set by `prepare`. Bytes past a split's `rows` then come from an unfinished append."""
    drawn_by: DrawnBy | None = None
    """How `prepare` drew the validation split, if it did. The first four are at random."""
    inputs: list[str] = Field(min_length=1)
    row_weights: str | None = None
    units: str | None = None
    """The array with a number for each row, which is the same in rows that depend on each other."""
    unit: Unit | None = None
    """What `prepare` found the units to be."""
    groups: str | None = None
    """A `.npy` file with the group of each training row and then of each validation row. Folds
    keep those whole, if the splits have no `units`."""
    missing_words: list[str] | None = None
    dialect: Dialect = Dialect()
    windows: Windows | None = None
    """If set, the rows of the files are time steps."""
    series: dict[str, SeriesEnd] = Field(default_factory=dict)
    """By a hash of each series' name."""
    arrays: dict[str, ArrayEntry]
    heads: dict[str, HeadEntry] = Field(min_length=1)
    splits: dict[str, SplitEntry] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _require_declared_arrays(self) -> Self:
        references = [("inputs", name) for name in self.inputs]
        if self.row_weights:
            references.append(("row_weights", self.row_weights))
        if self.units:
            references.append(("units", self.units))
        for name, array in self.arrays.items():
            if array.sparse:
                references.append((f"arrays.{name}.sparse", array.sparse.values))
        for name, head in self.heads.items():
            references.append((f"heads.{name}.array", head.array or name))
            if head.mask:
                references.append((f"heads.{name}.mask", head.mask.partition("[")[0].strip()))
        for name, split in self.splits.items():
            references += [(f"splits.{name}.files", file) for file in split.files]

        for key, name in references:
            if name not in self.arrays:
                cure = suggestion(name, self.arrays)
                raise ValueError(f"{key} refers to {name!r}, which is not under [arrays]. {cure}")
        return self

    @model_validator(mode="after")
    def _require_splits_that_suit_the_rows(self) -> Self:
        for name, split in self.splits.items():
            if self.windows and split.index:
                raise ValueError(f"splits.{name} has an index, but windows need a range or runs.")
            if not self.windows and (split.runs or split.stride):
                raise ValueError(f"splits.{name} has runs or a stride, which need [windows].")
        return self

    def without_units(self) -> Self:
        """Return the manifest of the user's own arrays, without the one that `prepare` added."""
        if self.unit is None:
            return self
        arrays = {name: entry for name, entry in self.arrays.items() if name != self.units}
        return self.model_copy(update={"arrays": arrays, "units": None})

    def save(self, path: Path) -> None:
        values = {"format": FORMAT, **self.model_dump(mode="json", exclude_defaults=True)}
        atomic.write_text(path, tomli_w.dumps(values))
