"""Converts the rows of a data set for a model that was trained on another data set.

Two preparations of a table may order its columns, categories and classes differently.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing
from hparam.schema.schema import DURATION, Head, Rows, Schema

Reader = Callable[[Rows], NDArray[Any]]


def recoder(own: Schema, wanted: Schema, source: object) -> Callable[[Rows], Rows]:
    """Return a converter from `own` to `wanted`, or raise now. Unknown categories get code 0."""
    try:
        _require_same_windows(own, wanted)
        _require_same_units(own, wanted)
        _require_known(own, wanted)
        readers = {head.array: _target(own, name, head) for name, head in wanted.heads.items()}
        readers |= {n: _array(own, wanted, n) for n in wanted.used_arrays if n not in readers}
    except LookupError as error:
        raise HparamError(
            f"{source} does not suit the model: {error.args[0]}. Give data like its training data."
        ) from None
    return lambda rows: {name: read(rows) for name, read in readers.items()}


def _require_same_windows(own: Schema, wanted: Schema) -> None:
    found, needed = (
        f"windows of {x.window:,} steps with a horizon of {x.horizon:,}" if x else "no windows"
        for x in (own.windows, wanted.windows)
    )
    if found != needed:
        raise LookupError(f"it has {found}, but the model has {needed}")

    paces = [x.pace.step for x in (own.windows, wanted.windows) if x and x.pace and x.pace.is_even]
    if len(paces) == 2 and not 0.8 < (ratio := paces[0] / paces[1]) < 1.25:
        raise LookupError(f"its steps are {ratio:.3g} times as long as the model's")


def _require_same_units(own: Schema, wanted: Schema) -> None:
    """Refuse durations in seconds for a model of plain numbers, and the reverse."""
    own_ones, wanted_ones = (
        {name for name, column in schema.dialect.columns.items() if column.unit == DURATION}
        for schema in (own, wanted)
    )
    used = {*wanted.heads, *(c for n in wanted.inputs for c in wanted.arrays[n].columns or ())}
    if differing := sorted((own_ones ^ wanted_ones) & used):
        raise LookupError(f"{differing[0]!r} is a duration for the data or the model, not for both")


def _require_known(own: Schema, wanted: Schema) -> None:
    own_ones, wanted_ones = (
        {x for name in schema.known for x in schema.arrays[name].source_columns or [name]}
        for schema in (own, wanted)
    )
    if lacking := sorted(wanted_ones - own_ones):
        raise LookupError(
            f"{lacking[0]!r} is known ahead for the model, but not in its prepare.known"
        )


def _array(own: Schema, wanted: Schema, name: str) -> Reader:
    array = wanted.arrays[name]
    # The data may know more of the future than the model reads.
    n_steps = array.shape[0] if wanted.windows and name in wanted.inputs else None
    if array.columns is not None:
        readers = [
            _column(own, column, array.categories[i] if array.categories else None)
            for i, column in enumerate(array.columns)
        ]

        def joined(rows: Rows) -> NDArray[Any]:
            columns = [_first_steps(read(rows), n_steps) for read in readers]
            return np.stack(columns, axis=-1).astype(array.dtype)

        return joined

    if name not in own.used_arrays:
        raise LookupError(f"it has no array {name!r}")
    found = own.arrays[name].shape
    if name in own.known and n_steps:
        found = (n_steps, *found[1:])
    is_list = name in (*wanted.sparse_pairs, *wanted.sparse_pairs.values())
    if found != array.shape and not is_list:
        raise LookupError(f"{name!r} has rows of shape {list(found)}, not {list(array.shape)}")
    return lambda rows: _first_steps(rows[name], n_steps)


def _first_steps(values: NDArray[Any], n_steps: int | None) -> NDArray[Any]:
    return values if n_steps is None else np.ascontiguousarray(values[:, :n_steps])


def _column(own: Schema, column: str, categories: list[str] | None) -> Reader:
    tables = filter(None, [*own.inputs, own.row_weights])
    name = next((n for n in tables if column in (own.arrays[n].columns or ())), None)
    if name is None:
        raise LookupError(f"it has no column {column!r}")

    array = own.arrays[name]
    index = (array.columns or []).index(column)
    if bool(array.categories) != bool(categories):
        raise LookupError(f"{column!r} holds {'numbers' if categories else 'categories'} in it")
    if not (array.categories and categories):
        return lambda rows: rows[name][..., index]

    known = {category: code for code, category in enumerate(categories, 1)}
    codes = np.array([0, *(known.get(category, 0) for category in array.categories[index])])
    return lambda rows: codes[rows[name][..., index]]


def _target(own: Schema, name: str, wanted: Head) -> Reader:
    head = own.heads.get(name)
    if head is None:
        raise LookupError(f"it has no head {name!r}")

    are_labels = head.rules.has_labels and wanted.rules.has_labels
    are_numbers = not (head.rules.has_classes or wanted.rules.has_classes)
    if head.shape != wanted.shape or not (are_labels or are_numbers or head.kind == wanted.kind):
        raise LookupError(f"its head {name!r} is {head.kind} of shape {list(head.shape)}")
    if head.classes == wanted.classes:
        return lambda rows: rows[head.array]

    known = wanted.classes or []
    if not are_labels or not set(head.classes or ()) <= set(known):
        raise LookupError(f"{name!r} has the classes {listing(head.classes or ())}")
    labels = np.array([*map(known.index, head.classes or ()), np.nan], np.float32)
    last = len(labels) - 1  # Stands for a missing label, and for any out of range.
    return lambda rows: labels[np.nan_to_num(rows[head.array], nan=-1).astype(int).clip(-1, last)]
