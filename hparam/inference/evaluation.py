"""Scores an exported model on a split of a data set, or on files of rows with their targets."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from hparam.base.errors import HparamError, suggestion
from hparam.base.messages import tracked
from hparam.data.dataset import open_for_study
from hparam.data.locate import is_dataset
from hparam.data.recoding import recoder
from hparam.data.units import units_of
from hparam.exporting.card import Card
from hparam.exporting.served import ServedModel
from hparam.inference.learnt import learnt_splits, unlearnt_rows
from hparam.inference.series import unlearnt_windows
from hparam.ingest.keys import GROUP, with_groups
from hparam.ingest.prepare.columns import TableLayout
from hparam.ingest.rows import array_request, read_rows, table_request
from hparam.ingest.series import with_keys
from hparam.ingest.sources import Source
from hparam.profiling.checks import check_rows
from hparam.runs.data_changes import has_split_of
from hparam.schema.schema import Rows, Schema, in_pieces, n_rows_in
from hparam.schema.units import UNIT
from hparam.schema.windows import of_steps
from hparam.scoring.metrics import Scorer, Scores
from hparam.scoring.objective import Objective
from hparam.settings.functions import Functions
from hparam.settings.sources import ReadSettings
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
        cls,
        card: Card,
        given: Sequence[Source],
        split: str | None,
        reading: ReadSettings,
        own_data: Path | None = None,
    ) -> Self:
        """Open a data set's split, by default the test or else validation, or files of rows.

        Learnt rows are left out or refused, unless they are a split of the model's own data.
        """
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
            blocks = _read_files(given, card, schema, reading.as_trained(schema), own_data)
            fresh = unlearnt_rows(_checked(blocks, schema, place), card, own_data, place)
            return cls(place=place, schema=schema, blocks=fresh)

        dataset = open_for_study(path, card.settings)
        split = split or next(x for x in ("test", "validation", "training") if x in dataset.splits)
        if split not in dataset.splits:
            raise HparamError(f"{path} has no split {split!r}. {suggestion(split, dataset.splits)}")
        rows = replace(dataset.splits[split], recode=recoder(dataset.schema, schema, path))
        checked = _checked(rows.blocks(), schema, place)
        is_own = has_split_of(dataset, split, card.fingerprint)
        if not is_own:
            checked = unlearnt_rows(checked, card, own_data, place)
        return cls(
            place=place,
            schema=schema,
            blocks=checked,
            split=split,
            n_rows=rows.n_rows,
            is_learnt=is_own and split in learnt_splits(card),
        )


def _checked(blocks: Iterable[Rows], schema: Schema, place: Path) -> Iterator[Rows]:
    n_rows = 0
    for rows in blocks:
        check_rows(rows, schema, place, n_rows)
        n_rows += n_rows_in(rows)
        yield rows
    if n_rows == 0:
        raise HparamError(f"{place} has no rows to score. Check it.")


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


def _read_files(
    given: Sequence[Source],
    card: Card,
    schema: Schema,
    reading: ReadSettings,
    own_data: Path | None,
) -> Iterator[Rows]:
    """Return blocks of rows with their targets. A series is cut into windows as in training."""
    stored, windows, unit = of_steps(schema), schema.windows, schema.unit
    request: Any = (
        table_request(TableLayout.of_schema(stored), "an input or a target of the model")
        if stored.is_table
        else array_request(stored)
    )
    read = partial(read_rows, given, settings=reading, trained=schema.dialect)
    if windows:
        return unlearnt_windows(read(with_keys(request, windows)), card, own_data)

    if unit and unit.kind == "group":
        with suppress(HparamError):  # The model does not read the group, so a file may lack it.
            blocks = read(with_groups(request, unit.columns)).blocks
            return _with_units(chain(list(islice(blocks, 1)), blocks), schema)
    return _with_units(read(request).blocks, schema)


def _with_units(blocks: Iterable[Rows], schema: Schema) -> Iterator[Rows]:
    n_rows = 0
    for rows in blocks:
        own = {name: values for name, values in rows.items() if name != GROUP}
        if schema.unit and schema.unit.kind != "row":
            own[UNIT] = rows[GROUP] if GROUP in rows else units_of(schema, rows, n_rows)
        n_rows += n_rows_in(rows)
        yield own


def _score(given: HeldOut, served: ServedModel, card: Card, objective: Objective) -> Scores:
    """Score the rows, and warn of those whose target is missing."""
    schema, place = given.schema, given.place
    scorer = Scorer(schema, card.statistics, objective)
    n_missing: Counter[str] = Counter()
    pieces = in_pieces(given.blocks, served.block_rows)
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
