"""Opens one `.npy` or raw file as a read-only memory map, after checking its header and size."""

import io
import math
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from hparam.base.errors import HparamError
from hparam.base.records import Shape
from hparam.data.manifest import is_numeric

_HEADER_BYTES = 2**14  # More than numpy allows a header.
_ADVISED_BYTES = 2**17  # Linux may ignore the rest of a longer request.


def has_npy_header(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    except OSError as error:
        raise HparamError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def open_array(
    path: Path,
    dtype: str | None = None,
    row_shape: Shape | None = None,
    committed_rows: int | None = None,
) -> NDArray[Any]:
    """Map a file as (rows, *row_shape). Its first bytes, not its name, tell `.npy` from raw.

    A header must agree with `dtype` and `row_shape` where those are given. Bytes of a raw file
    past `committed_rows` are ignored.
    """
    if has_npy_header(path):
        return _checked(open_npy(path), path, dtype, row_shape)

    if path.suffix in (".npy", ".npz"):
        raise HparamError(
            f"{path} does not start with a .npy header. Write it again with numpy.save, "
            "or rename it if it holds raw values."
        )
    if dtype is None or row_shape is None:
        raise HparamError(
            f"{path} has no .npy header, so its dtype and row shape are unknown. State both in "
            'the manifest, like dtype = "float32" and shape = [8], or shape = [] for one value.'
        )
    return open_raw(path, dtype, row_shape, committed_rows)


def fetch_rows(array: NDArray[Any], runs: list[tuple[int, int]]) -> None:
    """Ask the system to read runs of rows into its cache. Each run is (first row, last row)."""
    mapped = array.base
    can_advise = array.flags.c_contiguous and hasattr(os, "posix_fadvise")
    if not (isinstance(mapped, np.memmap) and can_advise):
        return

    row_bytes = array[:1].nbytes
    with suppress(OSError), Path(str(mapped.filename)).open("rb") as file:  # It is only a hint.
        for first, last in runs:
            start, stop = (mapped.offset + row * row_bytes for row in (first, last + 1))
            for piece in range(start, stop, _ADVISED_BYTES):
                length = min(stop - piece, _ADVISED_BYTES)
                os.posix_fadvise(file.fileno(), piece, length, os.POSIX_FADV_WILLNEED)


def read_header(file: IO[bytes], n_bytes: int, place: object) -> tuple[Shape, bool, np.dtype[Any]]:
    """Check a `.npy` header against the file's size, and leave the file at its first value.

    Returns the shape, whether the values are in Fortran order, and the dtype.
    """
    start = io.BytesIO(file.read(_HEADER_BYTES))
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first_version = npy.read_magic(start) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(start)
        np.broadcast_to(0, shape)  # Raises unless an array can have that shape.
    except Exception:  # The header is Python text, and parsing it can fail in many ways.
        raise HparamError(f"{place} has a damaged .npy header. Copy it again.") from None

    is_text_or_time = dtype.kind in "SUMm" and dtype.itemsize > 0
    if not (is_numeric(dtype) or is_text_or_time) or not shape or 0 in shape[1:]:
        raise _unusable(place, dtype, shape)
    _require_size(place, shape, dtype, n_bytes - start.tell())
    file.seek(start.tell())
    return shape, is_fortran, dtype


def open_npy(path: Path) -> NDArray[Any]:
    """Map a `.npy` file of numbers, text or times."""
    with path.open("rb") as file:
        shape, is_fortran, dtype = read_header(file, path.stat().st_size, path)
        return _map(path, dtype, shape, file.tell(), order="F" if is_fortran else "C")


def _checked(
    array: NDArray[Any], path: Path, dtype: str | None, row_shape: Shape | None
) -> NDArray[Any]:
    if not is_numeric(array.dtype):
        raise _unusable(path, array.dtype, array.shape)
    if dtype is not None and np.dtype(dtype).name != array.dtype.name:
        raise HparamError(
            f"{path} holds {array.dtype.name} values, but {np.dtype(dtype).name} is expected. "
            "Correct the dtype in the manifest, or convert the file."
        )
    if row_shape is not None and row_shape != array.shape[1:]:
        raise HparamError(
            f"{path} has rows of shape {list(array.shape[1:])}, but {list(row_shape)} is expected. "
            "Check that it is the right file, and that the shape leaves out the number of rows."
        )
    return array


def _unusable(place: object, dtype: np.dtype[Any], shape: Shape) -> HparamError:
    return HparamError(
        f"{place} holds {dtype} values of shape {shape}, but only rows of real numbers can be "
        "used. Save it as a numeric array with one row per example, or labels with astype(str)."
    )


def open_raw(
    path: Path,
    dtype_name: str,
    row_shape: Shape,
    committed_rows: int | None = None,
    *,
    cure: str = "Check the dtype and the shape",
) -> NDArray[Any]:
    """Map a headerless file. `cure` says what to do if its size does not fit its rows."""
    n_bytes, dtype = path.stat().st_size, np.dtype(dtype_name)
    row_bytes = math.prod(row_shape) * dtype.itemsize
    if committed_rows is not None:
        n_bytes = min(n_bytes, committed_rows * row_bytes)
        _require_size(path, (committed_rows, *row_shape), dtype, n_bytes)

    if n_bytes % row_bytes:
        raise HparamError(
            f"{path} holds {n_bytes:,} bytes, which is not a whole number of {dtype.name} rows of "
            f"shape {list(row_shape)} ({row_bytes:,} bytes each). {cure}, or copy the file again "
            "if it is truncated."
        )
    return _map(path, dtype, (n_bytes // row_bytes, *row_shape), offset=0, order="C")


def _require_size(place: object, shape: Shape, dtype: np.dtype[Any], found: int) -> None:
    needed = math.prod(shape) * dtype.itemsize
    if found != needed:
        raise HparamError(
            f"{place} holds {found:,} bytes of data, but a {dtype.name} array of shape {shape} "
            f"needs {needed:,}. Copy the file again, or rebuild it from its source."
        )


def _map(path: Path, dtype: DTypeLike, shape: Shape, offset: int, order: Any) -> NDArray[Any]:
    if shape[0] == 0:
        return np.empty(shape, dtype)  # An empty file cannot be mapped.
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, order))
