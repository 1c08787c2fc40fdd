"""Describes the arrays of a data set, and the heads that a model predicts from them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hparam.base.errors import HparamError, suggestion
from hparam.base.records import Count, Record, Shape
from hparam.schema.kinds import KINDS, Floats, HeadKind, Kind

MAX_IDS = 2**24
MAX_CALL_VALUES = 2**18
"""The inputs of one call to a model, which may compute hundreds of numbers from each."""
DURATION = "duration"
DATE_PARTS = ("day", "hour", "weekday", "yearday")

Reading = Literal["number", "boolean", "date"]
"""What a column of a table holds, if it is stored as numbers."""
DateNumbers = Literal["serial", "yyyymmdd", "yyyymmddhhmmss", "s", "ms", "us", "ns"]
"""How a number encodes a date: as spreadsheet days, as the date's digits, or as time since 1970."""
RawDtype = Literal[
    "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]
Transform = Literal["log", "asinh"]
ClassWeights = Literal["balanced"]
Rows = Mapping[str, NDArray[Any]]
"""Some rows of each array, by the array's name."""
COUNTS = " counts"
"""The extra array in a block that was padded to split evenly: 0 for a padding row, else 1."""
FOLD = " fold"
"""The extra array of rows that are pooled for folds: the fold whose model does not learn a row."""
UNIT = " unit"
"""The extra array of a block whose rows are not all independent: a number for each row's unit."""
ROW = " row"
"""The extra array of rows that are scored: a number for each, the same whichever model reads it."""
SERIES_NAME = " series name"
"""The extra array of windows that are cut from a file with groups: each one's series, as text."""
DAY = 86_400
HOUR = 3_600
YEAR_DAYS = 365.2425
_FIRST_WEEKDAY = 3.0  # 1970 began on a Thursday.

_TRANSFORMS: dict[Transform, Callable[[Floats], Floats]] = {
    "log": lambda values: np.log(np.maximum(values, np.finfo(np.float32).tiny)),
    "asinh": np.arcsinh,
}
_INVERSES: dict[Transform, Callable[[Floats], Floats]] = {"log": np.exp, "asinh": np.sinh}


def n_rows_in(rows: Mapping[str, Any]) -> int:
    return len(next(iter(rows.values())))


def in_pieces(blocks: Iterable[Rows], max_rows: int) -> Iterator[Rows]:
    """Cut blocks into pieces of at most `max_rows` rows."""
    for rows in blocks:
        for start in range(0, n_rows_in(rows), max_rows):
            yield {name: values[start : start + max_rows] for name, values in rows.items()}


class Sparse(Record):
    """Marks an array as lists of feature ids."""

    values: str
    """The array with each id's value. An entry of value 0 is padding."""
    n_ids: int = Field(ge=1, le=MAX_IDS)


class Array(Record):
    """One array of a data set: an input, a target, a mask or the rows' weights."""

    file_name: str
    dtype: str
    shape: Shape
    """The shape of one row."""
    missing: bool = False
    """Whether NaN may stand for a missing value."""
    columns: list[str] | None = None
    """Set when the array is part of a table."""
    categories: list[list[str]] | None = None
    """Per column, the names of codes 1, 2, ... Code 0 is an unknown category."""
    readings: dict[str, Reading] = Field(default_factory=dict)
    """The table's columns that are not plain numbers. A date is stored as `NAME.day` and so on."""
    sparse: Sparse | None = None
    is_precise: bool = False
    """Whether float32 would round away its variation."""

    @property
    def float_type(self) -> Literal["float32", "float64"]:
        """The type in which a model takes or gives its numbers."""
        return "float64" if self.is_precise else "float32"

    @property
    def is_dense(self) -> bool:
        """Whether it holds plain numbers, rather than codes or ids."""
        return not (self.categories or self.sparse)

    @property
    def source_columns(self) -> dict[str, int]:
        """Map each column of the table to the first stored column that comes from it."""
        dated = [name for name, reading in self.readings.items() if reading == "date"]
        sources = {f"{name}.{part}": name for name in dated for part in DATE_PARTS}
        firsts: dict[str, int] = {}
        for index, stored in enumerate(self.columns or []):
            firsts.setdefault(sources.get(stored, stored), index)
        return firsts

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Mask(Record):
    """An array, or a slice of one, that is nonzero wherever a head counts."""

    array: str
    index: str
    """A numpy index that keeps the row axis, such as `:, :, 0`."""
    on_classes: bool = False
    """Whether it says which classes are legal, rather than which elements count."""

    def select(self, rows: Mapping[str, Any]) -> Any:
        """Return the mask's values from numpy arrays or tensors."""
        return rows[self.array][tuple(_index_part(part) for part in self.index.split(","))]

    def __str__(self) -> str:
        return self.array if self.index == ":" else f"{self.array}[{self.index}]"


def _index_part(text: str) -> Any:
    text = text.replace(" ", "")
    if text == "...":
        return ...
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"(-?\d+)?(:(-?\d+)?){1,2}", text):
        return slice(*(int(end) if end else None for end in text.split(":")))
    raise IndexError(f"{text!r} is neither a number, a slice nor '...'")


