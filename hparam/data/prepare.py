"""Turns a table into a data set in two streaming passes: one to understand it, one to write it."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.errors import HparamError
from hparam.core.settings import PrepareSettings
from hparam.data.columns import Column, ColumnProfile
from hparam.data.manifest import Manifest
from hparam.data.table import Chunk, Table
from hparam.data.writer import DatasetWriter, writing_dataset

log = logging.getLogger(__name__)

_SPLITS = ("training", "validation", "test")


@dataclass(frozen=True, slots=True)
class _Layout:
    """Which columns go into which array."""

    inputs: dict[str, list[Column]]
    targets: dict[str, Column]

    def encode(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        inputs = {
            array: np.stack([column.encode(chunk[column.name]) for column in columns], axis=1)
            for array, columns in self.inputs.items()
        }
        targets = {
            array: column.encode(chunk[column.name]) for array, column in self.targets.items()
        }
        return inputs | targets

    def column_names(self) -> list[str]:
        columns = itertools.chain(*self.inputs.values(), self.targets.values())
        return [column.name for column in columns]

    def manifest(self, arrays_with_gaps: set[str]) -> Manifest:
        arrays: dict[str, dict[str, Any]] = {
            name: {"file": f"{name}.bin", "dtype": "float32", "shape": []}
            for name in (*self.inputs, *self.targets)
        }
        for name, columns in self.inputs.items():
            arrays[name] |= {
                "shape": [len(columns)],
                "columns": [column.name for column in columns],
            }
            if columns[0].kind == "category":
                arrays[name] |= {"dtype": "int32", "categories": [c.labels for c in columns]}
        for name in arrays_with_gaps:
            arrays[name]["missing"] = True

        heads = {
            column.name: {"kind": column.kind, "array": array}
            | ({"classes": column.labels} if column.labels else {})
            for array, column in self.targets.items()
        }
        return Manifest.model_validate({"inputs": [*self.inputs], "arrays": arrays, "heads": heads})


def prepare_table(
    tables: Sequence[Table],
    out: Path,
    *,
    targets: Sequence[str],
    held_out: dict[str, Table],
    settings: PrepareSettings,
    force: bool = False,
) -> None:
    """Write `tables`, split at random except for the splits that `held_out` has tables for."""
    with writing_dataset(out, force=force) as writer:
        layout, n_rows = _understand(tables, list(dict.fromkeys(targets)), settings)
        for table in held_out.values():
            table.require(layout.column_names(), f"which {tables[0].source} has")

        gaps = _write(writer, layout, tables, _assign(n_rows, set(held_out), settings, tables[0]))
        for split, table in held_out.items():
            gaps |= _write(writer, layout, [table], split)
            if split not in writer.n_rows:
                raise HparamError(f"{table.source} has no rows. The {split} split needs some.")
        writer.describe(layout.manifest(gaps))


def _understand(
    tables: Sequence[Table], targets: list[str], settings: PrepareSettings
) -> tuple[_Layout, int]:
    first, drop = tables[0], settings.drop
    first.require(targets, "named by --target")
    first.require(drop, "named to be dropped")
    first.require(settings.kinds, "named under prepare.kinds")
    if "" in first.columns:
        log.warning(f"{first.source} has a column without a name, which is left out.")

    features = [name for name in first.columns if name not in ("", *targets, *drop)]
    if not features:
        raise HparamError(f"{first.source} has no column left to predict from. Keep at least one.")
    for table in tables[1:]:
        table.require([*features, *targets], f"which {first.source} has")
        first.require(sorted({*table.columns} - {"", *drop}), f"which {table.source} has")

    profiles, n_rows = _profile(tables, [*features, *targets])
    columns = [profiles[name].as_input(settings.kinds) for name in features]
    inputs = {
        "numbers": [column for column in columns if column.kind == "number"],
        "categories": [column for column in columns if column.kind == "category"],
    }
    layout = _Layout(
        {array: columns for array, columns in inputs.items() if columns},
        {f"target_{i}": profiles[name].as_target(settings.kinds) for i, name in enumerate(targets)},
    )
    return layout, n_rows


def _profile(tables: Sequence[Table], names: list[str]) -> tuple[dict[str, ColumnProfile], int]:
    n_rows, source = 0, tables[0].source
    profiles = {name: ColumnProfile(source, name) for name in names}
    for chunk in _chunks(tables):
        n_rows += len(chunk[names[0]].rows)
        for name, profile in profiles.items():
            profile.add(chunk[name])

    if n_rows == 0:
        raise HparamError(f"{source} has a header but no rows. Check the file.")
    verdicts = [profile.ends_in_total() for profile in profiles.values()]
    if verdicts.count(True) > verdicts.count(False):
        raise HparamError(f"{source}: the last row is a total of the rows above it. Remove it.")
    return profiles, n_rows


def _assign(
    n_rows: int, given: set[str], settings: PrepareSettings, table: Table
) -> NDArray[np.uint8]:
    """Return each row's index into `_SPLITS`."""
    n_validation = 0 if "validation" in given else round(n_rows * settings.validation_fraction)
    n_test = 0 if given else round(n_rows * settings.test_fraction)
    n_training = n_rows - n_validation - n_test
    if n_training < 1 or (n_validation < 1 and "validation" not in given):
        raise HparamError(
            f"{table.source} has {n_rows} rows, too few to split into training and validation. "
            "Add rows, or change prepare.validation_fraction."
        )

    splits = np.repeat(np.arange(3, dtype=np.uint8), [n_training, n_validation, n_test])
    # RandomState, unlike Generator, gives the same split in every release of numpy.
    np.random.RandomState(settings.seed).shuffle(splits)
    return splits


def _write(
    writer: DatasetWriter, layout: _Layout, tables: Sequence[Table], splits: NDArray[np.uint8] | str
) -> set[str]:
    """Send rows to one named split, or each to its own. Return the arrays with missing values."""
    gaps, n_done = set(), 0
    for chunk in _chunks(tables):
        arrays = layout.encode(chunk)
        gaps |= {name for name, values in arrays.items() if np.isnan(values).any()}
        files = {f"{name}.bin": values for name, values in arrays.items()}
        if isinstance(splits, str):
            writer.append(splits, files)
            continue

        assigned = splits[n_done : n_done + len(arrays["target_0"])]
        n_done += len(assigned)
        for index in np.unique(assigned):
            chosen = {file: values[assigned == index] for file, values in files.items()}
            writer.append(_SPLITS[index], chosen)
    return gaps


def _chunks(tables: Sequence[Table]) -> Iterator[Chunk]:
    return itertools.chain.from_iterable(table.chunks() for table in tables)
