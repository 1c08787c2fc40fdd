"""Writes rows into a data set, new or old, so that they appear all together or not at all.

Every writer takes the data set's lock and fills a hidden draft, which its caller checks. Only then
is the data set touched.
"""

import logging
import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import NDArray

from hparam.base import atomic, permissions
from hparam.base.errors import HparamError, listing, option, setting
from hparam.base.messages import tracked
from hparam.data.locate import locate
from hparam.data.manifest import MANIFEST, STEPS, UNITS, Manifest, SplitEntry
from hparam.data.split import Split
from hparam.data.split_files import open_split
from hparam.ingest.keys import SourceKeys
from hparam.ingest.prepare.splits.assignment import SPLITS
from hparam.ingest.rows import NewRows
from hparam.schema.schema import Rows, n_rows_in

log = logging.getLogger(__name__)


class DatasetWriter:
    """Appends rows to raw files, in one folder for each split. `describe` makes them count."""

    def __init__(self, folder: Path, files: Mapping[str, str]) -> None:
        """Create the folder. `files` has the file name of each array that already has one."""
        folder.mkdir()
        self.folder = folder
        self._files = dict(files)
        self.n_rows: Counter[str] = Counter()
        """How many rows each folder has."""
        self._arrays_with_nan: set[str] = set()

    def add(self, split: str, source: NewRows) -> SourceKeys:
        """Write a source's rows to a split's folder, and return their keys."""
        keys = SourceKeys(source.source)
        self.fill(split, keys.without_keys(source.files))
        if not any(keys.rows_per_file):
            purpose = f" for the {split} split" if split in SPLITS else ""
            raise HparamError(f"{source.source} has no rows{purpose}. Check it.")
        return keys

    def fill(self, split: str, blocks: Iterable[Rows]) -> None:
        for rows in tracked(blocks, f"Writing {split}", n_rows_in):
            (self.folder / split).mkdir(parents=True, exist_ok=True)
            for name, values in rows.items():
                # An array's name comes from the user, and may not be a valid file name.
                plain = name if name.isidentifier() and name.islower() else len(self._files)
                path = self.folder / split / self._files.setdefault(name, f"{plain}.bin")
                with path.open("ab") as file:
                    file.write(np.ascontiguousarray(values).data)
                if values.dtype.kind == "f" and np.isnan(values).any():
                    self._arrays_with_nan.add(name)
            self.n_rows[split] += n_rows_in(rows)

    def reorder(self, split: str, order: NDArray[np.integer[Any]]) -> None:
        """Put the last rows that were written into this order, through a temporary file."""
        for path in (self.folder / split).iterdir():
            rows = np.memmap(path, np.uint8).reshape(self.n_rows[split], -1)[-len(order) :]
            with tempfile.TemporaryFile(dir=self.folder) as spare:
                for block in Split({"bytes": rows}, {}, order).blocks():
                    spare.write(block["bytes"].data)
                spare.flush()
                rows[:] = np.memmap(spare, np.uint8, "r", shape=rows.shape)

    def describe(self, manifest: Manifest) -> Manifest:
        """Give a manifest the files and the splits that have been written. Save and return it."""
        arrays = {}
        for name, entry in manifest.arrays.items():
            file = self._files.get(name, entry.file)
            missing = entry.missing or name in self._arrays_with_nan
            arrays[name] = entry.model_copy(update={"file": file, "missing": missing})

        written = [name for name in SPLITS if self.n_rows[name]]
        splits = {name: SplitEntry(folder=name, rows=self.n_rows[name]) for name in written}
        update = {"prepared": True, "arrays": arrays, "splits": splits or manifest.splits}
        described = manifest.model_copy(update=update)
        described.save(self.folder / MANIFEST)
        return described


@contextmanager
def creating(out: Path, sources: Sequence[Path], *, force: bool) -> Iterator[DatasetWriter]:
    """Yield the writer of a draft, which becomes the data set if nothing is raised.

    It is no more open than the files in `sources`.
    """
    with _locked(out):
        is_replacing = out.exists()
        if is_replacing:
            _require_replaceable(out, force=force)

        with atomic.scratch_beside(out) as draft:
            writer = DatasetWriter(draft, {})
            permissions.restrict(draft, sources)  # The folder guards the rows as they are written.
            yield writer
            permissions.restrict(draft, sources)
            if is_replacing:
                _require_replaceable(out, force=force)  # Writing may have taken hours.
                atomic.swap(draft, out)
            else:
                atomic.commit(draft, out)


@contextmanager
def appending(out: Path, sources: Sequence[Path]) -> Iterator[DatasetWriter]:
    """Yield the writer of a draft, whose rows are added to the data set if nothing is raised.

    By then, the draft's manifest must describe the data set with those rows added. The data set
    ends no more open than it was, nor than the files in `sources`.
    """
    with _locked(out):
        if not (out / MANIFEST).is_file():
            raise HparamError(
                f"There is no data set at {out} to append to. Leave out {option('append', True)}."
            )
        manifest = Manifest.load(out / MANIFEST)
        is_in_place = any(split.files for split in manifest.splits.values())
        if manifest.prepared and is_in_place and not manifest.windows:
            manifest = _copy_in(out, manifest)
        _require_own_files(manifest, out)

        files = {name: str(array.file) for name, array in manifest.arrays.items()}
        with atomic.scratch_beside(out / "rows") as draft:
            writer = DatasetWriter(draft, files)
            permissions.restrict(draft, sources)
            yield writer
            permissions.restrict(out, sources)
            _merge(draft, out, manifest)
            permissions.restrict(out, [out])


