"""Sends appended rows to training, except those whose unit is held out already."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hparam.data.dataset import Dataset, open_dataset
from hparam.data.keys import Keys, is_among, split_keys
from hparam.data.manifest import Manifest, SplitEntry
from hparam.data.memmaps import open_array
from hparam.data.split import Split
from hparam.ingest.keys import SourceKeys
from hparam.ingest.prepare.splits.assignment import SPLITS, TRAINING, Assignment
from hparam.ingest.prepare.splits.first_rows import move_rows, require_apart, source_units
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.profiling.checks import check_split
from hparam.profiling.repeats import repeats_are_natural
from hparam.schema.schema import Schema
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)

Placed = Iterator[tuple[int, Split, Keys]]
"""For each set of rows that has a split: its index into `SPLITS`, the rows, and their units."""


def extend(
    writer: DatasetWriter,
    manifest: Manifest,
    out: Path,
    keys: Mapping[str, SourceKeys],
    settings: PrepareSettings,
) -> Manifest:
    """Check the draft's rows, divide them and store their units. Return `manifest` with them."""
    draft = open_dataset(writer.folder)
    for name, rows in draft.splits.items():
        check_split(draft.schema, rows, is_whole=name not in manifest.splits)

    before = open_dataset(out)
    schema, unit, training = before.schema, before.schema.unit, before.splits["training"]
    # A block of new rows must not get the number of an old one.
    n_before = sum(x.n_rows for x in before.splits.values()) + (2 * unit.n_rows if unit else 0)
    units = {
        name: source_units(schema, x, keys[name], n_before) for name, x in draft.splits.items()
    }
    is_checked = settings.split != "random"
    for name, rows in draft.splits.items():
        if is_checked and name != "training":
            learnt = training, training.all_units()
            require_apart(schema, learnt, (rows, units[name]), keys[name].source)

    placed = _placed(manifest, before, draft, units)
    splits = np.full(len(units["training"]), TRAINING, np.uint8)
    if unit and unit.kind in ("group", "time"):
        for split, _, known_units in placed:
            splits[np.isin(units["training"], known_units)] = split
    elif is_checked and not repeats_are_natural(schema, training, schema.served_arrays):
        has_copies = _follow_originals(schema, draft, placed, splits, units["training"])
        if has_copies and unit and unit.kind == "row":
            unit = unit.model_copy(update={"kind": "copies"})

    if n_held_out := np.count_nonzero(splits):
        log.info(
            f"{n_held_out:,} rows of {keys['training'].source} repeat held-out rows, or share "
            "their group or their time, so they are held out with them."
        )
    move_rows(writer, manifest, splits, units)
    changes: dict[str, object] = {"unit": unit}
    if "validation" in keys and manifest.drawn_by in ("rows", "groups", "blocks"):
        changes["drawn_by"] = None  # The user's own validation rows are not pooled unasked.
    return _grown(manifest.model_copy(update=changes), writer)


def _grown(before: Manifest, writer: DatasetWriter) -> Manifest:
    added, splits = writer.describe(before), dict(before.splits)
    for name in added.splits:
        n_before = splits.get(name, SplitEntry()).rows or 0
        splits[name] = SplitEntry(folder=name, rows=n_before + writer.n_rows[name])
    return added.model_copy(update={"splits": splits})


def _follow_originals(
    schema: Schema, draft: Dataset, placed: Placed, splits: Assignment, units: Keys
) -> bool:
    """Give each new copy its original's split and unit, in place. Return whether there are any."""
    new_keys = split_keys(draft.splits["training"], schema.served_arrays)
    distinct = np.unique(new_keys)
    has_copies = len(distinct) < len(new_keys)

    # The unit of a row alone, or of its copies, is the key of its inputs.
    are_keys = schema.unit and schema.unit.kind != "block"
    for split, rows, known_units in placed:
        keys = known_units if are_keys else split_keys(rows, schema.served_arrays)
        originals = np.flatnonzero(is_among(keys, distinct))
        originals = originals[np.argsort(keys[originals])]
        is_copy = is_among(new_keys, keys[originals])
        own = originals[np.searchsorted(keys[originals], new_keys[is_copy])]
        splits[is_copy], units[is_copy] = split, known_units[own]
        has_copies |= bool(is_copy.any())
    return has_copies


def _placed(manifest: Manifest, before: Dataset, draft: Dataset, units: dict[str, Keys]) -> Placed:
    """Yield the rows that have a split already. The held-out come last, and so prevail."""
    for index, name in enumerate(SPLITS):
        if (rows := before.splits.get(name)) and manifest.units:
            yield index, rows, open_array(rows.files[manifest.units], "uint64", (), rows.n_rows)
        elif rows:
            yield index, rows, rows.all_units()
        if index != TRAINING and name in draft.splits:
            yield index, draft.splits[name], units[name]
