"""Reads the rows to predict for, as values by input tensor."""

import logging
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hparam.core.errors import HparamError, listing
from hparam.core.schema import Rows
from hparam.data.manifest import is_numeric
from hparam.data.memmaps import has_npy_header, open_array
from hparam.data.split import Split
from hparam.data.table import Cells, Table, open_table
from hparam.serving.signature import InputTensor, Signature

log = logging.getLogger(__name__)

Source = Path | pd.DataFrame | NDArray[Any] | Mapping[str, NDArray[Any]]


def read_inputs(source: Source, signature: Signature) -> Iterator[Rows]:
    """Check what can be checked at once, and return the rows in pieces."""
    tensors = signature.inputs
    if isinstance(source, Path) and not source.exists():
        raise HparamError(f"{source} does not exist. Check the path.")

    is_tabular = all(tensor.column is not None for tensor in tensors)
    if is_tabular and isinstance(source, Path | pd.DataFrame):
        table = open_table(source)
        table.require([str(tensor.column) for tensor in tensors], "an input of the model")
        return _table_inputs(table, tensors)

    if is_tabular or isinstance(source, pd.DataFrame):
        wanted = "a CSV file or a DataFrame" if is_tabular else "numpy arrays"
        raise HparamError(f"This model reads {wanted}, with {listing(t.name for t in tensors)}.")
    return _array_inputs(_open_arrays(source, tensors))


def _table_inputs(table: Table, tensors: list[InputTensor]) -> Iterator[Rows]:
    """Every row gets a prediction. Doubtful ones get a warning too, once for each kind of doubt."""
    n_doubtful: Counter[tuple[str, str]] = Counter()
    first_places: dict[tuple[str, str], str] = {}

    def doubt(cells: Cells, is_doubtful: NDArray[np.bool_], why: str) -> None:
        if is_doubtful.any():
            n_doubtful[cells.column, why] += int(is_doubtful.sum())
            first_places.setdefault((cells.column, why), cells.place(int(is_doubtful.argmax())))

    def read(tensor: InputTensor, cells: Cells) -> NDArray[Any]:
        if tensor.categories is None:
            return cells.numbers()
        is_unseen = (cells.positions_in(tensor.categories) < 0) & ~cells.is_empty()
        doubt(cells, is_unseen, "a category that the model has not seen and treats as unknown")
        return np.asarray(cells.text)

    for chunk in table.chunks(keep_blank_rows=True):
        columns = [chunk[str(tensor.column)] for tensor in tensors]
        is_blank = np.logical_and.reduce([cells.is_empty() for cells in columns])
        doubt(columns[0], is_blank, "where every input is empty")
        yield {t.name: read(t, cells) for t, cells in zip(tensors, columns, strict=True)}

    for (column, why), place in first_places.items():
        log.warning(f"{place}, {why}. Rows like that: {n_doubtful[column, why]:,}.")


def _array_inputs(split: Split) -> Iterator[Rows]:
    for index, rows in enumerate(split.blocks()):
        with np.errstate(over="ignore"):
            inputs = {name: values.astype(np.float32) for name, values in rows.items()}
        for name, values in inputs.items():
            for row, *_ in np.argwhere(np.isinf(values))[:1]:
                raise HparamError(
                    f"{split.files[name]}: row {index * split.block_rows + row:,} (counting from "
                    "0) has a value that is infinite in float32. Replace it, or make it NaN."
                )
        yield inputs


def _open_arrays(
    source: Path | NDArray[Any] | Mapping[str, NDArray[Any]], tensors: list[InputTensor]
) -> Split:
    if isinstance(source, Path) and source.is_dir():
        files = {tensor.name: _file_in(source, tensor) for tensor in tensors}
        arrays = {tensor.name: _open_file(files[tensor.name], tensor) for tensor in tensors}
    else:
        place = source if isinstance(source, Path) else Path("The input")
        files = {tensor.name: place for tensor in tensors}
        arrays = _named_arrays(source, tensors, place)

    for tensor in tensors:
        found = arrays[tensor.name]
        if not is_numeric(found.dtype) or found.ndim == 0 or found.shape[1:] != tensor.row_shape:
            raise HparamError(
                f"{files[tensor.name]} has {found.dtype} values of shape {found.shape}, but "
                f"{tensor.array!r} takes rows of numbers, each of shape {list(tensor.row_shape)}."
            )

    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        counts = listing(f"{name} has {n_rows:,}" for name, n_rows in lengths.items())
        raise HparamError(f"The inputs must match row for row, but of rows {counts}.")
    return Split(arrays, files, range(lengths[tensors[0].name]))


def _named_arrays(
    source: Path | NDArray[Any] | Mapping[str, NDArray[Any]],
    tensors: list[InputTensor],
    place: Path,
) -> dict[str, NDArray[Any]]:
    if isinstance(source, Path) and source.suffix == ".npz":
        try:
            with np.load(source, allow_pickle=False) as archive:
                source = {t.array: archive[t.array] for t in tensors if t.array in archive}
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise HparamError(f"{place} is not an archive of numbers. Use numpy.savez.") from None

    if not isinstance(source, Mapping) and len(tensors) == 1:
        only = _open_file(source, tensors[0]) if isinstance(source, Path) else np.asarray(source)
        return {tensors[0].name: only}
    if isinstance(source, Mapping) and all(tensor.array in source for tensor in tensors):
        return {tensor.name: np.asarray(source[tensor.array]) for tensor in tensors}
    raise HparamError(
        f"{place} must hold the arrays {listing(tensor.array for tensor in tensors)}. "
        "Give them by those names: in a .npz file, or as NAME.npy files in a folder."
    )


def _file_in(folder: Path, tensor: InputTensor) -> Path:
    names = [f"{tensor.array}.npy", *([tensor.trained_on.name] if tensor.trained_on else [])]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise HparamError(f"{folder} has no file for {tensor.array!r}. Add {' or '.join(names)}.")


def _open_file(path: Path, tensor: InputTensor) -> NDArray[Any]:
    if has_npy_header(path):
        return open_array(path)
    # A raw file does not say what it holds, so only a namesake of the training file is trusted.
    if tensor.trained_on and path.name == tensor.trained_on.name:
        return open_array(path, tensor.trained_on.dtype, tensor.row_shape)
    raise HparamError(
        f"{path} is not a .npy file, and this model reads arrays. Save the rows with numpy.save."
    )