class Head(Record):
    """One thing to predict. An element is one number, label or distribution of a row's target."""

    kind: HeadKind
    array: str
    shape: Shape
    """The shape of a row's elements: the target's, without the class axis of a distribution."""
    classes: list[str] | None = None
    mask: Mask | None = None
    transform: Transform | None = None
    class_weights: ClassWeights | None = None
    weight: float = 1.0
    scale: float = 1.0
    past: str | None = None
    """For a forecast, the input that holds the target's earlier steps."""
    n_outputs: int = 1
    """Above 1, the last axis lists different quantities."""

    @property
    def n_elements(self) -> int:
        return math.prod(self.shape)

    @property
    def rules(self) -> Kind:
        """The object that knows this kind's targets, loss and decoding."""
        return KINDS[self.kind]

    @property
    def n_classes(self) -> int:
        return len(self.classes or ())

    @property
    def has_threshold(self) -> bool:
        """Whether a threshold on the second class's probability decides between two classes."""
        return self.rules.has_labels and self.n_classes == 2

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.shape, self.n_classes) if self.rules.has_class_axis else self.shape

    def transformed(self, values: Floats) -> Floats:
        return _TRANSFORMS[self.transform](values) if self.transform else values

    def untransformed(self, values: Floats) -> Floats:
        return _INVERSES[self.transform](values) if self.transform else values


class ColumnFormat(Record):
    """How one column of a table is written."""

    unit: str | None = None
    """The currency or percent sign on its numbers, or `duration` if it is read as seconds."""
    date_numbers: DateNumbers | None = None
    has_zone: bool | None = None
    """None unless it holds dates as text or as timestamps."""
    is_text: bool = False
    """Whether its source declares it as text, so that labels such as "1" are not numbers."""


class Dialect(Record):
    """How the training files were written. Used wherever a later file is ambiguous."""

    encoding: str | None = None
    """None for Unicode."""
    separator: str | None = None
    sheet: str | None = None
    names: list[str] = Field(default_factory=list)
    targets: list[str] = Field(default_factory=list)
    """`names` and `targets` are set only for files without a header."""
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    columns: dict[str, ColumnFormat] = Field(default_factory=dict)
    shapes: dict[str, Shape] = Field(default_factory=dict)
    dtypes: dict[str, RawDtype] = Field(default_factory=dict)
    """`shapes` and `dtypes` describe each feature of a TFRecord file."""
    labelled: list[str] = Field(default_factory=list)
    """The target arrays that have their own labels, instead of class numbers from 0."""


class Pace(Record):
    """When the steps of a series come. Times are seconds since 1970, or the user's own numbers."""

    step: float = Field(gt=0)
    """The usual time from one step to the next."""
    is_even: bool = True
    """False for events, which come at no regular times."""
    cycle: float | None = None
    pauses: list[list[float]] = Field(default_factory=list)
    """The start and the end of each part of a `cycle` that has no steps, such as a weekend."""
    max_filled: int = 0
    """The longest gap that is filled with steps of missing values. No window spans a longer one."""


class Unit(Record):
    """Which rows depend on each other. Splits, folds and standard errors keep a unit whole."""

    kind: Literal["row", "copies", "group", "block", "time"]
    """A row alone, the rows with equal inputs, a group, a block of neighbours, or a stretch of
    time."""
    columns: list[str] = Field(default_factory=list)
    """The columns or arrays that name a group, or the one that holds the time."""
    n_rows: Count = 1
    """About how many rows a block or a stretch has."""
    duration: float = Field(default=1.0, gt=0)
    """Of a stretch, in seconds if the times are dates."""
    ids: list[str] = Field(default_factory=list)
    """The input columns by which a model can recall an id's targets, such as a patient's."""


class Windows(Record):
    """How a series of time steps is cut into rows."""

    window: Count
    horizon: int = Field(default=0, ge=0)
    stride: Count = 1
    group: str | list[str] | None = None
    time: str | None = None
    """`group` and `time` are the columns or arrays that put a source's steps in order."""
    known: list[str] = Field(default_factory=list)
    """The input arrays whose future is known. A row holds them over its horizon too."""
    pace: Pace | None = None
    ends: dict[str, float] = Field(default_factory=dict)
    """The last time in each split as it was prepared, if the splits follow each other in time."""

    @property
    def span(self) -> int:
        """How many steps a row takes up, with its target."""
        return self.window + self.horizon

    def steps_of(self, array: str) -> int:
        """Return how many steps of an input a row holds."""
        return self.span if array in self.known else self.window

    @property
    def groups(self) -> list[str]:
        if isinstance(self.group, str):
            return [self.group]
        return self.group or []

    @property
    def keys(self) -> list[str]:
        """The columns or arrays that say which series a step is in, and when."""
        return [name for name in (*self.groups, self.time) if name]


