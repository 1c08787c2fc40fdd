"""Checks a new run's data, and finds the schema, the statistics and the workload of its models."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hparam.base.errors import HparamError, listing, suggestion
from hparam.data.dataset import Dataset
from hparam.data.manifest import MAIN_SPLITS
from hparam.data.symmetries import Symmetries
from hparam.policy.workload import Workload
from hparam.profiling.crosses import find_crosses
from hparam.profiling.disclosure import without_rare_categories
from hparam.profiling.inspection import Inspection, inspect_dataset
from hparam.runs.data_changes import recoded
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.schema.windows import require_affordable
from hparam.scoring.objective import Objective
from hparam.settings.settings import Settings

log = logging.getLogger(__name__)


class ModelData(NamedTuple):
    """Data as a run's models read it."""

    dataset: Dataset
    statistics: Statistics
    min_rows: int
    """The `least_category_rows` that the schema and the statistics keep to."""


def require_fitting(settings: Settings, schema: Schema) -> None:
    """Refuse an objective, a user's loss or symmetries that do not fit the data."""
    if settings.symmetries:
        symmetries = Symmetries.of(schema, settings)
        log.info(f"The symmetries move {listing([*symmetries.orders, *symmetries.labels])}.")
    if unknown := settings.code.losses.keys() - schema.heads.keys():
        head = min(unknown)
        cure = suggestion(head, schema.heads)
        raise HparamError(f"code.losses names {head!r}, which is not a head of the data. {cure}")
    Objective.of(schema.heads, settings)


def inspect_data(
    dataset: Dataset, settings: Settings, like: Statistics | None = None
) -> Inspection:
    """Check that the settings fit the data. Then check every value, and summarise the rows.

    With `like`, the inputs get the layouts and the bodies that those statistics have.
    """
    require_fitting(settings, dataset.schema)
    if dataset.schema.windows:
        require_affordable(dataset.schema.windows, dataset.source)
    return _inspect(dataset, settings, like)


def as_learnt(
    dataset: Dataset, statistics: Statistics, settings: Settings, *, learns_validation: bool
) -> ModelData:
    """Return inspected data as a new model reads it.

    Its exports list the model's categories, so one that is rare in the learnt rows is unknown.
    """
    min_rows = settings.least_category_rows
    learnt = MAIN_SPLITS if learns_validation else ["training"]
    schema = without_rare_categories(dataset, learnt, min_rows)
    if schema != dataset.schema:
        log.info(
            f"So that no export names them, the categories with under {min_rows} rows are read "
            f"as unknown, in {listing(_changed_columns(dataset.schema, schema))}."
        )
        dataset = recoded(dataset, schema, Path(dataset.source))
        statistics = _inspect(dataset, settings, like=statistics).statistics
    return ModelData(dataset, _with_crosses(statistics, dataset, min_rows), min_rows)


def rebuilt_statistics(dataset: Dataset, settings: Settings, min_rows: int) -> Statistics:
    """Return again the statistics that `as_learnt` gave with this data set."""
    return _with_crosses(_inspect(dataset, settings).statistics, dataset, min_rows)


def workload_of(
    dataset: Dataset, statistics: Statistics, settings: Settings, n_folds: int = 1
) -> Workload:
    """Return the workload of a data set that is split as training will split it."""
    return Workload(
        schema=dataset.schema,
        statistics=statistics,
        n_rows=dataset.splits["training"].n_rows,
        n_folds=n_folds,
        is_built_in=not settings.code.model,
    )


def _inspect(dataset: Dataset, settings: Settings, like: Statistics | None = None) -> Inspection:
    return inspect_dataset(dataset, settings.body, is_custom=bool(settings.code.model), like=like)


def _with_crosses(statistics: Statistics, dataset: Dataset, min_rows: int) -> Statistics:
    return statistics.model_copy(update={"crosses": find_crosses(dataset, min_rows)})


def _changed_columns(before: Schema, after: Schema) -> Iterator[str]:
    for name, array in before.arrays.items():
        lists = array.categories or [], after.arrays[name].categories or []
        for column, old, new in zip(array.columns or [], *lists, strict=False):
            if old != new:
                yield column
