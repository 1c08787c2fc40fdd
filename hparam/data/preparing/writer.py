"""Writes rows into a data set, new or old, so that they appear all together or not at all."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import numpy as np

from hparam.core import atomic, disk
from hparam.core.errors import HparamError
from hparam.core.progress import tracked
from hparam.core.schema import Rows, n_rows_in
from hparam.data.manifest import MANIFEST, Manifest, SplitEntry
from hparam.data.preparing.splitting import SPLITS, Assignment


class DatasetWriter:
    """Appends rows to raw files, in one folder for each split. They count once described."""

    def __init__(self, folder: Path, earlier: Manifest | None = None) -> None:
        self.folder = folder
        self._n_rows = Counter(
            {n: s.rows or 0 for n, s in earlier.splits.items()} if earlier else {}
        )
        self._files = {n: a.file for n, a in earlier.arrays.items() if a.file} if earlier else {}
        self._arrays_with_gaps: set[str] = set()
        self._written: set[Path] = set()

    def deal(self, blocks: Iterable[Rows], splits: Assignment) -> None:
        """Send each row to its own split."""
        n_done = 0
        for rows in tracked(blocks, "Writing", n_rows_in, len(splits)):
            assigned = splits[n_done : n_done + n_rows_in(rows)]
            n_done += n_rows_in(rows)
            if len(assigned) < n_rows_in(rows):
                break
            for index in np.flatnonzero(np.bincount(assigned)):
                chosen = np.flatnonzero(assigned == index)
                self._append(SPLITS[index], {name: x[chosen] for name, x in rows.items()})
        if n_done != len(splits):
            raise HparamError("The source changed while it was read. Try again once it is whole.")

    def fill(self, split: str, blocks: Iterable[Rows], source: str) -> None:
        before = self._n_rows[split]
        for rows in tracked(blocks, f"Writing {split}", n_rows_in):
            self._append(split, rows)
        if self._n_rows[split] == before:
            raise HparamError(f"{source} has no rows for the {split} split. Check it.")

    def describe(self, manifest: Manifest) -> None:
        """Complete a manifest with what has been written, if anything has, and save it."""
        for path in self._written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())

        arrays = {
            name: entry.model_copy(
                update={
                    "file": self._files.get(name, entry.file),
                    "missing": entry.missing or name in self._arrays_with_gaps,
                }
            )
            for name, entry in manifest.arrays.items()
        }
        order = dict.fromkeys(name for name in (*SPLITS, *self._n_rows) if self._n_rows[name])
        splits = {name: SplitEntry(folder=name, rows=self._n_rows[name]) for name in order}
        update = {"prepared": True, "arrays": arrays, "splits": manifest.splits | splits}
        manifest.model_copy(update=update).save(self.folder / MANIFEST)

    def _append(self, split: str, rows: Rows) -> None:
        (self.folder / split).mkdir(parents=True, exist_ok=True)
        for name, values in rows.items():
            # An array's name is the user's, and need not be one that a file can have.
            plain = name if name.isidentifier() and name.islower() else len(self._files)
            path = self.folder / split / self._files.setdefault(name, f"{plain}.bin")
            with path.open("ab") as file:
                if path not in self._written:  # An append that never finished may have left bytes.
                    row_bytes = values.itemsize * math.prod(values.shape[1:])
                    file.truncate(self._n_rows[split] * row_bytes)
                file.write(np.ascontiguousarray(values).data)
            self._written.add(path)
            if values.dtype.kind == "f" and np.isnan(values).any():
                self._arrays_with_gaps.add(name)
        self._n_rows[split] += n_rows_in(rows)


@contextmanager
def creating(out: Path, *, force: bool) -> Iterator[DatasetWriter]:
    if out.exists():
        if not ((out / MANIFEST).is_file() and Manifest.load(out / MANIFEST).prepared):
            raise HparamError(f"{out} exists, and prepare did not write it. Choose another --out.")
        if not force:
            raise HparamError(
                f"{out} exists. Choose another --out, add to it with --append, or replace it with "
                "--force."
            )

    with atomic.scratch_beside(out) as draft:
        draft.mkdir()
        yield DatasetWriter(draft)
        if out.exists():
            atomic.swap(draft, out)
        else:
            atomic.commit(draft, out)


@contextmanager
def appending(out: Path) -> Iterator[DatasetWriter]:
    """One append runs at a time. Readers see none of it until the manifest is replaced."""
    if not (out / MANIFEST).is_file():
        raise HparamError(f"There is no data set at {out} to append to. Leave out --append.")

    with disk.writing_to(out), filelock.FileLock(out / "append.lock"):
        manifest = Manifest.load(out / MANIFEST)
        _require_own_files(manifest, out)
        writer = DatasetWriter(out, manifest)
        yield writer
        writer.describe(manifest)


def _require_own_files(manifest: Manifest, out: Path) -> None:
    """Only raw files that lie in the data set's own folders are ever written to."""
    splits = {*SPLITS, *manifest.splits}
    files = [out / split / str(a.file) for split in splits for a in manifest.arrays.values()]
    are_plain = all(s == SplitEntry(folder=n, rows=s.rows or 0) for n, s in manifest.splits.items())
    are_inside = all(file.resolve().parent.parent == out.resolve() for file in files)
    if not (manifest.prepared and manifest.splits and are_plain and are_inside):
        raise HparamError(
            f"{out} uses your own files in place, and hparam never writes to those. Prepare it "
            "again with --set prepare.copy_arrays=true to get a data set that can be appended to."
        )
