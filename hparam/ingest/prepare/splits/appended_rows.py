"""Sends appended rows to training, but for those whose unit is held out already."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from hparam.data.dataset import Dataset
from hparam.data.keys import Keys, is_among, repeats_are_natural, split_keys
from hparam.data.manifest import Manifest
from hparam.data.memmaps import open_array
from hparam.data.split import Split
from hparam.ingest.keys import SourceKeys
from hparam.ingest.prepare.splits.assignment import SPLITS, TRAINING, Assignment
from hparam.ingest.prepare.splits.first_rows import move_rows, require_apart, source_units
from hparam.ingest.prepare.writer import DatasetWriter
from hparam.schema.units import Unit
from hparam.settings.sources import PrepareSettings

log = logging.getLogger(__name__)


def route(
    writer: DatasetWriter,
    manifest: Manifest,
    before: Dataset,
    draft: Dataset,
    keys: Mapping[str, SourceKeys],
    settings: PrepareSettings,
) -> Unit | None:
    """Divide the draft's training rows, and store its rows' units. Return what a unit now is."""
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

    router = _Router(manifest, before, draft, units)
    if unit and unit.kind in ("group", "time"):
        router.follow_units()
    elif is_checked and not repeats_are_natural(schema, training, schema.served_arrays):
        has_copies = router.follow_originals()
        if has_copies and unit and unit.kind == "row":
            unit = unit.model_copy(update={"kind": "copies"})

    if n_held_out := np.count_nonzero(router.splits):
        log.info(
            f"{n_held_out:,} rows of {keys['training'].source} repeat held-out rows, or share "
            "their group or their time, so they are held out with them."
        )
    move_rows(writer, manifest, router.splits, units)
    return unit


class _Router:
    """Finds the split of each of the draft's training rows, from the rows that have a split."""

    def __init__(
        self, manifest: Manifest, before: Dataset, draft: Dataset, units: dict[str, Keys]
    ) -> None:
        self._manifest, self._before, self._draft, self._units = manifest, before, draft, units
        self.splits: Assignment = np.full(len(units["training"]), TRAINING, np.uint8)

    def follow_units(self) -> None:
        for split, _, units in self._placed():
            self.splits[np.isin(self._units["training"], units)] = split

    def follow_originals(self) -> bool:
        """Give each copy its original's split and unit. Return whether there are any copies."""
        inputs = self._before.schema.served_arrays
        new_keys = split_keys(self._draft.splits["training"], inputs)
        distinct = np.unique(new_keys)
        has_copies = len(distinct) < len(new_keys)

        # The unit of a row alone, or of its copies, is the key of its inputs.
        are_keys = bool(self._manifest.unit and self._manifest.unit.kind != "block")
        for split, rows, units in self._placed():
            keys = units if are_keys else split_keys(rows, inputs)
            originals = np.flatnonzero(is_among(keys, distinct))
            originals = originals[np.argsort(keys[originals])]
            is_copy = is_among(new_keys, keys[originals])
            own = originals[np.searchsorted(keys[originals], new_keys[is_copy])]
            self.splits[is_copy], self._units["training"][is_copy] = split, units[own]
            has_copies |= bool(is_copy.any())
        return has_copies

    def _placed(self) -> Iterator[tuple[int, Split, Keys]]:
        """Yield each split's index, rows and units. The held-out come last, and so prevail."""
        for index, name in enumerate(SPLITS):
            if rows := self._before.splits.get(name):
                yield index, rows, self._stored_units(rows)
            if index != TRAINING and name in self._draft.splits:
                yield index, self._draft.splits[name], self._units[name]

    def _stored_units(self, rows: Split) -> Keys:
        if self._manifest.units is None:
            return rows.all_units()
        return open_array(rows.files[self._manifest.units], "uint64", (), rows.n_rows)
