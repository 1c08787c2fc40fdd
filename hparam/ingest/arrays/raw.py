"""Reads headerless files, which `read.shapes` and `read.dtypes` describe."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, option
from hparam.data.memmaps import open_raw
from hparam.data.raw_files import RAW_DTYPE, by_array, describing, dtype_in_name, stem_of
from hparam.settings.sources import ReadSettings

_CONTAINERS = (".npz", ".h5", ".hdf5", ".tfrecord", ".tfrecords", ".gz", ".bz2", ".zst", ".zip")
_SNIFFED_VALUES = 2**12


def has_shape(path: Path, shapes: Collection[str]) -> bool:
    """Return whether a file is named NAME, ID-NAME or NAME-NUMBER, for an array with a shape."""
    stem = stem_of(path)
    head, _, tail = stem.rpartition("-")
    is_named = stem in shapes or tail in shapes or (tail.isdecimal() and head in shapes)
    return is_named and path.suffix.lower() not in _CONTAINERS


def without_shapes(files: Sequence[Path]) -> HparamError:
    return HparamError(
        f"No header tells the shape of the rows of {listing(files, 4)}. Add {describing(files)}."
    )


def read(path: Path, name: str, settings: ReadSettings) -> NDArray[Any]:
    """Map an array's file. Refuse it if it seems not to hold the dtype that is taken by default."""
    if name not in settings.shapes:
        raise without_shapes([path])
    suggested = dtype_in_name(path)
    if name not in settings.dtypes and suggested not in (None, RAW_DTYPE):
        raise HparamError(
            f"{path} is named as if it held {suggested} values, but the default is {RAW_DTYPE}. "
            f"Say which it is, like {by_array('dtype', {name: str(suggested)})}."
        )

    cure = f"Correct its {option('shape')} or {option('dtype')}"
    array = open_raw(path, settings.dtypes.get(name, RAW_DTYPE), settings.shapes[name], cure=cure)
    if name not in settings.dtypes and _are_integers(array.ravel()[:_SNIFFED_VALUES]):
        raise HparamError(
            f"{path} seems to hold integers, since as {RAW_DTYPE} its values are below 1e-37. "
            f"Say what it holds, like {by_array('dtype', {name: 'int32'})}."
        )
    return array


def require_same_length(arrays: Mapping[Path, NDArray[Any]]) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        counts = listing(
            f"{file} has {len(x):,} of {x.dtype} {list(x.shape[1:])}" for file, x in arrays.items()
        )
        raise HparamError(
            f"The files must match row for row, but {counts}. Correct a {option('shape')} or a "
            f"{option('dtype')}, or write the files again if one was cut short."
        )


def _are_integers(values: NDArray[Any]) -> bool:
    """Return whether floats are what small integers' bits would be: subnormal, or else NaN or 0."""
    bits = values.view(np.int32).astype(np.int64)
    return bool(bits.any() and (np.abs(bits) < 2**23).all())
