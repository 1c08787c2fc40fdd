"""Opens a data set in place, and checks its sizes and shapes but not its values."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data.locate import Located, locate
from hparam.data.manifest import MAIN_SPLITS, DrawnBy, check_row_size
from hparam.data.memmaps import open_array
from hparam.data.resolve import resolve_schema, with_outputs
from hparam.data.split import Split
from hparam.data.split_files import open_split, require_disjoint
from hparam.data.units import window_units
from hparam.data.windows import window_starts, window_views
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.windows import of_windows, stored_name
from hparam.settings.settings import Settings

CHECKSUM = "the checksum of the"
"""Starts the names of the parts that `Dataset.checksums` gives."""

_FINGERPRINT_BYTES = 2**25
_FINGERPRINT_ROWS = 1024
_SAMPLE_ROWS = 2**15
_SAMPLE_OUTPUTS = 2**21
_SAMPLE_WINDOW_OUTPUTS = 2**19  # Windows overlap, so more of them would say little more.
_SAMPLE_VALUES = 2**24


@dataclass(frozen=True, slots=True)
class Dataset:
    source: str
    """Where its manifest came from."""
    schema: Schema
    splits: dict[str, Split]
    """Training comes first, then validation if there is any."""
    drawn_by: DrawnBy | None = None
    groups: NDArray[Any] | None = None
    """The group of each training row and then of each validation row, if those have no units."""
    steps: "Dataset | None" = None
    """If the rows are windows, the same data as it is stored: one row for each time step."""

    @property
    def watched_splits(self) -> dict[str, Split]:
        """Extra validation splits. They are scored at each evaluation, but affect no decision."""
        usual = (*MAIN_SPLITS, "test")
        return {name: split for name, split in self.splits.items() if name not in usual}

    def fingerprint(self) -> dict[str, str]:
        """Return a hash or a count for each part of the data. Moving the files changes none.

        A small split is hashed whole, and a large one by some evenly spaced rows.
        """
        # Defaults are left out, so that a key added by a later version changes nothing.
        ignored: Any = {
            "arrays": {"__all__": {"file_name", "is_precise"}},
            "heads": {"__all__": {"n_outputs"}},
            "is_scaled_globally": True,
            "dialect": True,
            "unit": True,
            "windows": {"pace", "ends"},
        }
        meaning = self.schema.model_dump_json(exclude=ignored, exclude_defaults=True)
        parts = {"its manifest": hashlib.sha256(meaning.encode()).hexdigest()[:16]}
        for name, split in self.splits.items():
            if split.n_rows * split.row_bytes <= _FINGERPRINT_BYTES:
                blocks = split.blocks()
            else:
                n_rows = min(max(_FINGERPRINT_BYTES // split.row_bytes, 2), _FINGERPRINT_ROWS)
                blocks = iter([split.take_evenly(n_rows)])

            parts[f"the number of {name} rows"] = str(split.n_rows)
            for array, digest in _digests(blocks, split.arrays).items():
                parts[f"{array!r} in the {name} split"] = digest
        return parts

    def checksums(self) -> dict[str, str]:
        """Return a hash of all of each split that `fingerprint` only samples. It reads them."""
        found = {}
        for name, split in self.splits.items():
            if split.n_rows * split.row_bytes > _FINGERPRINT_BYTES:
                stored = _as_stored(split)
                blocks = tracked(stored.blocks(), "Hashing", n_rows_in, stored.n_rows)
                digests = "".join(_digests(blocks, stored.arrays).values())
                found[f"{CHECKSUM} {name} rows"] = hashlib.sha256(digests.encode()).hexdigest()[:16]
        return found

    def validation_sample(self) -> Split:
        """Copy the same random validation rows each time: all of them, unless there are many.

        Without a validation split, they are training rows.
        """
        split = self.splits.get("validation", self.splits["training"])
        n_outputs = self.schema.n_outputs
        max_outputs = _SAMPLE_WINDOW_OUTPUTS if self.schema.windows else _SAMPLE_OUTPUTS
        n_rows = min(_SAMPLE_ROWS, max_outputs // n_outputs, _SAMPLE_VALUES // split.row_values)
        return Split.of(split.sample(n_rows), split.files, n_outputs=n_outputs)


def _digests(blocks: Iterable[Rows], names: Iterable[str]) -> dict[str, str]:
    digests = {name: hashlib.sha256() for name in names}
    for rows in blocks:
        for name, digest in digests.items():
            digest.update(rows[name].data)
    return {name: digest.hexdigest()[:16] for name, digest in digests.items()}


def _as_stored(split: Split) -> Split:
    """Return the steps that a split's windows span, or any other split as it is."""
    if split.steps is None:
        return split
    first, last = sorted(int(split.file_rows[i]) for i in (0, split.n_rows - 1))
    return Split(split.steps, {}, range(first, last + split.span))


