"""Writes a new data set so that it appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.core.schema import Rows
from hparam.data.manifest import MANIFEST, Manifest, SplitEntry


class DatasetWriter:
    """Appends rows to raw files, one folder for each split."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.n_rows: dict[str, int] = {}

    def append(self, split: str, rows_by_file: Rows) -> None:
        (self._folder / split).mkdir(parents=True, exist_ok=True)
        for file_name, rows in rows_by_file.items():
            with (self._folder / split / file_name).open("ab") as file:
                file.write(rows.tobytes())
        self.n_rows[split] = self.n_rows.get(split, 0) + len(next(iter(rows_by_file.values())))

    def describe(self, manifest: Manifest) -> None:
        """Complete a manifest with the splits written so far, and save it."""
        splits = {name: SplitEntry(folder=name, rows=n) for name, n in self.n_rows.items()}
        completed = manifest.model_copy(update={"prepared": True, "splits": splits})
        completed.save(self._folder / MANIFEST)


@contextmanager
def writing_dataset(out: Path, *, force: bool) -> Iterator[DatasetWriter]:
    if out.exists():
        if not ((out / MANIFEST).is_file() and Manifest.load(out / MANIFEST).prepared):
            raise HparamError(f"{out} exists, and prepare did not write it. Choose another --out.")
        if not force:
            raise HparamError(f"{out} exists. Choose another --out, or replace it with --force.")

    with atomic.scratch_beside(out) as draft, atomic.scratch_beside(out) as discarded:
        yield DatasetWriter(draft)
        if out.exists():
            out.replace(discarded)
        try:
            atomic.commit(draft, out)
        finally:
            if discarded.exists() and not out.exists():
                discarded.replace(out)
