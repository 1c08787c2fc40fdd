"""Reads files of several named arrays, `.npz` and HDF5, one block at a time."""

import logging
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hparam.base import atomic
from hparam.base.errors import HparamError, listing
from hparam.data.memmaps import read_header
from hparam.ingest.arrays.part import Part, in_blocks
from hparam.ingest.arrays.values import as_numbers, is_text
from hparam.ingest.tables.text import explaining_errors
from hparam.schema.schema import Rows, n_rows_in

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Stream:
    """An array whose rows are read in order, by slicing."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice], NDArray[Any]]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self.read(rows)


def open_npz(path: Path) -> Part:
    def read(names: list[str]) -> Iterator[Rows]:
        with explaining_errors(path), zipfile.ZipFile(path) as archive, ExitStack() as stack:
            arrays = {}
            for name in dict.fromkeys(names):
                member = archive.getinfo(f"{name}.npy")
                file = stack.enter_context(archive.open(member))
                arrays[name] = _npz_array(file, member.file_size, f"{path}: {name!r}")
            yield from in_blocks(arrays, str(path))

    with explaining_errors(path), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    return Part(str(path), [name.removesuffix(".npy") for name in members], read)


def _npz_array(file: IO[bytes], n_bytes: int, place: str) -> _Stream | NDArray[Any]:
    shape, is_fortran, dtype = read_header(file, n_bytes, place)

    def read(rows: slice) -> NDArray[Any]:
        block = (rows.stop - rows.start, *shape[1:])
        return np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)

    if not (is_fortran and shape[0]):
        return _Stream(shape, dtype, read)

    # Fortran order cannot be streamed by row. An unnamed temporary file is never left behind.
    with atomic.writing_to(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(file, unpacked)
        unpacked.flush()
        return np.asarray(np.memmap(unpacked, dtype, "r", shape=shape, order="F"))


def open_hdf5(path: Path) -> Part:
    def read(names: list[str]) -> Iterator[Rows]:
        with explaining_errors(path), h5py.File(path, "r") as file:
            arrays = {name: _hdf5_array(file, name, f"{path}: {name!r}") for name in names}
            for rows in _refusing_blank_end(in_blocks(arrays, str(path)), path):
                yield {name: _unpacked(values, file[name].attrs) for name, values in rows.items()}

    with explaining_errors(path), h5py.File(path, "r") as file:
        names, aliases = _hdf5_names(file)
    if aliases:
        pairs = listing((f"{alias!r} is {name!r}" for alias, name in aliases.items()), limit=4)
        log.warning(f"In {path}, {pairs}. Each array is read once, under the second name.")
    return Part(str(path), names, read)


def _hdf5_names(file: Any) -> tuple[list[str], dict[str, str]]:
    """Return one name for each array, following links, and a map from its other names to that.

    A broken link counts as an array, so that it is refused unless it is dropped.
    """
    names, aliases = [], {}
    name_of = {file["/"]: "/"}
    groups = [("", file)]
    for prefix, group in groups:
        links: dict[str, Any] = {}
        group.visititems_links(links.__setitem__)
        for own in sorted(links, key=lambda own: not isinstance(links[own], h5py.HardLink)):
            name, item = prefix + own, _followed(group, own)
            is_array = item is None or bool(getattr(item, "shape", ()))
            is_new = item is None or name_of.setdefault(item, name) == name
            if is_array and is_new:
                names.append(name)
            elif is_array:
                aliases[name] = name_of[item]
            elif is_new and isinstance(item, h5py.Group) and type(links[own]) is not h5py.HardLink:
                groups.append((f"{name}/", item))
    return names, aliases


def _followed(group: Any, name: str) -> Any:
    """Return the object that a name or link leads to, or None if the link is broken."""
    try:
        return group[name]
    except (KeyError, RuntimeError):
        return None


def _hdf5_array(file: Any, name: str, place: str) -> _Stream:
    array = _require_present(file, name, place)
    is_transposed = "MATLAB_class" in array.attrs  # MATLAB stores its axes in reverse.

    def read(rows: slice) -> NDArray[Any]:
        try:
            return np.asarray(array[..., rows].T if is_transposed else array[rows])
        except OSError:
            storage = array.id.get_create_plist()
            filters = [storage.get_filter(i)[0] for i in range(storage.get_nfilters())]
            absent = [number for number in filters if not h5py.h5z.filter_avail(number)]
            if not absent:
                raise
            raise HparamError(
                f"{place} is compressed with the HDF5 filter {listing(absent)}, which is not "
                "installed. Save it with gzip, or set HDF5_PLUGIN_PATH to the filter's folder."
            ) from None

    return _Stream(array.shape[::-1] if is_transposed else array.shape, array.dtype, read)


def _unpacked(stored: NDArray[Any], attributes: Any) -> NDArray[Any]:
    """Apply the attributes that give an array's numbers their meaning, as in netCDF files."""
    if is_text(stored):
        return stored

    def numbers(key: str, *default: float) -> list[float]:
        return [*map(float, np.ravel(attributes.get(key, default)))]

    values = as_numbers(stored, numbers("_FillValue") + numbers("missing_value"))
    if "scale_factor" not in attributes and "add_offset" not in attributes:
        return values
    (scale,), (offset,) = numbers("scale_factor", 1), numbers("add_offset", 0)
    return values.astype(np.float64) * scale + offset


