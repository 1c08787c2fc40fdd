"""Opens the rows that a model is scored or explained on: a split of a data set, or files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from hparam.base.errors import HparamError, option, suggestion
from hparam.data.dataset import open_for_study
from hparam.data.locate import is_dataset
from hparam.data.recoding import recoder
from hparam.data.units import units_of
from hparam.exporting.locate import FoundModel
from hparam.inference.inputs import with_first_read
from hparam.inference.learnt import learnt_splits, unlearnt_rows
from hparam.inference.learnt_steps import unlearnt_windows
from hparam.ingest.columns import TableLayout
from hparam.ingest.keys import GROUP, with_groups, with_keys, with_names
from hparam.ingest.rows import array_request, read_rows, table_request
from hparam.ingest.sources import Source
from hparam.profiling.checks import check_rows
from hparam.runs.data_changes import has_split_of
from hparam.schema.schema import ROW, UNIT, Rows, Schema, n_rows_in
from hparam.schema.windows import of_steps
from hparam.settings.overrides import Overrides
from hparam.settings.sources import ReadSettings


@dataclass(frozen=True, slots=True)
class HeldOut:
    """Rows with their targets, in the form that a model was trained on."""

    place: Path
    schema: Schema
    blocks: Iterator[Rows]
    split: str | None = None
    n_rows: int | None = None
    is_learnt: bool = False
    """Whether they are a split that the model has learnt, and so not held out after all."""

    @classmethod
    def of(
        cls, model: FoundModel, sources: Sequence[Source], split: str | None, overrides: Overrides
    ) -> Self:
        """Open files of rows, or a data set: by default the study's own, and its test split if any.

        Learnt rows are left out or refused, unless they are a split of the model's own data.
        """
        card, own_data = model.card, model.own_data
        if not sources:
            if own_data is None:
                raise HparamError(
                    f"{model.folder} is an export, which has no data. Give {option('data')}."
                )
            sources = [own_data]
        reading = overrides.applied().read

        # These rows may have missing values, even if the training rows had none.
        trained = card.data_schema
        arrays = {n: x.model_copy(update={"missing": True}) for n, x in trained.arrays.items()}
        schema = trained.model_copy(update={"arrays": arrays})
        path = sources[0] if len(sources) == 1 and isinstance(sources[0], Path) else None
        if not (path and is_dataset(path)):
            place = path or Path("the input")
            if split:
                raise HparamError(
                    f"{place} is not a data set, so it has no splits. Leave out {option('split')}."
                )
            blocks = _read_files(model, sources, schema, reading.as_trained(schema))
            fresh = unlearnt_rows(_checked(blocks, schema, place), card, own_data, place)
            return cls(place, schema, fresh)

        dataset = open_for_study(path, card.settings)
        split = split or next(x for x in ("test", "validation", "training") if x in dataset.splits)
        if split not in dataset.splits:
            raise HparamError(f"{path} has no split {split!r}. {suggestion(split, dataset.splits)}")
        rows = replace(dataset.splits[split], recode=recoder(dataset.schema, schema, path))
        blocks = _checked(rows.blocks(), schema, path)
        if has_split_of(dataset, split, card.fingerprint):
            if split == "test" and card.has_learnt_test:
                raise HparamError(
                    f"{model.folder} has learnt the test rows of {path}, so they cannot score it. "
                    f"Give {option('data')} later rows."
                )
            return cls(path, schema, blocks, split, rows.n_rows, split in learnt_splits(card))
        return cls(path, schema, unlearnt_rows(blocks, card, own_data, path), split, rows.n_rows)

    @property
    def is_learnt_validation(self) -> bool:
        """Whether they are the validation rows of a model of folds, a refit or a student."""
        return self.is_learnt and self.split == "validation"


def _checked(blocks: Iterable[Rows], schema: Schema, place: Path) -> Iterator[Rows]:
    n_rows = 0
    for rows in blocks:
        check_rows(rows, schema, place, n_rows)
        yield {ROW: n_rows + np.arange(n_rows_in(rows)), **rows}
        n_rows += n_rows_in(rows)
    if n_rows == 0:
        raise HparamError(f"{place} has no rows to score. Check it.")


def _read_files(
    model: FoundModel, sources: Sequence[Source], schema: Schema, reading: ReadSettings
) -> Iterator[Rows]:
    """Return blocks of rows with their targets. A series is cut into windows as in training."""
    stored, windows, unit = of_steps(schema), schema.windows, schema.unit
    request: Any = (
        table_request(TableLayout.of_schema(stored), "an input or a target of the model")
        if stored.is_table
        else array_request(stored)
    )
    read = partial(read_rows, sources, settings=reading, trained=schema.dialect)
    if windows:
        steps = read(with_keys(with_names(request, windows.groups), windows))
        return unlearnt_windows(steps, model.card, model.own_data)

    if unit and unit.kind == "group":
        with suppress(HparamError):  # The model does not read the group, so a file may lack it.
            blocks = read(with_groups(request, unit.columns)).blocks
            return _with_units(with_first_read(blocks), schema)
    return _with_units(read(request).blocks, schema)


def _with_units(blocks: Iterable[Rows], schema: Schema) -> Iterator[Rows]:
    """Give each row the unit that standard errors follow: its group, if that was read."""
    n_rows = 0
    for rows in blocks:
        own = {name: values for name, values in rows.items() if name != GROUP}
        if schema.unit and schema.unit.kind != "row":
            own[UNIT] = rows[GROUP] if GROUP in rows else units_of(schema, rows, n_rows)
        n_rows += n_rows_in(rows)
        yield own
