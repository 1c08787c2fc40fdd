"""Writes predictions to a file as they come, in the format that its name asks for."""

import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hparam.base import atomic, permissions
from hparam.base.csv_text import write_csv_rows
from hparam.base.errors import HparamError, listing, option
from hparam.data.files import dataset_reading
from hparam.exporting.locate import FoundModel
from hparam.inference.predictions import Predicted, Wanted, predict_pieces
from hparam.ingest.sources import expand
from hparam.schema.schema import Rows, n_rows_in
from hparam.settings.sources import ReadSettings

Pieces = Iterable[Predicted]


def predict_file(
    model: FoundModel, source: Path, out: Path | None, reading: ReadSettings, wanted: Wanted
) -> int:
    """Write the predictions for a source to `out`, whole or not at all, or else print them as CSV.

    Return the number of rows. The file is no more open than the source's.
    """
    files = [file for file in expand([source]) if isinstance(file, Path)]
    if out and out.exists() and (role := _role_of(out, files, model)):
        raise HparamError(f"{option('out')} is {out}, which is also {role}. Choose another file.")
    if out and out.suffix.lower() not in _WRITERS:
        raise HparamError(f"{option('out')} is {out}, but must end in one of {listing(_WRITERS)}.")

    sizes = []

    def pieces() -> Iterator[Predicted]:
        for piece in predict_pieces(model, [source], reading, wanted):
            sizes.append(n_rows_in(piece.outputs))
            yield piece

    if out is None:
        _write_csv(pieces(), None)
    else:
        with atomic.drafting(out) as draft:
            draft.touch()
            permissions.restrict(draft, files)
            _WRITERS[out.suffix.lower()](pieces(), draft)
    return sum(sizes)


def _role_of(out: Path, inputs: Sequence[Path], model: FoundModel) -> str | None:
    """Return what an existing file is to this prediction, or None if it may be replaced."""
    if any(map(out.samefile, inputs)):
        return "the input"
    study = model.study
    if dataset := dataset_reading(out, [study.dataset_path] if study else []):
        return f"a file of the data set {dataset}"

    own = list(model.members)
    if study:
        table = Path(study.record.data)
        if table.is_file() and out.samefile(table):
            return f"the table that {study.folder} was started on"
        folder = study.folder
        own += [folder.trials, folder.attempts, folder.sample, folder.probe, folder.clues]
    is_own = any(out.resolve().is_relative_to(each.resolve()) for each in own)
    return "a file of the model" if is_own else None


def _write_csv(pieces: Pieces, path: Path | None) -> None:
    """With no `path`, print."""
    with path.open("w", newline="", encoding="utf-8") if path else nullcontext(sys.stdout) as file:
        for i, piece in enumerate(pieces):
            write_csv_rows(piece.as_frame(), file, header=i == 0)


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
                    f"The {option('id')} column changes its type part of the way through the "
                    f"input, which Parquet cannot hold. End {option('out')} in .csv instead."
                ) from None


def _write_npy(pieces: Pieces, path: Path) -> None:
    _write_arrays(map(_only_array, pieces), path.parent, lambda _: path.open("wb"))


def _write_npz(pieces: Pieces, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        member = partial(archive.open, mode="w", force_zip64=True)
        _write_arrays(map(_arrays, pieces), path.parent, member)


def _arrays(piece: Predicted) -> Rows:
    ids = {name: values.to_numpy(zero_copy_only=False) for name, values in piece.ids.items()}
    ids = {name: x.astype(str) if x.dtype == object else x for name, x in ids.items()}
    bounds = {f"{head}:{side}": x for head, own in piece.bounds.items() for side, x in own.items()}
    return {**ids, **piece.outputs, **bounds}


def _only_array(piece: Predicted) -> Rows:
    if len(arrays := _arrays(piece)) > 1:
        raise HparamError(f"One .npy cannot hold {listing(arrays)}. End {option('out')} in .npz.")
    return arrays


def _write_arrays(blocks: Iterable[Rows], folder: Path, create: Callable[[str], IO[bytes]]) -> None:
    """Write each array as a `.npy` file, which `create` opens.

    The blocks wait in a temporary file, because a header needs the final length and text width.
    """
    saved = defaultdict(list)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for rows in blocks:
            for name, values in rows.items():
                saved[name].append((spool.tell(), values.dtype, values.shape))
                np.save(spool, values)

        for name, entries in saved.items():
            offsets, dtypes, shapes = zip(*entries, strict=True)
            dtype = np.result_type(*set(dtypes))
            shape = (sum(each[0] for each in shapes), *shapes[0][1:])
            with create(f"{name}.npy") as out:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(out, header)
                for offset in offsets:
                    spool.seek(offset)
                    out.write(np.load(spool).astype(dtype).tobytes())


_WRITERS: dict[str, Callable[[Pieces, Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
}
