"""Moves some rows between the training and the validation split, without copying them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hparam.base import archive
from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split, with_main_splits
from hparam.data.keys import Keys, count_earlier, split_keys, with_targets
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.split import Split
from hparam.schema.schema import Schema


@dataclass(frozen=True, kw_only=True, slots=True)
class Exchange:
    """The rows that change splits. They are known by their keys, and so also in data that grows."""

    to_training: Keys
    to_validation: Keys
    by_group: bool
    """Whether a key stands for all of a group's rows, rather than for one row."""

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Return None if there is no such file."""
        with archive.reading(path):
            return archive.load(cls, path) if path.exists() else None

    def save(self, path: Path) -> None:
        archive.save(self, path)

    def validates(self, dataset: Dataset) -> NDArray[np.bool_]:
        """Flag the rows that end up in validation: among training's, and then validation's."""
        flags = [self._leaving(dataset, "training", self.to_validation)]
        if "validation" in dataset.splits:
            flags.append(~self._leaving(dataset, "validation", self.to_training))
        return np.concatenate(flags)

    def applied(self, dataset: Dataset) -> Dataset:
        """Return the data set with the rows moved. If no validation row is left, no split is."""
        if "validation" not in dataset.splits:
            return dataset

        validates, both = self.validates(dataset), joined_split(dataset)
        splits = {
            name: replace(both, file_rows=np.flatnonzero(flags))
            for name, flags in zip(MAIN_SPLITS, (~validates, validates), strict=True)
            if flags.any()
        }
        return with_main_splits(dataset, splits)

    def _leaving(self, dataset: Dataset, name: str, keys: Keys) -> NDArray[np.bool_]:
        split = dataset.splits[name]
        if len(keys) == 0:
            return np.zeros(split.n_rows, bool)
        own = keys_of(split, dataset.schema, by_group=self.by_group)
        return np.isin(own, keys) if self.by_group else matched(own, keys)


def keys_of(split: Split, schema: Schema, *, by_group: bool) -> Keys:
    """Return a key for each row: its group's, or else a hash of its inputs and targets."""
    if by_group:
        return split.all_units().astype(np.uint64)
    return split_keys(split, with_targets(schema))


def matched(keys: Keys, others: Keys) -> NDArray[np.bool_]:
    """Flag the keys that have a partner in `others`. Each of those is the partner of one key."""
    ordered = np.sort(others)
    n_partners = np.searchsorted(ordered, keys, "right") - np.searchsorted(ordered, keys)
    return np.asarray(count_earlier(keys) < n_partners)