def open_dataset(path: Path, head_weights: Mapping[str, float] | None = None) -> Dataset:
    """Map the arrays that the inputs and the enabled heads use. It reads almost no data."""
    located = locate(path)
    dataset = _open_stored(located, head_weights)
    if located.manifest.windows:
        dataset = _as_windows(dataset, located)
    return replace(dataset, schema=with_outputs(dataset.schema))


def open_stored(path: Path, head_weights: Mapping[str, float] | None = None) -> Dataset:
    """Open a data set with its rows as they are stored. Those of a series are its time steps."""
    return _open_stored(locate(path), head_weights)


def _open_stored(located: Located, head_weights: Mapping[str, float] | None) -> Dataset:
    manifest, source = located.manifest, located.source
    if "training" not in manifest.splits:
        raise HparamError(f"{source} has no training split. Add [splits.training].")

    training = open_split(located, "training", like=None)
    names = sorted(manifest.splits, key=lambda name: name != "validation")
    others = {name: open_split(located, name, training) for name in names if name != "training"}
    require_disjoint(training, others, source)

    schema = resolve_schema(manifest, training, source).reweighted(head_weights or {})
    splits = {"training": training} | others
    for name, split in splits.items():
        used = {array: split.arrays[array] for array in schema.used_arrays}
        splits[name] = replace(split, arrays=used, n_outputs=schema.n_outputs)
        if manifest.units and schema.unit and schema.unit.kind != "row":
            splits[name] = replace(splits[name], units=split.arrays[manifest.units].__getitem__)

    groups = open_array(located.root / manifest.groups) if manifest.groups else None
    return Dataset(source, schema, splits, manifest.drawn_by, groups)


def _as_windows(steps: Dataset, located: Located) -> Dataset:
    windows = located.manifest.windows
    assert windows
    schema = of_windows(steps.schema, windows, steps.source)
    for name, array in schema.arrays.items():
        check_row_size(array.shape, f"{steps.source}: with its windows, {name!r}")

    splits = {}
    for name, split in steps.splits.items():
        entry = located.manifest.splits[name]
        stride = entry.stride or windows.stride
        start, stop = entry.range or (0, n_rows_in(split.arrays))
        runs = np.array(entry.runs or [[0, start, stop]])
        starts = window_starts(runs, windows, stride)
        if len(starts) == 0:
            raise HparamError(
                f"{steps.source}: splits.{name} has too few steps for one window, which takes "
                f"{windows.span:,} with its target. Give it more, or shorten the window."
            )
        splits[name] = Split(
            window_views(split.arrays, schema),
            {array: split.files[stored_name(schema, array)] for array in schema.arrays},
            starts,
            n_outputs=schema.n_outputs,
            stride=stride,
            units=window_units(runs, windows, are_whole=steps.drawn_by in ("groups", "files")),
            steps=split.arrays,
            span=windows.span,
            every_window=window_starts(runs, windows, windows.stride) if entry.stride else None,
        )
    return replace(steps, schema=schema, splits=splits, steps=steps)


def open_for_study(path: Path, settings: Settings) -> Dataset:
    """Open a data set with the settings' head weights, and their choice of validation split."""
    dataset = open_dataset(path, settings.head_weights)
    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    if settings.validate_on_larger and validation and training.n_rows > validation.n_rows:
        swapped = {"training": validation, "validation": training}
        groups = None if dataset.groups is None else np.roll(dataset.groups, -training.n_rows)
        return replace(dataset, splits=dataset.splits | swapped, groups=groups)
    return dataset
