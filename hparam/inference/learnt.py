"""Keeps the rows that a model has learnt out of its scores."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from hparam.base.errors import HparamError
from hparam.data.dataset import Dataset, open_for_study
from hparam.data.keys import Keys, is_among, mixed, row_keys, with_targets
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.recoding import recoder
from hparam.exporting.card import Card
from hparam.profiling.repeats import repeats_are_natural
from hparam.profiling.sketches import clear_share
from hparam.runs.data_changes import as_when_started
from hparam.schema.schema import Rows, n_rows_in

log = logging.getLogger(__name__)


def learnt_splits(card: Card) -> tuple[str, ...]:
    if card.has_learnt_test:
        return *MAIN_SPLITS, "test"
    return MAIN_SPLITS if card.n_folds > 1 or card.is_refit else ("training",)


def as_trained_on(card: Card, own_data: Path) -> Dataset:
    """Open a model's own data set, without the rows that were appended since."""
    return as_when_started(open_for_study(own_data, card.settings), card.fingerprint)


def learnt_share(card: Card, keys: Keys) -> float:
    """Return about what share of these rows the model's sketches show, or 0 unless it is clear."""
    sketches = [x for name, x in card.statistics.sketches.items() if name in learnt_splits(card)]
    return clear_share(sketches, keys)


def unlearnt_rows(
    blocks: Iterable[Rows], card: Card, own_data: Path | None, place: Path
) -> Iterator[Rows]:
    """Yield the blocks without the learnt rows, which a study finds in its `own_data`.

    An export has only a sketch of them, and so refuses a source of which they are a large part.
    """
    learnt = _learnt_keys(card, own_data) if own_data and not card.data_schema.windows else None
    if learnt is None:
        return _refusing(blocks, card, place)
    return _leaving_out(blocks, card, learnt, place)


def _learnt_keys(card: Card, own_data: Path) -> Keys | None:
    """Return the sorted keys of the learnt rows, or None if the data set is gone."""
    with suppress(HparamError):
        dataset = as_trained_on(card, own_data)
        own = dataset.schema
        if repeats_are_natural(own, dataset.splits["training"], with_targets(own)):
            return np.zeros(0, np.uint64)

        recode = recoder(own, card.data_schema, own_data)
        splits = [split for name, split in dataset.splits.items() if name in learnt_splits(card)]
        blocks = (rows for split in splits for rows in split.blocks())
        return np.sort(np.concatenate([_keys(recode(rows), card) for rows in blocks]))
    return None


def _leaving_out(blocks: Iterable[Rows], card: Card, learnt: Keys, place: Path) -> Iterator[Rows]:
    n_rows = n_learnt = 0
    for rows in blocks:
        is_fresh = ~is_among(_keys(rows, card), learnt)
        n_rows += n_rows_in(rows)
        n_learnt += int((~is_fresh).sum())
        if is_fresh.any():
            yield {name: values[is_fresh] for name, values in rows.items()}

    if n_learnt == n_rows:
        raise HparamError(f"The model has learnt every row of {place}. Give other rows.")
    if n_learnt:
        log.warning(
            f"The model has learnt {n_learnt:,} of the {n_rows:,} rows of {place}, which are "
            "left out."
        )


def _refusing(blocks: Iterable[Rows], card: Card, place: Path) -> Iterator[Rows]:
    seen = []
    for rows in blocks:
        seen.append(_keys(rows, card))
        yield rows

    if share := learnt_share(card, np.concatenate(seen)):
        raise HparamError(
            f"The model has learnt about {share:.0%} of the rows of {place}, so its scores there "
            "would be too good. Give other rows, or name its study, which can leave those out."
        )


def _keys(rows: Rows, card: Card) -> Keys:
    """Hash rows in the dtypes that training stored them in. Rows that do not fit those are new."""
    schema, stored = card.data_schema, {}
    fits = np.ones(n_rows_in(rows), bool)
    for name in with_targets(schema):
        with np.errstate(invalid="ignore", over="ignore"):
            stored[name] = rows[name].astype(np.dtype(schema.arrays[name].dtype).name)
        if stored[name].dtype.kind != "f":
            fits &= (stored[name] == rows[name]).reshape(len(fits), -1).all(axis=1)
    keys = row_keys(stored, stored)
    return np.where(fits, keys, mixed(keys))