def _refusing_blank_end(blocks: Iterator[Rows], path: Path) -> Iterator[Rows]:
    """Yield the blocks, then refuse them if the last rows, and no others, are zero throughout.

    An array without chunks gets all its room at once, so only its zeros show where writing ended.
    """
    n_rows = n_filled = last_filled = row_size = 0
    for rows in blocks:
        flat = [x.reshape(len(x), -1) for x in rows.values() if not is_text(x)]
        filled = np.flatnonzero(np.any([x.any(axis=1) for x in flat], axis=0))
        n_filled += len(filled)
        if len(filled):
            last_filled = n_rows + int(filled[-1]) + 1
        n_rows, row_size = n_rows + n_rows_in(rows), sum(x.shape[1] for x in flat)
        yield rows

    if row_size > 1 and 0 < n_filled == last_filled < n_rows - 1:
        raise HparamError(
            f"{path} has only zeros after the first {n_filled:,} of its {n_rows:,} rows, as if "
            "they were never written. Cut them off, or save the arrays as .npz if they are meant."
        )


def _require_present(file: Any, name: str, place: str) -> Any:
    """Return an array, if it and its virtual sources are whole. HDF5 reads the rest as zeros."""

    def absent(what: str) -> HparamError:
        return HparamError(f"{place} needs {what}, which cannot be opened. Restore it.")

    array = _followed(file, name)
    if array is None:
        link = file.get(name, getlink=True)
        target = getattr(link, "path", name)
        raise absent(f"{target!r} in {getattr(link, 'filename', file.filename)}")

    is_allocated = array.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    if array.size and not (is_allocated or array.is_virtual):
        raise HparamError(
            f"{place} has shape {array.shape}, but not all of it was written. "
            "Resize it to the rows that it holds, or write the rest."
        )

    own = Path(array.file.filename)
    sources = array.virtual_sources() if array.is_virtual else []
    for file_name, source in dict.fromkeys((each.file_name, each.dset_name) for each in sources):
        if "%b" in file_name + source:  # A pattern, whose matches decide the array's length.
            continue
        given = own if file_name == "." else Path(file_name.replace("%%", "%"))
        tried = (own.parent / given, given, own.parent / given.name)
        path = next(filter(Path.is_file, tried), None)
        if path is None:
            raise absent(str(given))
        with h5py.File(path, "r") as other:
            _require_present(other, source.replace("%%", "%"), place)
    return array
