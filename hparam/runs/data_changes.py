"""Notices that a run's data has changed, and either refuses it or fits it to the same model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hparam.base.errors import HparamError, listing, option
from hparam.data.dataset import CHECKSUM, Dataset, open_for_study
from hparam.data.locate import locate
from hparam.data.memmaps import has_npy_header
from hparam.data.recoding import recoder
from hparam.data.split import Split
from hparam.profiling.checks import check_rows
from hparam.schema.schema import UNIT, Rows, Schema, n_rows_in
from hparam.schema.windows import of_steps
from hparam.settings.settings import TrainSettings
from hparam.study.folders import RunFolder
from hparam.study.records import RunRecord

_N_HASHED_ROWS = 64
_IGNORED_FIELDS: Any = {
    "arrays": {"__all__": {"file_name", "missing", "is_precise"}},
    "heads": {"__all__": {"n_outputs"}},
    "is_scaled_globally": True,
    "dialect": True,
    "unit": True,
}


@dataclass(frozen=True, slots=True)
class SplitDigest:
    """A hash of some of a split's rows. It recognises the split after rows are appended."""

    n_rows: int
    digest: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FollowState:
    """What `hparam train --follow` knows of its data. Checkpoints store these fields."""

    path: str
    """The data set's path, with links resolved."""
    marks: dict[str, SplitDigest]
    """The digest of each split."""
    origin: int = 0
    """The number of rows trained when the training split last changed."""
    allowed_rows: int = 0
    """The number of rows trained at which training waits for new data."""


def allowed_after(
    allowed_rows: int, *, rows_seen: int, n_new: int, n_rows: int, settings: TrainSettings
) -> int:
    """Return the new `allowed_rows` after `n_new` rows were added, making `n_rows` in all."""
    credit = max(allowed_rows - rows_seen, 0) + settings.rows_per_new_row * n_new
    max_credit = settings.max_credit or settings.rows_per_new_row * n_rows
    return rows_seen + round(min(credit, max_credit))


class _Stamp(NamedTuple):
    inode: int
    n_bytes: int
    modified: int


class WatchedDataset:
    """An open data set that can tell whether its files have changed since it was opened."""

    def __init__(self, dataset: Dataset, path: Path) -> None:
        self.dataset = dataset
        self._stamps = {file: _stamp(file) for file in _mapped_bytes(dataset)}
        # hparam appends to the raw files that it has prepared. That does not change earlier rows.
        is_prepared = locate(path).manifest.prepared
        self._may_grow = {x for x in self._stamps if is_prepared and not has_npy_header(x)}
        self.sampled_fingerprint = dataset.fingerprint()

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """The hashes that a run stores. They cover every row, so they take a pass over the data."""
        return self.sampled_fingerprint | self.dataset.checksums()

    def check(self) -> None:
        """Raise HparamError if the data has changed. Rows that hparam appended are no change."""
        now = {file: _stamp(file) for file in self._stamps}
        changed = [file for file, stamp in now.items() if stamp != self._stamps[file]]
        if not changed:
            return

        altered = [file for file in changed if not self._may_have_grown(file, now[file])]
        if altered or self.dataset.fingerprint() != self.sampled_fingerprint:
            names = listing((file.resolve() for file in altered or changed), limit=3)
            raise HparamError(
                f"{names} changed while in use. No result from the changed data is kept. "
                "Restore the data and run the same command again, or start over on the new data."
            )
        self._stamps = now

    def _may_have_grown(self, file: Path, now: _Stamp | None) -> bool:
        before = self._stamps[file]
        if not (now and before and file in self._may_grow):
            return False
        return now.inode == before.inode and now.n_bytes >= _mapped_bytes(self.dataset)[file]


def _stamp(file: Path) -> _Stamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def _mapped_bytes(dataset: Dataset) -> dict[Path, int]:
    """Return the number of mapped bytes of each file that holds rows or row numbers."""
    sizes: dict[Path, int] = {}
    for split in (dataset.steps or dataset).splits.values():
        sizes |= {split.files[name].absolute(): x.nbytes for name, x in split.arrays.items()}
        index = split.file_rows
        while isinstance(index, np.ndarray) and isinstance(index.base, np.ndarray):
            index = index.base
        if isinstance(index, np.memmap):
            sizes[Path(str(index.filename))] = index.nbytes
    return sizes


