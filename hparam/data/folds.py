"""Pools the training and validation rows, and deals them into folds."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.split import Split
from hparam.schema.schema import FOLD, Rows, Schema, n_rows_in


def n_pooled_rows(dataset: Dataset) -> int:
    return sum(dataset.splits[name].n_rows for name in MAIN_SPLITS)


def may_pool_unasked(dataset: Dataset) -> bool:
    """Return whether `prepare` drew the validation rows at random, singly or by known groups."""
    return dataset.drawn_by == "rows" or _groups(dataset) is not None


def most_folds(dataset: Dataset) -> int:
    """Return how many rows or groups there are to deal."""
    groups = _groups(dataset)
    return n_pooled_rows(dataset) if groups is None else len(np.unique(groups))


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
    groups = _groups(dataset)
    if dataset.drawn_by == "groups" and groups is None:
        raise HparamError(
            f"{dataset.source} has rows whose groups are not known, so folds could split a group. "
            "Prepare all the rows again, or set folds=1."
        )
    if most_folds(dataset) < n_folds:
        raise HparamError(
            f"folds is {n_folds}, but {dataset.source} has only {most_folds(dataset)} "
            f"{'rows' if groups is None else 'groups'} to deal. Give fewer folds."
        )

    blocks = [rows for name in MAIN_SPLITS for rows in dataset.splits[name].blocks()]
    rows = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    classes = _classes(dataset.schema, rows)
    if groups is not None:
        folds = _deal_groups(groups, classes, n_folds)
    elif dataset.drawn_by in ("order", "time", "files"):  # Neighbouring rows tend to be alike.
        folds = _cut_into_runs(classes, n_folds)
    else:
        folds = _deal_rows(classes, n_folds)

    training = dataset.splits["training"]
    arrays = rows | {FOLD: folds.astype(np.int32)}
    split = Split(arrays, training.files, range(len(folds)), n_outputs=training.n_outputs)
    return replace(dataset, splits=dataset.splits | dict.fromkeys(MAIN_SPLITS, split))


def _groups(dataset: Dataset) -> NDArray[Any] | None:
    """Return each pooled row's group, unless there are none, or rows have been appended."""
    is_whole = dataset.groups is not None and len(dataset.groups) == n_pooled_rows(dataset)
    return dataset.groups if is_whole else None


def _classes(schema: Schema, rows: Rows) -> NDArray[np.intp]:
    """Number the rows' classes, by the first head with one label a row. Without one, all are 0."""
    for head in schema.heads.values():
        if head.rules.has_labels and head.n_elements == 1:
            return np.unique(rows[head.array].ravel(), return_inverse=True)[1]
    return np.zeros(n_rows_in(rows), np.intp)


def _deal_rows(classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    # RandomState, unlike Generator, gives the same folds in every release of numpy.
    shuffled = np.random.RandomState(0).permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[shuffled[np.argsort(classes[shuffled], kind="stable")]] = np.arange(len(folds)) % n_folds
    return folds


def _cut_into_runs(classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Give each fold as many rows of each class as dealing would, but consecutive ones."""
    by_class = np.argsort(classes, kind="stable")
    dealt = np.arange(len(classes)) % n_folds
    folds = np.empty(len(classes), np.intp)
    folds[by_class] = dealt[np.lexsort((dealt, classes[by_class]))]
    return folds


def _deal_groups(groups: NDArray[Any], classes: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Give each group, largest first, to the fold that so far has least of the group's classes."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(classes[np.argsort(codes, kind="stable")], sizes.cumsum()[:-1])
    row_shares = 1 / np.bincount(classes)
    held = np.zeros((n_folds, len(row_shares)))
    """The share of each class that each fold has."""

    shuffled = np.random.RandomState(0).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), np.intp)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        own = members[group]
        fold = np.lexsort((held.sum(axis=1), held[:, own] @ row_shares[own]))[0]
        np.add.at(held[fold], own, row_shares[own])
        fold_of_group[group] = fold
    return fold_of_group[codes]
