"""Divides the rows of a new data set's draft among its splits, and stores each row's unit.

Until then, all the rows of the main source are the draft's training split.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError, option, setting
from hparam.data.dataset import open_dataset
from hparam.data.keys import Keys, is_among, split_keys, with_targets
from hparam.data.manifest import UNITS, ArrayEntry, Manifest, SplitEntry
from hparam.data.split import Split
from hparam.data.units import units_of
from hparam.ingest.keys import GROUP, SourceKeys
from hparam.ingest.prepare.splits import assignment
from hparam.ingest.prepare.splits.assignment import SPLITS, TRAINING, VALIDATION, Assignment
from hparam.ingest.prepare.splits.units import Draw, UnitFinder
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.profiling.repeats import MAX_REPEATED_SHARE, repeats_are_natural
from hparam.schema.schema import Schema, n_rows_in
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

_FEW_REPEATS = 2
_DRAWN_UNITS = {"time": "different times", "order": "rows"}


class GroupFound(Exception):  # noqa: N818
    """An input turns out to name groups, so the table must be written again without it."""

    def __init__(self, column: str) -> None:
        self.column = column


def divide(
    writer: DatasetWriter,
    manifest: Manifest,
    keys: Mapping[str, SourceKeys],
    settings: PrepareSettings,
) -> Manifest:
    """Draw the splits that have no source among `keys`. Return the manifest to describe."""
    draft = open_dataset(writer.folder)
    given, source = keys.keys() - {"training"}, keys["training"].source
    finder = UnitFinder(draft.schema, draft.splits["training"], keys["training"], settings)
    if not given and (column := finder.hidden_group()):
        raise GroupFound(column)

    draw, shares = finder.draw(), assignment.split_shares(given, settings)
    if draw.by in ("time", "order"):
        splits = assignment.by_order(draw.keys, shares)
    else:
        drawn = assignment.even_draws if draw.by == "blocks" else assignment.random_draws
        splits = assignment.by_draws(drawn(draw.keys, settings.seed), finder.classes, shares)
    if (splits == TRAINING).sum() < 2 or (shares[VALIDATION] and VALIDATION not in splits):
        raise HparamError(
            f"{source} has too few {_DRAWN_UNITS.get(draw.by, draw.by)} to split into training and "
            f"validation. Add some, give a file with {option('validation')}, or change "
            "prepare.validation_fraction."
        )
    if splits.any():
        _announce(draw, source, settings)

    schema, units = draft.schema.model_copy(update={"unit": draw.unit}), {"training": draw.units}
    for name in given:
        units[name] = source_units(schema, draft.splits[name], keys[name])
        if settings.split != "random":
            held_out = draft.splits[name], units[name]
            require_apart(schema, (finder.rows, draw.units), held_out, keys[name].source)

    drawn_by = draw.by if VALIDATION in splits else None
    manifest = manifest.model_copy(update={"drawn_by": drawn_by, "unit": draw.unit})
    if manifest.splits["training"].files:
        return _index_rows(writer.folder, manifest, splits, units)
    manifest = _with_units_array(manifest)
    move_rows(writer, manifest, splits, units)
    return manifest


def _announce(draw: Draw, source: str, settings: PrepareSettings) -> None:
    """Say what is held out, where the settings did not ask for it."""
    shared = f"Neighbouring rows of {source} share their errors, so"
    if draw.by == "blocks":
        finding = f"{shared} blocks of about {draw.unit.n_rows:,} rows are held out"
    elif draw.by == "time" and not settings.time:
        finding = f"{shared} the rows with the latest {draw.unit.columns[0]!r} are held out"
    elif draw.by == "rows" and (share := _share_of_copies(draw)) > MAX_REPEATED_SHARE:
        finding = (
            f"{share:.0%} of the rows of {source} repeat another's inputs, and share its split"
        )
    else:
        return
    log.info(
        f"{finding}. If new rows will be as close to the old ones, add "
        f"{setting('prepare.split', 'random')}."
    )


def _share_of_copies(draw: Draw) -> float:
    return 1 - len(np.unique(draw.units)) / len(draw.units) if draw.unit.kind == "copies" else 0.0


def source_units(schema: Schema, rows: Split, keys: SourceKeys, first_row: int = 0) -> Keys:
    """Return the units of all the rows of a held-out or an appended source."""
    if (groups := keys.get(GROUP)) is not None:
        return groups
    units = []
    for block in rows.blocks():
        units.append(units_of(schema, block, first_row))
        first_row += n_rows_in(block)
    return np.concatenate(units)


def require_apart(
    schema: Schema, training: tuple[Split, Keys], held_out: tuple[Split, Keys], source: str
) -> None:
    """Refuse a held-out source that overlaps training. Each side is its rows and their units."""
    (training_rows, training_units), (rows, units) = training, held_out
    if schema.unit and schema.unit.kind == "group":
        if n_shared := np.isin(units, training_units).sum():
            raise HparamError(
                f"{source} has {n_shared:,} rows of groups that training has too, so its scores "
                "would be too good. Remove those groups from one side, or leave out prepare.group."
            )
        return

    names = with_targets(schema)
    is_learnt = is_among(split_keys(rows, names), np.sort(split_keys(training_rows, names)))
    is_many = is_learnt.sum() > max(MAX_REPEATED_SHARE * len(is_learnt), _FEW_REPEATS)
    if is_many and not repeats_are_natural(schema, training_rows, names):
        raise HparamError(
            f"{source} has {is_learnt.sum():,} rows that training has too, from data row "
            f"{is_learnt.argmax() + 1:,} on, so its scores would be too good. Remove them, or "
            f"add {setting('prepare.split', 'random')} if new rows will repeat old ones as often."
        )


def _with_units_array(manifest: Manifest) -> Manifest:
    name = "units"
    while name in manifest.arrays:
        name += "_"
    entry = ArrayEntry(file=f"{name}.bin", dtype="uint64", shape=())
    return manifest.model_copy(update={"units": name, "arrays": manifest.arrays | {name: entry}})


def move_rows(
    writer: DatasetWriter, manifest: Manifest, splits: Assignment, units: Mapping[str, Keys]
) -> None:
    """Write each split's units, and move the training split's rows to the `splits` they are for."""
    if manifest.units:
        for split, values in units.items():
            values.tofile(writer.folder / split / str(manifest.arrays[manifest.units].file))
    if not splits.any():
        return

    for path in (writer.folder / "training").iterdir():
        _move_rows_of(path, splits)
    writer.n_rows["training"] = 0
    writer.n_rows.update(dict(zip(SPLITS, np.bincount(splits, minlength=3).tolist(), strict=True)))


def _move_rows_of(path: Path, splits: Assignment) -> None:
    """Close the gaps as the held-out rows leave, so that the disk never holds the file twice."""
    rows = np.memmap(path, np.uint8).reshape(len(splits), -1)
    n_kept = n_read = 0
    for block in Split.of({"bytes": rows}).blocks():
        values, own = block["bytes"], splits[n_read : n_read + n_rows_in(block)]
        for index in np.unique(own[own != TRAINING]):
            target = path.parent.with_name(SPLITS[index]) / path.name
            target.parent.mkdir(exist_ok=True)
            with target.open("ab") as file:
                file.write(values[own == index].data)

        kept = values[own == TRAINING]
        rows[n_kept : n_kept + len(kept)] = kept
        n_kept, n_read = n_kept + len(kept), n_read + len(own)
    os.truncate(path, n_kept * rows.shape[1])


def _index_rows(
    folder: Path, manifest: Manifest, splits: Assignment, units: Mapping[str, Keys]
) -> Manifest:
    """List each drawn split's rows of the main source's files, which stay in place."""
    entries = dict(manifest.splits)
    if manifest.unit and manifest.unit.kind != "row":
        manifest = _with_units_array(manifest)
        for split, values in units.items():
            np.save(folder / UNITS.format(split), values)
            files = entries[split].files | {str(manifest.units): UNITS.format(split)}
            entries[split] = SplitEntry(files=files)

    files = entries["training"].files
    for index, split in enumerate(SPLITS):
        rows = np.flatnonzero(splits == index)
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            entries[split] = SplitEntry(files=files, range=[int(rows[0]), int(rows[-1]) + 1])
        elif len(rows):
            np.save(folder / f"{split}_rows.npy", rows.astype(np.min_scalar_type(len(splits))))
            entries[split] = SplitEntry(files=files, index=f"{split}_rows.npy", rows=len(splits))
    return manifest.model_copy(update={"splits": {x: entries[x] for x in SPLITS if x in entries}})
