"""Writes predictions to a file as they come, in the format that its name asks for."""

import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hparam.base import atomic
from hparam.base.csv_text import write_csv_rows
from hparam.base.errors import HparamError, listing
from hparam.inference.predictions import Predicted

Pieces = Iterable[Predicted]


def write_predictions(pieces: Pieces, out: Path | None) -> int:
    """Write to `out`, whole or not at all, or else print CSV. Return the number of rows."""
    if out and out.suffix.lower() not in _WRITERS:
        raise HparamError(f"--out is {out}, but it must end in one of {listing(_WRITERS)}.")

    sizes = []

    def counted() -> Iterator[Predicted]:
        for piece in pieces:
            sizes.append(len(piece))
            yield piece

    if out is None:
        _print_csv(counted(), sys.stdout)
    else:
        with atomic.drafting(out) as draft:
            _WRITERS[out.suffix.lower()](counted(), draft)
    return sum(sizes)


def _print_csv(pieces: Pieces, file: IO[str]) -> None:
    for i, piece in enumerate(pieces):
        write_csv_rows(piece.as_frame(), file, header=i == 0)


def _write_csv(pieces: Pieces, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        _print_csv(pieces, file)


def _write_parquet(pieces: Pieces, path: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for piece in pieces:
            table = pa.Table.from_pandas(piece.as_frame(), preserve_index=False)
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
            try:
                writer.write_table(table.cast(writer.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise HparamError(
                    "The --id column changes its type part of the way through the input, which a "
                    "Parquet file cannot hold. End --out in .csv instead."
                ) from None


def _write_npy(pieces: Pieces, path: Path) -> None:
    with ExitStack() as stack, path.open("wb") as file:
        (spool,) = _spooled(map(_only_array, pieces), path.parent, stack).values()
        spool.write_npy(file)


def _write_npz(pieces: Pieces, path: Path) -> None:
    with ExitStack() as stack, zipfile.ZipFile(path, "w") as archive:
        for name, spool in _spooled(map(_arrays, pieces), path.parent, stack).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                spool.write_npy(file)


def _arrays(piece: Predicted) -> dict[str, NDArray[Any]]:
    ids = {name: values.to_numpy(zero_copy_only=False) for name, values in piece.ids.items()}
    return {n: x.astype(str) if x.dtype == object else x for n, x in ids.items()} | {
        **piece.outputs
    }


def _only_array(piece: Predicted) -> dict[str, NDArray[Any]]:
    if len(arrays := _arrays(piece)) > 1:
        raise HparamError(f"A .npy file cannot hold {listing(arrays)}. End --out in .npz instead.")
    return arrays


class _Spool:
    """Holds an array on disk until its length, and the width of its texts, are known."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pieces: list[tuple[np.dtype[Any], tuple[int, ...]]] = []

    def add(self, values: NDArray[Any]) -> None:
        np.save(self._file, values)
        self._pieces.append((values.dtype, values.shape))

    def write_npy(self, out: IO[bytes]) -> None:
        dtypes, shapes = zip(*self._pieces, strict=True)
        dtype, shape = np.result_type(*set(dtypes)), (sum(x[0] for x in shapes), *shapes[0][1:])
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(out, header)

        self._file.seek(0)
        for _ in self._pieces:
            out.write(np.load(self._file).astype(dtype).tobytes())


def _spooled(
    pieces: Iterable[dict[str, NDArray[Any]]], folder: Path, stack: ExitStack
) -> dict[str, _Spool]:
    spools: dict[str, _Spool] = {}
    for arrays in pieces:
        for name, values in arrays.items():
            if name not in spools:
                file = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
                spools[name] = _Spool(file)
            spools[name].add(values)
    return spools


_WRITERS: dict[str, Callable[[Pieces, Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
}
