"""Joins the training split and held-out ones, for folds, refits and exchanges of rows."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.split import Index, Split, concatenated
from hparam.schema.schema import Rows


def joined_split(dataset: Dataset) -> Split:
    """Return the training rows and then any validation rows, without copying them."""
    first, second = dataset.splits["training"], dataset.splits.get("validation")
    return first if second is None else _joined(first, second)


def _joined(first: Split, second: Split) -> Split:
    rows = range(first.n_rows + second.n_rows)
    return _Joined(first.arrays, first.files, rows, None, first.n_outputs, parts=(first, second))


def with_validation_joined(dataset: Dataset) -> Dataset:
    """Return a data set that trains on the validation rows too, and has no validation split."""
    return with_main_splits(dataset, {"training": joined_split(dataset)})


def with_all_joined(dataset: Dataset) -> Dataset:
    """Return a data set that trains on the validation and the test rows too, and has neither."""
    others = dict(dataset.splits)
    learnt = [others.pop(name) for name in (*MAIN_SPLITS, "test") if name in others]
    whole = reduce(_joined, (split.unthinned() for split in learnt))
    return replace(dataset, splits={"training": whole} | others)


def with_main_splits(dataset: Dataset, splits: dict[str, Split]) -> Dataset:
    """Return the data set with these in place of its training and validation splits."""
    others = {name: split for name, split in dataset.splits.items() if name not in MAIN_SPLITS}
    return replace(dataset, splits=splits | others)


@dataclass(frozen=True, slots=True)
class _Joined(Split):
    """The rows of one split, and then of another. `arrays` only gives their shapes and types."""

    parts: tuple[Split, ...] = ()

    def prefetch(self, starts: NDArray[np.intp], n_rows: int) -> None:
        first, second = self.parts
        first.prefetch(starts[starts < first.n_rows], n_rows)
        second.prefetch(starts[starts >= first.n_rows] - first.n_rows, n_rows)

    def _read(self, rows: Index) -> Rows:
        numbers = np.r_[rows]
        first, second = self.parts
        is_second = numbers >= first.n_rows
        pieces = first.take(numbers[~is_second]), second.take(numbers[is_second] - first.n_rows)
        places = np.argsort(np.argsort(is_second, kind="stable"))
        return {name: values[places] for name, values in concatenated(pieces).items()}
