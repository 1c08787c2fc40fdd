"""Converts between the schema of a series, whose rows are steps, and the schema of its windows."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.schema.schema import SERIES_NAME, Array, Rows, Schema, Windows

Names = NDArray[np.object_]

AHEAD = "_ahead"
"""Ends the names of a forecast's target array and of its output tensor."""
_MAX_STEP_PAIRS = 2**23
_UNKNOWN_SERIES = "(unknown)"


def of_windows(steps: Schema, windows: Windows, source: object) -> Schema:
    """Return the schema in which a row is a window, with the target that belongs to it.

    With a horizon, a target gets a second array for the steps ahead, as its past may be an input.
    """
    _require_supported(steps, windows, source)
    arrays, heads = dict(steps.arrays), dict(steps.heads)
    if windows.horizon:
        for name, head in steps.heads.items():
            target = steps.arrays[head.array]
            shape = (windows.horizon, *target.shape)
            arrays[head.array + AHEAD] = target.model_copy(update={"shape": shape, "columns": None})
            changes = {
                "array": head.array + AHEAD,
                "shape": (windows.horizon, *head.shape),
                "past": head.array if head.array in steps.inputs else None,
            }
            heads[name] = head.model_copy(update=changes)

    for name in steps.inputs:
        array = steps.arrays[name]
        step_shape = (len(array.columns),) if array.columns else array.shape
        arrays[name] = array.model_copy(update={"shape": (windows.steps_of(name), *step_shape)})
    schema = steps.model_copy(update={"arrays": arrays, "heads": heads, "windows": windows})
    return schema.model_copy(update={"arrays": {n: arrays[n] for n in schema.used_arrays}})


def of_steps(schema: Schema) -> Schema:
    """Undo `of_windows`. A schema without windows stays as it is."""
    if schema.windows is None:
        return schema

    arrays = schema.arrays | {name: _one_step(schema.arrays[name]) for name in schema.inputs}
    heads = dict(schema.heads)
    if schema.horizon:
        for name, head in schema.heads.items():
            stored, target = stored_name(schema, head.array), _one_step(arrays.pop(head.array))
            columns = arrays[stored].columns if head.past else None
            arrays[stored] = target.model_copy(update={"columns": columns})
            changes = {"array": stored, "shape": head.shape[1:], "past": None, "n_outputs": 1}
            heads[name] = head.model_copy(update=changes)
    return schema.model_copy(update={"arrays": arrays, "heads": heads, "windows": None})


def stored_name(schema: Schema, name: str) -> str:
    """Return the array of steps that an array of windows is a view of."""
    is_ahead = schema.horizon and any(head.array == name for head in schema.heads.values())
    return name.removesuffix(AHEAD) if is_ahead else name


def series_names(schema: Schema, rows: Rows) -> Names | None:
    """Return each window's series, if the rows name it or the model reads its group."""
    if SERIES_NAME in rows or schema.windows is None:
        return rows.get(SERIES_NAME)
    by_column = {}
    for name in schema.inputs:
        array = schema.arrays[name]
        for place, categories in enumerate(array.categories or ()):
            if (column := (array.columns or [])[place]) in schema.windows.groups:
                codes = rows[name][:, :, place].max(axis=1)  # A blank step has 0.
                by_column[column] = np.array([_UNKNOWN_SERIES, *categories], object)[codes]
    names = [by_column[column] for column in schema.windows.groups if column in by_column]
    return joined_names(names) if names else None


def joined_names(columns: Sequence[Names]) -> Names:
    """Name series by their values in each of the group's columns."""
    return reduce(lambda names, more: names + ", " + more, columns)


def _one_step(array: Array) -> Array:
    return array.model_copy(update={"shape": array.shape[1:]})


def require_affordable(windows: Windows, source: object) -> None:
    """Refuse a forecast that is too large: it has a weight from each step to each step ahead."""
    if windows.window * windows.horizon > _MAX_STEP_PAIRS:
        raise HparamError(
            f"{source}: prepare.window times prepare.horizon is {windows.window:,} x "
            f"{windows.horizon:,}, but the limit is {_MAX_STEP_PAIRS:,}. Shorten one of them, or "
            "resample the series to longer steps."
        )


def _require_supported(steps: Schema, windows: Windows, source: object) -> None:
    targets = {head.array for head in steps.heads.values()}
    if steps.sparse_pairs or any(head.mask for head in steps.heads.values()):
        raise HparamError(
            f"{source}: windows take neither sparse inputs nor masks. To leave a target out, "
            "make it NaN."
        )

    same_step_targets = set() if windows.horizon else targets
    if both := [x for x in steps.inputs if x == steps.row_weights or x in same_step_targets]:
        raise HparamError(
            f"{source}: {both[0]!r} is an input, and also the weight or the target of the same "
            "step. Remove it from the inputs, or give a target a horizon."
        )
    if wrong := [x for x in windows.known if x in targets or x not in steps.inputs]:
        raise HparamError(
            f"{source}: {wrong[0]!r} is listed as known ahead, but it is a target or no input. "
            "Remove it from that list."
        )
    if windows.known and not windows.horizon:
        raise HparamError(f"{source}: only a forecast has known inputs. Give it a horizon.")
    if taken := [name for name in targets if windows.horizon and name + AHEAD in steps.arrays]:
        raise HparamError(
            f"{source}: the name {taken[0] + AHEAD!r} is needed for the steps ahead of "
            f"{taken[0]!r}. Rename that array."
        )