def _copy_in(out: Path, manifest: Manifest) -> Manifest:
    """Give a data set its own copy of the user's files, with every row in the split that it had."""
    log.info(f"{out} gets its own copy of its rows, since hparam never writes to your files.")
    located = locate(out)
    splits = {name: open_split(located, name, None) for name in manifest.splits}
    sources = [file for split in splits.values() for file in split.files.values()]

    with atomic.scratch_beside(out / "rows") as draft:
        writer = DatasetWriter(draft, {})
        permissions.restrict(draft, sources)
        for name, split in splits.items():
            writer.fill(name, split.blocks())
        copied = writer.describe(manifest)
        permissions.restrict(out, sources)
        for name in splits:
            atomic.remove(out / name)  # A kill may have left it.
            atomic.commit(draft / name, out / name)
        copied.save(out / MANIFEST)
    for name in splits:
        (out / f"{name}_rows.npy").unlink(missing_ok=True)
        (out / UNITS.format(name)).unlink(missing_ok=True)
    return copied


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Wait to be the only writer. The lock is beside the data set, which may be replaced."""
    place = out.resolve()
    path = place.parent / f".{place.name}.lock"
    lock = filelock.FileLock(path)
    with atomic.writing_to(out), atomic.folder_if_used(place.parent):
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            log.warning(f"Another prepare is writing {out}. Waiting for it to finish.")
            held = lock.acquire()

        with held:
            try:
                yield
            finally:
                path.unlink(missing_ok=True)  # A waiting filelock sees that, and makes another.


def _merge(draft: Path, out: Path, before: Manifest) -> None:
    """Copy the draft's rows to the ends of the files. They count once the manifest is replaced."""
    after = Manifest.load(draft / MANIFEST)
    grown = {file.parent.name for file in draft.glob("*/*")}
    with ExitStack() as stack:
        for folder in grown:
            stack.enter_context(atomic.folder_if_used(out / folder))
        _trim(out, before, grown | _rows_by_folder(before).keys())  # A kill may have left bytes.
        # Whatever happens, the manifest on the disk says which rows stay.
        stack.callback(lambda: _trim(out, Manifest.load(out / MANIFEST), grown))

        for file in draft.glob("*/*"):
            with file.open("rb") as rows, (out / file.relative_to(draft)).open("ab") as target:
                shutil.copyfileobj(rows, target)
                target.flush()
                os.fsync(target.fileno())
            file.unlink()
        after.save(out / MANIFEST)


def _trim(out: Path, manifest: Manifest, folders: Iterable[str]) -> None:
    """Remove the bytes in these folders that the manifest does not count."""
    n_rows = _rows_by_folder(manifest)
    for folder in folders:
        for array in manifest.arrays.values():
            path = out / folder / str(array.file)
            n_values = n_rows.get(folder, 0) * math.prod(array.shape or ())
            n_bytes = n_values * np.dtype(array.dtype).itemsize
            if folder not in n_rows:
                path.unlink(missing_ok=True)
            elif path.stat().st_size > n_bytes:
                os.truncate(path, n_bytes)


def _rows_by_folder(manifest: Manifest) -> dict[str, int]:
    return {split.folder: split.rows or 0 for split in manifest.splits.values()}


def _require_replaceable(out: Path, *, force: bool) -> None:
    if not ((out / MANIFEST).is_file() and Manifest.load(out / MANIFEST).prepared):
        raise HparamError(
            f"{out} exists, and prepare did not write it. Choose another {option('out')}."
        )
    if not force:
        raise HparamError(
            f"{out} exists. Choose another {option('out')}, add to it with "
            f"{option('append', True)}, or replace it with {option('force', True)}."
        )
    if foreign := _foreign_files(out):
        raise HparamError(
            f"{out} holds {listing(foreign, 3)}, which prepare did not write and "
            f"{option('force', True)} would delete. Move that elsewhere, or choose another "
            f"{option('out')}."
        )


def _foreign_files(out: Path) -> list[Path]:
    """List the files and links in a prepared data set that are neither its own nor in a draft."""
    manifest = Manifest.load(out / MANIFEST)
    arrays, own = manifest.arrays.values(), {Path(x) for x in (MANIFEST, manifest.groups) if x}
    own |= {Path(name) for split in SPLITS for name in (f"{split}_rows.npy", UNITS.format(split))}
    own |= {Path(folder, str(array.file)) for folder in (*SPLITS, STEPS) for array in arrays}
    files = (x.relative_to(out) for x in out.rglob("*") if x.is_symlink() or not x.is_dir())
    return sorted(x for x in files if x not in own and not atomic.is_draft(out / x.parts[0]))


def _require_own_files(manifest: Manifest, out: Path) -> None:
    """Refuse to append unless all the files are raw files in the data set's own folders."""
    folders = {*SPLITS, STEPS, *manifest.splits}
    files = [out / folder / str(a.file) for folder in folders for a in manifest.arrays.values()]
    are_plain = all(
        split.folder == (STEPS if split.runs else name)
        and split.rows is not None
        and not (split.files or split.range or split.index)
        for name, split in manifest.splits.items()
    )
    are_inside = all(file.resolve().parent.parent == out.resolve() for file in files)
    are_raw = all(a.dtype and a.shape is not None for a in manifest.arrays.values())
    if not (manifest.prepared and manifest.splits and are_plain and are_inside and are_raw):
        raise HparamError(
            f"{out} uses your own files in place, and hparam never writes to those. Prepare it "
            f"again with {setting('prepare.copy_arrays', True)} to get a data set that can be "
            "appended to."
        )