def reopen(
    folder: RunFolder, record: RunRecord, *, may_have_grown: bool = True, reads_all: bool = True
) -> WatchedDataset:
    """Open the rows that a study or a training was started on, or refuse data that lacks them.

    Unless it `reads_all`, it compares only some rows of a large split.
    """
    path = folder.dataset_path(record)
    before = record.fingerprint
    whole = open_for_study(path, record.settings)
    watch = WatchedDataset(as_when_started(whole, before) if may_have_grown else whole, path)

    now = watch.fingerprint if reads_all else watch.sampled_fingerprint
    # A checksum takes a pass over the data, so either side may lack it.
    skipped = {part for part in before.keys() ^ now.keys() if part.startswith(CHECKSUM)}
    changed = [x for x in before | now if before.get(x) != now.get(x) and x not in skipped]
    # Appending changes the manifest if a new row has an array's first missing value.
    is_appended = changed == ["its manifest"] and _sizes(whole) != _sizes(watch.dataset)
    if changed and not is_appended:
        raise HparamError(
            f"{path} is not the data that {folder} was started on. It differs in "
            f"{listing(changed, limit=3)}. Give the original with {option('data')}, "
            f"{folder.start_another}."
        )
    return watch


def has_split_of(dataset: Dataset, name: str, fingerprint: Mapping[str, str]) -> bool:
    """Return whether a split starts with the rows that it had when the fingerprint was taken."""
    own = as_when_started(dataset, fingerprint).fingerprint()
    parts = [part for part in fingerprint if part.endswith(f" in the {name} split")]
    return any(own.get(part) == fingerprint[part] for part in parts) and all(
        own[part] == fingerprint[part] for part in parts if part in own
    )


def as_when_started(dataset: Dataset, fingerprint: Mapping[str, str]) -> Dataset:
    """Return the data set without the rows that were appended after the fingerprint was taken."""
    splits = {
        name: replace(split, file_rows=split.file_rows[: int(n_rows)])
        for name, split in dataset.splits.items()
        if (n_rows := fingerprint.get(f"the number of {name} rows"))
    }
    return replace(dataset, splits=splits)


def _sizes(dataset: Dataset) -> dict[str, int]:
    return {name: split.n_rows for name, split in dataset.splits.items()}


def digests_of(dataset: Dataset) -> dict[str, SplitDigest]:
    return {name: _digest(split, split.n_rows) for name, split in dataset.splits.items()}


def n_known_rows(split: Split, earlier: SplitDigest | None) -> int:
    """Return how many rows `earlier` covers, or 0 if the split no longer starts with them."""
    if earlier and earlier.n_rows <= split.n_rows and _digest(split, earlier.n_rows) == earlier:
        return earlier.n_rows
    return 0


def _digest(split: Split, n_rows: int) -> SplitDigest:
    rows = split.take(np.linspace(0, n_rows - 1, _N_HASHED_ROWS, dtype=np.intp))
    digest = hashlib.sha256(b"".join(rows[name].tobytes() for name in sorted(rows.keys() - {UNIT})))
    return SplitDigest(n_rows, digest.hexdigest()[:16])


def recoded(dataset: Dataset, schema: Schema, place: Path) -> Dataset:
    """Return the data set converted to a model's `schema`. Refuse data that does not fit it."""
    own, wanted = (each.model_dump(exclude=_IGNORED_FIELDS) for each in (dataset.schema, schema))
    if own == wanted:
        steps = dataset.steps and replace(dataset.steps, schema=of_steps(schema))
        return replace(dataset, schema=schema, steps=steps)
    convert = recoder(dataset.schema, schema, place)

    def recode(rows: Rows) -> Rows:
        return {name: x.astype(schema.arrays[name].dtype) for name, x in convert(rows).items()}

    for name, values in convert(dataset.splits["training"].take(np.arange(1))).items():
        array = schema.arrays[name]
        is_lossless = np.can_cast(values.dtype, array.dtype) or np.dtype(array.dtype).kind == "f"
        if values.shape[1:] != array.shape or not is_lossless:
            raise HparamError(
                f"{place} does not suit the model: {name!r} has {values.dtype} rows of shape "
                f"{list(values.shape[1:])}, not {np.dtype(array.dtype)} of {list(array.shape)}. "
                "Write it with the model's type and shape."
            )
    splits = {name: replace(split, recode=recode) for name, split in dataset.splits.items()}
    return replace(dataset, schema=schema, splits=splits)


def check_new_rows(
    dataset: Dataset, n_known: Mapping[str, int], place: Path, heartbeat: Callable[[], None]
) -> None:
    """Raise HparamError for an invalid row after the first `n_known` of each split."""
    dataset = dataset.steps or dataset  # There are no fewer known steps than known windows.
    for name, split in dataset.splits.items():
        first_row = n_known[name]
        for rows in replace(split, file_rows=split.file_rows[first_row:]).blocks():
            heartbeat()
            check_rows(rows, dataset.schema, Path(f"{place} ({name})"), first_row)
            first_row += n_rows_in(rows)
