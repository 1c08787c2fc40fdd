"""`signature.json`: the names, types and meanings of an exported model's tensors."""

import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from hparam.base.records import Record
from hparam.schema.kinds import HeadKind
from hparam.schema.schema import Array, Dialect, Reading, Schema, Windows
from hparam.schema.windows import AHEAD
from hparam.scoring.decisions import USUAL_THRESHOLD

SIGNATURE = "signature.json"
SIGNATURE_NAME = "serving_default"

Dtype = Literal["float32", "float64", "int64", "string"]
_Tensor = TypeVar("_Tensor", "InputTensor", "OutputTensor")


class RawFile(Record):
    name: str
    dtype: str


class TensorSpec(Record):
    name: str
    dtype: Dtype
    shape: list[int | None]
    """None is a free dimension: the batch, or the length of sparse lists."""

    @property
    def numpy_dtype(self) -> str:
        return "object" if self.dtype == "string" else self.dtype


class InputTensor(TensorSpec):
    array: str
    column: str | None = None
    """The column of a table that feeds it."""
    categories: list[str] | None = None
    reading: Reading = "number"
    """A boolean is 1 or 0, and a date is seconds since 1970."""
    values: str | None = None
    """For sparse ids, the array of their values."""
    trained_on: RawFile | None = None
    """The file that fed it in training, if it is not a column."""

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        """None for sparse lists, whose length is free."""
        sizes = tuple(size for size in self.shape if size is not None)
        return sizes if len(sizes) == len(self.shape) - 1 else None

    def example(self) -> NDArray[Any]:
        """Return one valid row: the first category, or ones."""
        value = self.categories[0] if self.categories else 1
        return np.full([size or 1 for size in self.shape], value, self.numpy_dtype)


class OutputTensor(TensorSpec):
    dtype: Literal["float32", "float64"] = "float32"
    head: str
    kind: HeadKind
    classes: list[str] | None = None
    """In the order of the last axis. A binary head gives the second one's probability."""
    threshold: float | None = None
    """With two classes, the second is predicted if its probability is above this. Else None."""


class Signature(Record):
    inputs: list[InputTensor]
    outputs: list[OutputTensor]
    missing_words: list[str] | None = None
    """The words for a missing value in the training table, if they are not the default ones."""
    dialect: Dialect = Dialect()
    windows: Windows | None = None
    """Set if each input is a window of time steps, on its second axis and with the oldest first."""

    @property
    def is_tabular(self) -> bool:
        return all(tensor.column is not None for tensor in self.inputs)

    @property
    def sparse_pairs(self) -> dict[str, str]:
        return {tensor.array: tensor.values for tensor in self.inputs if tensor.values}

    @classmethod
    def of(cls, schema: Schema, thresholds: Mapping[str, float] | None = None) -> Self:
        usual = {name: USUAL_THRESHOLD for name, x in schema.heads.items() if x.has_threshold}
        thresholds = usual | dict(thresholds or {})
        inputs = [tensor for name in schema.served_arrays for tensor in _inputs(schema, name)]
        outputs = [
            OutputTensor(
                name=name + (AHEAD if schema.horizon else ""),  # ONNX's inputs need other names.
                dtype=schema.arrays[head.array].float_type,
                shape=[None, *head.output_shape],
                head=name,
                kind=head.kind,
                classes=head.classes,
                threshold=thresholds.get(name),
            )
            for name, head in schema.heads.items()
        ]
        return cls(
            inputs=_renamed(inputs),
            outputs=_renamed(outputs),
            missing_words=schema.missing_words,
            dialect=schema.dialect,
            windows=schema.windows,
        )


def values_per_row(tensors: Iterable[TensorSpec]) -> int:
    """Return how many values one row has in all these tensors. A sparse list counts as one."""
    return sum(math.prod(filter(None, tensor.shape)) for tensor in tensors)


def _inputs(schema: Schema, name: str) -> list[InputTensor]:
    array = schema.arrays[name]
    if array.columns is None:
        is_list = array.sparse or name in schema.sparse_pairs.values()
        file = RawFile(name=array.file_name, dtype=array.dtype)
        whole = InputTensor(
            name=name,
            dtype="int64" if array.sparse else array.float_type,
            shape=[None, None] if is_list else [None, *array.shape],
            array=name,
            values=schema.sparse_pairs.get(name),
            trained_on=None if is_list or schema.windows else file,
        )
        return [whole]

    return [
        InputTensor(
            name=column,
            dtype=_column_dtype(array, column),
            shape=[None, *array.shape[:-1]],
            array=name,
            column=column,
            categories=array.categories[i] if array.categories else None,
            reading=array.readings.get(column, "number"),
        )
        for column, i in array.source_columns.items()
    ]


def _column_dtype(array: Array, column: str) -> Dtype:
    if array.categories:
        return "string"
    return "float64" if array.readings.get(column) == "date" else array.float_type


def _renamed(tensors: list[_Tensor]) -> list[_Tensor]:
    """Give tensors names that TensorFlow accepts: ASCII identifiers, unique in lower case."""
    taken: set[str] = set()
    renamed = []
    for tensor in tensors:
        stem = _identifier(tensor.name)
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in candidates if name.lower() not in taken)
        taken.add(name.lower())
        renamed.append(tensor.model_copy(update={"name": name}))
    return renamed


def _identifier(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    if not plain.isidentifier():
        plain = re.sub(r"\W+", "_", plain).strip("_")
    if not plain[:1].isalpha():
        plain = f"x{plain}"
    return f"{plain}_" if keyword.iskeyword(plain) or plain == "self" else plain
