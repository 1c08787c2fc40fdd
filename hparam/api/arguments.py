"""Checks the arguments of the Python functions, and converts them.

`pydantic.validate_call` does not suit them. It takes an array of two rows for the pair `(X, y)`,
and refuses a pandas index of names, or a nested list of numbers.
"""

from collections.abc import Iterable, Mapping, Sized
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from hparam.base.errors import HparamError
from hparam.settings.overrides import Overrides

_SOURCES = (str, PathLike, pd.DataFrame, Mapping)


def require(argument: str, value: object, kinds: Any, wanted: str) -> None:
    """Refuse a value that is of none of the `kinds`."""
    if not isinstance(value, kinds):
        found = type(value).__name__
        raise HparamError(f"{argument}= is of type {found}, but it should be {wanted}.")


def path(argument: str, value: Any) -> Path:
    wanted = "a path"
    if argument == "data":
        wanted += ". Write data that is in memory with hparam.prepare first"
    require(argument, value, str | PathLike, wanted)
    return Path(value)


def optional_path(argument: str, value: object) -> Path | None:
    return None if value is None else path(argument, value)


def names(argument: str, value: Any) -> list[str]:
    """Return one or several names of columns or arrays, as text. pandas may have numbered them."""
    is_one = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    given = [value] if is_one else list(value)
    for name in given:
        require(argument, name, str | Integral, "the name of a column or an array")
    return [str(name) for name in given]


def source(argument: str, value: Any) -> Any:
    require(argument, value, _SOURCES, 'a path, a DataFrame, or arrays like {"x": x, "y": y}')
    return Path(value) if isinstance(value, str | PathLike) else value


def sources(argument: str, value: object) -> list[Any]:
    if not _listed(value):
        raise HparamError(f"{argument}= is an empty list. Give at least one source of rows.")
    return [source(argument, each) for each in _listed(value)]


def is_array(value: object) -> bool:
    """Return whether a value is one unnamed array, rather than a source or a list of sources."""
    return isinstance(value, Sized) and not all(isinstance(x, _SOURCES) for x in _listed(value))


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def labelled(data: Any, targets: list[str]) -> tuple[Any, list[str]]:
    """Return a search's data as one source, with its targets. A pair is inputs and a target."""
    if data is None:
        return None, targets
    if not isinstance(data, tuple):
        return source("data", data), targets
    if len(data) != 2 or targets:
        raise HparamError("data= is a tuple, so it must be the pair (X, y), and without target=.")

    inputs, values = data
    if _are_ordered_differently(inputs, values):
        raise HparamError(
            "In data=(X, y), X and y have the same index in different orders. Give y.loc[X.index] "
            "to pair their rows by index, or y.to_numpy() to pair them by position."
        )
    if not isinstance(inputs, pd.DataFrame):
        return {"x": np.asanyarray(inputs), "y": np.asanyarray(values)}, ["y"]

    target = str(values.name) if isinstance(values, pd.Series) and values.name else "y"
    if target in inputs.columns or np.shape(values) != (len(inputs),):
        raise HparamError(
            f"In data=(X, y), y must have one value for each of X's {len(inputs):,} rows, and X "
            f"must have no column {target!r}. Or give one DataFrame, with target=."
        )
    by_position = values.array if isinstance(values, pd.Series) else values
    return inputs.assign(**{target: by_position}), [target]


def _are_ordered_differently(*pair: object) -> bool:
    indexes = [x.index for x in pair if isinstance(x, pd.DataFrame | pd.Series)]
    if len(indexes) < 2 or indexes[0].equals(indexes[1]):
        return False
    return len(indexes[0]) == len(indexes[1]) and set(indexes[0]) == set(indexes[1])


def as_table(value: Any) -> Any:
    """Return a DataFrame for a dict of columns, for one row by name, or for a list of such rows."""
    if isinstance(value, Mapping) and any(map(is_list_like, value.values())):
        try:
            return pd.DataFrame(dict(value))
        except (TypeError, ValueError) as error:
            raise HparamError(
                f"source= is not a table: {error}. Give each column one value for each row."
            ) from None

    rows = _listed(value)
    if not (rows and all(isinstance(row, Mapping) for row in rows)):
        return value
    for i, row in enumerate(rows):
        if odd := row.keys() ^ rows[0].keys():
            raise HparamError(
                f"In source=, only one of rows 0 and {i} has {min(odd, key=str)!r}. Give every row "
                "the same names, with None for a missing value."
            )
    return pd.DataFrame([dict(row) for row in rows])


def overrides(config: object, settings: Any, *layers: Mapping[str, Any]) -> Overrides:
    """Combine a study file, `settings`, and the arguments that stand for settings."""
    require("settings", settings, Mapping | None, 'a dict, like {"schedule.patience": 5}')
    for key in settings or {}:
        require("A key of settings", key, str, "text")
    plain = map(_without_numpy, (settings or {}, *layers))
    return Overrides.gather(optional_path("config", config), *plain)


def _without_numpy(value: Any) -> Any:
    """Return Python's own numbers and lists. A grid search gives numpy's."""
    if isinstance(value, Mapping):
        return {key: _without_numpy(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_numpy(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
