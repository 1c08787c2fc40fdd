"""Scores an exported model on a split of a data set, or on files of rows with their targets."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from hparam.base.errors import HparamError, suggestion
from hparam.base.messages import tracked
from hparam.data.checks import check_rows
from hparam.data.dataset import open_for_study
from hparam.data.locate import is_dataset
from hparam.data.recoding import recoder
from hparam.data.windows import window_views
from hparam.exporting.card import Card
from hparam.exporting.served import ServedModel
from hparam.ingest.prepare.columns import TableLayout
from hparam.ingest.rows import array_request, read_rows, table_request
from hparam.ingest.series import series_blocks, with_keys
from hparam.ingest.sources import Source
from hparam.schema.schema import Rows, Schema, in_pieces, n_rows_in
from hparam.schema.windows import of_steps
from hparam.scoring.metrics import Scorer
from hparam.settings.sources import ReadSettings
from hparam.study.data_changes import has_split_of
from hparam.study.records import Result

log = logging.getLogger(__name__)


def evaluate_model(
    model: Path, card: Card, given: Sequence[Source], split: str | None, reading: ReadSettings
) -> dict[str, Any]:
    """Return the scores, the number of rows and the split that was scored."""
    # These rows may have missing values, even if the training rows had none.
    arrays = {n: x.model_copy(update={"missing": True}) for n, x in card.data_schema.arrays.items()}
    schema = card.data_schema.model_copy(update={"arrays": arrays})
    path = given[0] if len(given) == 1 and isinstance(given[0], Path) else None
    place = path or Path("the input")
    blocks: Iterator[Rows]
    n_expected = None
    if path and is_dataset(path):
        dataset = open_for_study(path, card.settings)
        split = split or next(x for x in ("test", "validation", "training") if x in dataset.splits)
        if split not in dataset.splits:
            raise HparamError(f"{path} has no split {split!r}. {suggestion(split, dataset.splits)}")
        if (
            split == "validation"
            and card.n_folds > 1
            and has_split_of(dataset, split, card.fingerprint)
        ):
            scores = card.scores[split].model_dump()  # The model itself has learnt these rows.
            return {
                "split": split,
                "is_out_of_fold": True,
                "objective": card.objective.name,
                **scores,
            }
        blocks = map(recoder(dataset.schema, schema, path), dataset.splits[split].blocks())
        n_expected = dataset.splits[split].n_rows
    elif split:
        raise HparamError(f"{place} is not a data set, so it has no splits. Leave out --split.")
    else:
        blocks = _read_files(given, schema, reading.as_trained(schema))

    served = ServedModel(model)
    pieces = tracked(in_pieces(blocks, served.block_rows), "Scoring", n_rows_in, n_expected)
    return {"split": split, "is_out_of_fold": False, **_score(pieces, served, card, schema, place)}


def _read_files(given: Sequence[Source], schema: Schema, reading: ReadSettings) -> Iterator[Rows]:
    """Return blocks of rows with their targets. A series is cut into windows as in training."""
    stored, windows = of_steps(schema), schema.windows
    request = (
        table_request(TableLayout.of_schema(stored), "an input or a target of the model")
        if stored.is_table
        else array_request(stored)
    )
    if windows is None:
        return read_rows(given, request, reading, schema.dialect).blocks

    steps = read_rows(given, with_keys(request, windows), reading, schema.dialect)

    def cut(first_step: int, rows: Rows) -> Rows:
        kept = slice(-first_step % windows.stride, None, windows.stride)
        return {name: view[kept] for name, view in window_views(rows, schema).items()}

    return starmap(cut, series_blocks(steps.blocks, steps.source, windows, windows.span))


def _score(
    pieces: Iterator[Rows], served: ServedModel, card: Card, schema: Schema, place: Path
) -> dict[str, Any]:
    """Score the rows, and warn of those whose target is missing."""
    scorer, n_rows = Scorer(schema, card.statistics), 0
    n_missing: Counter[str] = Counter()
    for rows in pieces:
        check_rows(rows, schema, place, n_rows)
        scorer.add(rows, served.predict_stored(rows, schema))
        n_rows += n_rows_in(rows)
        for name, head in schema.heads.items():
            if head.mask is None:  # A masked target is expected to have missing values.
                is_missing = np.isnan(rows[head.array]).reshape(n_rows_in(rows), -1).any(axis=1)
                n_missing[name] += int(is_missing.sum())
    if n_rows == 0:
        raise HparamError(f"{place} has no rows to score. Check it.")

    scores = scorer.scores()
    for name, n_lacking in (+n_missing).items():
        if math.isnan(scores[name].loss):
            raise HparamError(f"{place} has no values of {name!r} to score against. Fill them in.")
        log.warning(f"{n_lacking:,} rows of {place} lack a value of {name!r}, which is not scored.")

    result = Result.of(scores, card.objective).model_dump()
    return {"objective": card.objective.name, **result}