class Schema(Record):
    """What a row holds. A data set's fingerprint hashes the fields that are not at a default."""

    arrays: dict[str, Array]
    inputs: list[str]
    heads: dict[str, Head]
    row_weights: str | None = None
    missing_words: list[str] | None = None
    """The words for a missing value in the table, if they are not the default ones."""
    dialect: Dialect = Dialect()
    windows: Windows | None = None
    """Set if the first axis of each input's row, and with a horizon of each target's, is time."""
    unit: Unit | None = None
    """Which rows depend on each other, if `prepare` has found that or the manifest says it."""
    is_scaled_globally: bool = False
    """Whether a forecast's values and errors are scaled over all the series, and not by window."""

    @property
    def horizon(self) -> int:
        return self.windows.horizon if self.windows else 0

    @property
    def known(self) -> list[str]:
        return self.windows.known if self.windows else []

    @property
    def calendars(self) -> list[str]:
        """The known inputs that are one date each. A model reads only their cycles."""
        arrays = {name: self.arrays[name] for name in self.known}
        return [
            name
            for name, array in arrays.items()
            if [array.readings.get(column) for column in array.source_columns] == ["date"]
        ]

    @property
    def n_outputs(self) -> int:
        """How many numbers a model predicts for a row."""
        return sum(math.prod(head.output_shape) for head in self.heads.values())

    @property
    def is_relative(self) -> bool:
        """Whether it is a forecast that scales each window by that window's own size."""
        return self.horizon > 0 and not self.is_scaled_globally

    @property
    def forecasts(self) -> dict[str, str]:
        """Map each head that continues a series of numbers to the input that holds its past."""
        return {
            name: head.past
            for name, head in self.heads.items()
            if head.past and head.rules.has_units and (self.is_relative or not head.transform)
        }

    @property
    def encoded_head(self) -> str | None:
        """The head that a target encoding counts: the first with one unmasked number a row."""
        for name, head in self.heads.items():
            if math.prod(head.output_shape) == 1 and not head.mask:
                return name
        return None

    @property
    def is_table(self) -> bool:
        return self.arrays[self.inputs[0]].columns is not None

    @property
    def sparse_pairs(self) -> dict[str, str]:
        """Map each input of ids to its array of values."""
        marks = {name: self.arrays[name].sparse for name in self.inputs}
        return {name: sparse.values for name, sparse in marks.items() if sparse}

    @property
    def served_arrays(self) -> list[str]:
        """The arrays that prediction needs: the inputs, and the masks of legal classes."""
        masks = [head.mask for head in self.heads.values() if head.mask and head.mask.on_classes]
        values = self.sparse_pairs.values()
        return list(dict.fromkeys([*self.inputs, *values, *(mask.array for mask in masks)]))

    @property
    def used_arrays(self) -> list[str]:
        """The arrays that training and scoring need."""
        targets = [head.array for head in self.heads.values()]
        masks = [head.mask.array for head in self.heads.values() if head.mask]
        weights = [self.row_weights] if self.row_weights else []
        values = self.sparse_pairs.values()
        return list(dict.fromkeys([*self.inputs, *values, *targets, *masks, *weights]))

    def as_taught(self) -> Self:
        """Describe rows whose targets are a teacher's outputs: probabilities in place of labels."""
        arrays, heads = dict(self.arrays), {}
        for name, head in self.heads.items():
            taught, target = f" taught {name}", self.arrays[head.array]
            arrays[taught] = Array(file_name="", dtype=target.float_type, shape=head.output_shape)
            kind = "distribution" if head.rules.has_class_axis else head.kind
            changes = {"array": taught, "kind": kind, "class_weights": None}
            heads[name] = head.model_copy(update=changes)
        return self.model_copy(update={"arrays": arrays, "heads": heads})

    def reweighted(self, head_weights: Mapping[str, float]) -> Self:
        """Apply new weights, and drop the heads whose weight is 0."""
        if unknown := sorted(head_weights.keys() - self.heads.keys()):
            raise HparamError(
                f"head_weights names {unknown[0]!r}, which is not a head of the data. "
                + suggestion(unknown[0], self.heads)
            )

        heads = {}
        for name, head in self.heads.items():
            if (weight := head_weights.get(name, head.weight)) > 0:
                heads[name] = head.model_copy(update={"weight": weight})
        if not heads:
            raise HparamError("Every head has weight 0. Give at least one a weight above 0.")
        return self.model_copy(update={"heads": heads})


def date_parts(seconds: Any) -> list[Any]:
    """Split float64 seconds since 1970 (array or tensor) into `DATE_PARTS`, which fit float32."""
    return day_parts(seconds // float(DAY), seconds % float(DAY))


def day_parts(day: Any, seconds: Any) -> list[Any]:
    """Return `DATE_PARTS`, from the whole days since 1970 and the seconds since midnight."""
    return [day, seconds / float(HOUR), (day + _FIRST_WEEKDAY) % 7.0, day % YEAR_DAYS]


def date_seconds(day: Any, hour: Any) -> Any:
    """Return the seconds since 1970, from the float64 day and hour of `date_parts`."""
    return day * DAY + hour * HOUR
