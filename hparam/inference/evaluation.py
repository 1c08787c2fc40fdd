"""Scores an exported model on a split of a data set, or on files of rows with their targets."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, Self

import numpy as np

from hparam.base.errors import HparamError, suggestion
from hparam.base.messages import tracked
from hparam.data.checks import check_rows
from hparam.data.dataset import open_for_study
from hparam.data.locate import is_dataset
from hparam.data.manifest import MAIN_SPLITS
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
from hparam.scoring.metrics import Scorer, Scores
from hparam.scoring.objective import Objective
from hparam.settings.functions import Functions
from hparam.settings.sources import ReadSettings
from hparam.study.data_changes import has_split_of
from hparam.study.records import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, slots=True)
class HeldOut:
    """Rows with their targets, in the form that a model was trained on."""

    place: Path
    schema: Schema
    blocks: Iterator[Rows]
    split: str | None = None
    n_rows: int | None = None
    is_learnt: bool = False
    """Whether they are known not to be held out after all."""

    @classmethod
    def open(
        cls, card: Card, given: Sequence[Source], split: str | None, reading: ReadSettings
    ) -> Self:
        """Open a data set's split, by default the test or else validation, or files of rows."""
        # These rows may have missing values, even if the training rows had none.
        trained = card.data_schema
        arrays = {n: x.model_copy(update={"missing": True}) for n, x in trained.arrays.items()}
        schema = trained.model_copy(update={"arrays": arrays})
        path = given[0] if len(given) == 1 and isinstance(given[0], Path) else None
        place = path or Path("the input")
        if not (path and is_dataset(path)):
            if split:
                raise HparamError(
                    f"{place} is not a data set, so it has no splits. Leave out --split."
                )
            blocks = _read_files(given, schema, reading.as_trained(schema))
            return cls(place=place, schema=schema, blocks=blocks)

        dataset = open_for_study(path, card.settings)
        split = split or next(x for x in ("test", "validation", "training") if x in dataset.splits)
        if split not in dataset.splits:
            raise HparamError(f"{path} has no split {split!r}. {suggestion(split, dataset.splits)}")
        learnt = MAIN_SPLITS if card.n_folds > 1 or card.is_refit else ["training"]
        return cls(
            place=place,
            schema=schema,
            blocks=map(recoder(dataset.schema, schema, path), dataset.splits[split].blocks()),
            split=split,
            n_rows=dataset.splits[split].n_rows,
            is_learnt=split in learnt and has_split_of(dataset, split, card.fingerprint),
        )

    def checked_blocks(self) -> Iterator[Rows]:
        n_rows = 0
        for rows in self.blocks:
            check_rows(rows, self.schema, self.place, n_rows)
            n_rows += n_rows_in(rows)
            yield rows
        if n_rows == 0:
            raise HparamError(f"{self.place} has no rows to score. Check it.")


def evaluate_model(model: Path, card: Card, given: HeldOut, functions: Functions) -> dict[str, Any]:
    """Return the scores, the number of rows and the split that was scored."""
    objective = card.objective_with(functions).at(card.thresholds)
    is_out_of_fold = given.is_learnt and given.split == "validation" and card.n_folds > 1
    facts = {"split": given.split, "is_out_of_fold": is_out_of_fold, "objective": objective.name}
    if is_out_of_fold:  # The model itself has learnt these rows.
        return facts | card.scores["validation"].model_dump()

    if given.is_learnt and given.split == "validation":
        log.warning(f"{model} is a refit, which has learnt these rows. Its scores are too good.")
    if objective.is_own and not objective.function:
        log.warning("code.metric is not scored, unless it is named again with --config or --set.")
    scores = _score(given, ServedModel(model), card, objective)
    return facts | Result.of(scores, objective).model_dump()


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


def _score(given: HeldOut, served: ServedModel, card: Card, objective: Objective) -> Scores:
    """Score the rows, and warn of those whose target is missing."""
    schema, place = given.schema, given.place
    scorer = Scorer(schema, card.statistics, objective)
    n_missing: Counter[str] = Counter()
    pieces = in_pieces(given.checked_blocks(), served.block_rows)
    for rows in tracked(pieces, "Scoring", n_rows_in, given.n_rows):
        scorer.add(rows, served.predict_stored(rows, schema))
        for name, head in schema.heads.items():
            if head.mask is None:  # A masked target is expected to have missing values.
                is_missing = np.isnan(rows[head.array]).reshape(n_rows_in(rows), -1).any(axis=1)
                n_missing[name] += int(is_missing.sum())

    scores = scorer.scores()
    for name, n_lacking in (+n_missing).items():
        if math.isnan(scores[name].loss):
            raise HparamError(f"{place} has no values of {name!r} to score against. Fill them in.")
        log.warning(f"{n_lacking:,} rows of {place} lack a value of {name!r}, which is not scored.")
    return scores
