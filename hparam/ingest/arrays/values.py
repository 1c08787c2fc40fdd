"""Converts an array's values to what the rest of hparam reads: numbers with NaN, or text."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing


def as_array(given: Any) -> NDArray[Any]:
    """Return anything like an array as a plain one, which is missing where it was masked."""
    if not np.ma.is_masked(given):
        return np.asarray(given)
    return np.asarray(given.astype(object).filled("")) if is_text(given) else as_numbers(given)


def as_numbers(values: NDArray[Any], missing: Iterable[float] = ()) -> NDArray[Any]:
    """Return NaN for what is masked or equals one of `missing`, and times as seconds since 1970.

    Numbers keep their dtype unless some are missing.
    """
    is_missing, values = np.ma.getmask(values), np.ma.getdata(values)
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64("1970-01-01")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    if values.dtype.kind == "b":
        missing = ()

    with np.errstate(over="ignore"):  # A marker is rounded to the array's dtype, as when saved.
        for marker in missing:
            is_missing = is_missing | (values == marker)
    if not is_missing.any():
        return values
    return np.where(is_missing, np.nan, values.astype(np.result_type(values, np.float32)))


def is_text(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "OSTU"


def as_text(values: NDArray[Any], place: str) -> NDArray[np.str_]:
    """Return text without surrounding spaces, and empty where it is missing. Bytes are UTF-8."""
    cells = np.where(pd.isna(values), "", values.astype(object)).ravel()
    try:
        texts = [str.strip(x.decode() if isinstance(x, bytes) else x) for x in cells]
    except (TypeError, UnicodeDecodeError):
        raise HparamError(
            f"{place} holds {values.dtype} values that are not all UTF-8 text. Convert them to "
            "numbers or to text, or name it in prepare.drop."
        ) from None
    return np.array(texts, np.str_).reshape(values.shape)


def class_numbers(labels: NDArray[Any], classes: Collection[str], place: str) -> NDArray[Any]:
    """Replace an array's own labels by their positions among the classes, or NaN if missing."""
    flat = labels.ravel().astype(np.float64 if labels.dtype.kind in "bf" else labels.dtype)
    known: list[Any] = list(classes)
    if not is_text(flat):
        known = [int(label) if re.fullmatch(r"-?\d+", label) else label for label in known]

    positions = pd.Index(known).get_indexer(pd.Index(flat))
    unknown = flat[(positions < 0) & are_given(flat)]
    if len(unknown):
        raise HparamError(
            f"{place} has the label {unknown[0]}, but the classes are {listing(classes)}. "
            "Correct it, or prepare all the rows again."
        )
    return np.where(positions < 0, np.nan, positions).astype(np.float32).reshape(labels.shape)


def are_given(labels: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(labels != "" if is_text(labels) else ~np.isnan(labels))
