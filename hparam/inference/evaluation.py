"""Scores an exported model on a split of a data set, or on files of rows with their targets."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hparam.base.errors import HparamError, suggestion
from hparam.base.messages import tracked
from hparam.data.checks import check_rows
from hparam.data.dataset import open_for_study
from hparam.data.locate import is_dataset
from hparam.data.recoding import recoder
from hparam.data.split import Split
from hparam.export.card import Card
from hparam.export.served import ServedModel
from hparam.ingest import sources
from hparam.ingest.prepare.arrays import with_class_numbers
from hparam.ingest.prepare.columns import TableLayout
from hparam.ingest.prepare.tables import encoded
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.scoring.metrics import Scorer
from hparam.settings.settings import Settings
from hparam.settings.sources import ReadSettings
from hparam.study.records import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Rows:
    blocks: Iterator[Rows]
    """In the model's own coding."""
    split: str | None = None
    n_rows: int | None = None


def evaluate_model(
    model: Path,
    card: Card,
    given: Sequence[sources.Source],
    split: str | None,
    reading: ReadSettings,
) -> dict[str, Any]:
    # Whether or not training had gaps, these rows may.
    arrays = {n: x.model_copy(update={"missing": True}) for n, x in card.data_schema.arrays.items()}
    schema = card.data_schema.model_copy(update={"arrays": arrays})
    path = given[0] if len(given) == 1 and isinstance(given[0], Path) else None
    place = path or Path("the input")
    if path and is_dataset(path):
        found = _from_dataset(path, split, schema, card.settings)
    elif split:
        raise HparamError(f"{place} is no data set, so it has no splits. Leave out --split.")
    else:
        found = _from_files(sources.expand(given), schema, reading.as_trained(schema))

    served, scorer, n_rows = ServedModel(model), Scorer(schema, card.statistics), 0
    n_gaps: Counter[str] = Counter()
    blocks = (
        rows
        for block in found.blocks
        for rows in Split(block, {}, range(n_rows_in(block))).blocks(served.block_rows)
    )
    for rows in tracked(blocks, "Scoring", n_rows_in, found.n_rows):
        check_rows(rows, schema, place, n_rows)
        scorer.add(rows, served.predict_stored(rows, schema))
        n_rows += n_rows_in(rows)
        for name, head in schema.heads.items():
            if head.mask is None:  # Under a mask, a gap is as it should be.
                n_gaps[name] += int(
                    np.isnan(rows[head.array]).reshape(n_rows_in(rows), -1).any(1).sum()
                )
    if n_rows == 0:
        raise HparamError(f"{place} has no rows to score. Check it.")

    scores = scorer.scores()
    for name, n_lacking in (+n_gaps).items():
        if math.isnan(scores[name].loss):
            raise HparamError(f"{place} has no values of {name!r} to score against. Fill them in.")
        log.warning(f"{n_lacking:,} rows of {place} lack a value of {name!r}, which is not scored.")

    result = Result.of(scores, card.objective).model_dump()
    return {"split": found.split, "n_rows": n_rows, "objective": card.objective.name, **result}


def _from_dataset(path: Path, split: str | None, schema: Schema, settings: Settings) -> _Rows:
    dataset = open_for_study(path, settings)
    split = split or next(x for x in ("test", "validation", "training") if x in dataset.splits)
    if split not in dataset.splits:
        raise HparamError(f"{path} has no split {split!r}. {suggestion(split, dataset.splits)}")

    recode, chosen = recoder(dataset.schema, schema, path), dataset.splits[split]
    return _Rows(map(recode, chosen.blocks()), split, chosen.n_rows)


def _from_files(found: list[sources.Source], schema: Schema, reading: ReadSettings) -> _Rows:
    if schema.is_table:
        layout = TableLayout.of_schema(schema)
        tables = sources.open_tables(found, reading, layout.column_names, schema.dialect)
        return _Rows(encoded(tables, layout, "an input or a target of the model"))

    lists = (*schema.sparse_pairs, *schema.sparse_pairs.values())
    shapes = {n: None if n in lists else schema.arrays[n].shape for n in schema.used_arrays}
    classes = {head.array: head.classes for head in schema.heads.values()}
    return _Rows(
        with_class_numbers(rows, classes, schema.dialect, part)
        for part in sources.open_parts(found, reading)
        for rows in part.blocks(shapes)
    )
