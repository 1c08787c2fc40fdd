"""Maps the files of one split of a manifest, and checks that they fit together."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.locate import Located
from hparam.data.manifest import SplitEntry
from hparam.data.memmaps import open_array
from hparam.data.runs import Runs
from hparam.data.split import FileRows, Split, as_index
from hparam.schema.schema import Rows, n_rows_in


def open_split(located: Located, name: str, like: Split | None) -> Split:
    """Open a split whose arrays must have the dtypes and row shapes of those in `like`."""
    manifest = located.manifest
    entry = manifest.splits[name]
    folder = located.root / entry.folder
    place = f"{located.source}: splits.{name}"

    files, arrays = {}, {}
    for array_name, array in manifest.arrays.items():
        file_name = entry.files.get(array_name, array.file)
        if file_name is None:
            raise HparamError(
                f"{place} has no file for the array {array_name!r}. "
                f"Set arrays.{array_name}.file, or splits.{name}.files.{array_name}."
            )

        file = files[array_name] = folder / file_name
        committed_rows = entry.rows if manifest.prepared else None
        if like is None:
            arrays[array_name] = open_array(file, array.dtype, array.shape, committed_rows)
            continue

        known = like.arrays[array_name]
        if file == like.files[array_name] and committed_rows in (None, len(known)):
            arrays[array_name] = known  # A second map would count the file's pages twice.
        else:
            dtype = array.dtype or known.dtype.str
            arrays[array_name] = open_array(file, dtype, known.shape[1:], committed_rows)

    n_rows = _count_rows(arrays, files, entry.rows, place)
    file_rows = _chosen_rows(entry, folder, n_rows, place)
    if len(file_rows) == 0:
        raise HparamError(
            f"{place} is empty: it has no rows of {next(iter(files.values()))}. "
            f"Give the {name} split at least one row."
        )
    return Split(arrays, files, file_rows)


def _count_rows(arrays: Rows, files: dict[str, Path], declared: int | None, place: str) -> int:
    first, *others = arrays
    n_rows = len(arrays[first])
    for other in others:
        if len(arrays[other]) != n_rows:
            raise HparamError(
                f"{files[other]} has {len(arrays[other]):,} rows, but {files[first]} has "
                f"{n_rows:,}. The files of a split must match row for row: write them again, "
                "or correct a dtype or shape in the manifest."
            )

    if declared not in (None, n_rows):
        raise HparamError(
            f"{place}.rows is {declared:,}, but {files[first]} has {n_rows:,} rows. Correct the "
            "count, dtype or shape. To use only some of the rows, give a range."
        )
    return n_rows


def _chosen_rows(entry: SplitEntry, folder: Path, n_rows: int, place: str) -> FileRows:
    """Return the rows that a split's range, index or runs choose among its files' `n_rows`."""
    if entry.range:
        start, stop = entry.range
        if not 0 <= start <= stop <= n_rows:
            raise HparamError(
                f"{place}.range is {entry.range}, but the files have {n_rows:,} rows. "
                f"Give [start, stop] within [0, {n_rows}]."
            )
        return range(start, stop)

    if entry.runs:
        runs = np.array(entry.runs)
        is_wrong = (np.diff(runs, prepend=0, append=n_rows) < 0).any(axis=1)
        if is_wrong.any():
            raise HparamError(
                f"{place}.runs has {runs[is_wrong][0].tolist()}, but the files have {n_rows:,} "
                "rows. Give [first row of the series, start, stop], in that order and within the "
                "files."
            )
        return Runs.of(runs[:, 1], runs[:, 2])
    return _open_index(folder / entry.index, n_rows) if entry.index else range(n_rows)


def _open_index(path: Path, n_rows: int) -> NDArray[np.integer[Any]]:
    index = open_array(path)
    if index.ndim != 1 or (len(index) and index.dtype.kind not in "iu"):
        raise HparamError(
            f"{path} holds {index.dtype.name} values of shape {index.shape}, but an index is a "
            "flat list of row numbers. Save integers, such as numpy.flatnonzero gives."
        )
    if len(index) and not 0 <= index.min() <= index.max() < n_rows:
        raise HparamError(
            f"{path} lists rows from {index.min():,} to {index.max():,}, but the files have rows "
            f"0 to {n_rows - 1:,}. Rebuild the index."
        )
    return index


def require_disjoint(training: Split, others: dict[str, Split], source: str) -> None:
    """Refuse splits that share a row with training, because their scores would be too good."""
    for name, split in others.items():
        same_files = all(file.samefile(training.files[a]) for a, file in split.files.items())
        if same_files and len(shared := _shared_rows(training, split)):
            raise HparamError(
                f"{source}: the training and {name} splits both use row {shared[0]:,} of "
                f"{next(iter(split.files.values()))}. Give each its own files, range or index."
            )


def _shared_rows(one: Split, other: Split) -> range | NDArray[np.intp]:
    a, b = one.file_rows, other.file_rows
    if isinstance(a, range) and isinstance(b, range):
        return range(max(a.start, b.start), min(a.stop, b.stop))
    if isinstance(a, Runs) and isinstance(b, Runs):
        return a.shared_with(b)
    return np.flatnonzero(_is_used(one) & _is_used(other))


def _is_used(split: Split) -> NDArray[np.bool_]:
    """Flag each row of the files that the split uses."""
    flags = np.zeros(n_rows_in(split.arrays), np.bool_)
    flags[as_index(split.file_rows)] = True
    return flags
