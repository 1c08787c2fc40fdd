"""Pools the training and validation rows, and assigns each to a fold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset
from hparam.data.joined import joined_split, with_main_splits
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.split import Split, concatenated
from hparam.schema.schema import FOLD, UNIT, Rows, Schema, n_rows_in


def may_pool_unasked(dataset: Dataset) -> bool:
    """Return whether `prepare` drew the validation rows at random, in units that are known."""
    if dataset.drawn_by == "groups":
        return not dataset.schema.windows and _has_known_groups(dataset)
    return dataset.drawn_by in ("rows", "blocks")


def max_folds(dataset: Dataset) -> int:
    """Return how many folds there can be: one for each unit."""
    units = _pooled_units(dataset)
    return joined_split(dataset).n_rows if units is None else len(np.unique(units))


def pooled(dataset: Dataset, n_folds: int) -> Dataset:
    """Return a data set whose training and validation splits both hold all the rows of the two.

    The array `FOLD` names each row's fold, which is the same each time. One fold changes nothing.
    """
    if n_folds == 1:
        return dataset
    if dataset.schema.windows:
        raise HparamError(
            f"folds is {n_folds}, but the rows of {dataset.source} are overlapping windows, so "
            "each fold would learn the others' steps. Set folds=1."
        )

    units = _pooled_units(dataset)
    if dataset.drawn_by == "groups" and units is None:
        raise HparamError(
            f"{dataset.source} has rows whose groups are not known, so folds could split a group. "
            "Prepare all the rows again, or set folds=1."
        )
    if max_folds(dataset) < n_folds:
        raise HparamError(
            f"folds is {n_folds}, but {dataset.source} has only {max_folds(dataset)} "
            f"{'rows' if units is None else 'groups'}. Give fewer folds."
        )

    both = joined_split(dataset)
    rows = concatenated(both.blocks())
    rows.pop(UNIT, None)
    classes = classes_of(dataset.schema, rows)
    if dataset.drawn_by in ("order", "time", "files"):  # Neighbouring rows tend to be alike.
        folds = consecutive_folds(classes, n_folds)
    elif units is None:
        folds = stratified_folds(classes, n_folds)
    elif dataset.schema.unit and dataset.schema.unit.kind == "copies":
        folds = stratified_unit_folds(units, classes, n_folds)
    else:
        folds = _group_folds(units, classes, n_folds)

    rows[FOLD] = folds.astype(np.int32)
    units_at = None if units is None else units.__getitem__
    split = Split.of(rows, both.files, n_outputs=both.n_outputs, units=units_at)
    return with_main_splits(dataset, dict.fromkeys(MAIN_SPLITS, split))


def _has_known_groups(dataset: Dataset) -> bool:
    """Return whether every pooled row has a group. `Dataset.groups` may lack appended rows."""
    if dataset.groups is None:
        return dataset.splits["training"].units is not None
    return len(dataset.groups) == joined_split(dataset).n_rows


def _pooled_units(dataset: Dataset) -> NDArray[Any] | None:
    """Return each pooled row's unit, unless each row is independent or that is not known."""
    if dataset.splits["training"].units:
        return np.concatenate([dataset.splits[name].all_units() for name in MAIN_SPLITS])
    return dataset.groups if _has_known_groups(dataset) else None


def classes_of(schema: Schema, rows: Rows) -> NDArray[np.intp]:
    """Number the rows' classes, by the first head with one label a row. Without one, all are 0."""
    for head in schema.heads.values():
        if head.rules.has_labels and head.n_elements == 1:
            labels = rows[head.array].ravel()
            return np.searchsorted(np.unique(labels), labels)
    return np.zeros(n_rows_in(rows), np.intp)


def stratified_folds(classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Return stratified folds: each class's rows are shared evenly, in a random order."""
    # RandomState, unlike Generator, gives the same folds in every version of numpy.
    shuffled = np.random.RandomState(0).permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(len(folds)) % n_folds
    return folds


def stratified_unit_folds(
    units: NDArray[Any], classes: NDArray[np.intp], n_folds: int
) -> NDArray[np.intp]:
    """Return folds that are stratified by each unit's first row. Its other rows follow that one."""
    _, firsts, codes = np.unique(units, return_index=True, return_inverse=True)
    folds, in_order = np.empty(len(units), np.intp), np.sort(firsts)
    folds[in_order] = stratified_folds(classes[in_order], n_folds)
    return folds[firsts[codes]]


def consecutive_folds(classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Return stratified folds in which each fold's rows of a class are consecutive."""
    by_class = np.argsort(classes, kind="stable")
    in_turn = np.arange(len(classes)) % n_folds
    folds = np.empty(len(classes), np.intp)
    folds[by_class] = in_turn[np.lexsort((in_turn, classes[by_class]))]
    return folds


def _group_folds(groups: NDArray[Any], classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Give each group, largest first, to the fold that so far has least of the group's classes."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(classes[np.argsort(codes, kind="stable")], sizes.cumsum()[:-1])
    row_shares = 1 / np.bincount(classes)
    held = np.zeros((n_folds, len(row_shares)))  # The share of each class that each fold has.

    shuffled = np.random.RandomState(0).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), np.intp)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        own = members[group]
        fold = np.lexsort((held.sum(axis=1), held[:, own] @ row_shares[own]))[0]
        np.add.at(held[fold], own, row_shares[own])
        fold_of_group[group] = fold
    return fold_of_group[codes]
