"""What a search and a long training both do before they train.

A new run obtains its data. A resumed run refuses data or settings other than those it began with.
"""

import hashlib
import logging
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hparam.base import permissions
from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.data.dataset import Dataset
from hparam.data.files import files_of
from hparam.profiling.crosses import find_crosses
from hparam.profiling.disclosure import without_rare_categories
from hparam.profiling.inspection import Inspection, inspect_dataset
from hparam.runs.data_changes import WatchedDataset, recoded
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.schema.windows import require_affordable
from hparam.scoring.metrics import score_constant
from hparam.settings.functions import Functions
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.study.folders import RunFolder
from hparam.study.records import Problem, RunRecord
from hparam.study.sample import Sample
from hparam.study.stored import StoredStudy

if TYPE_CHECKING:
    from hparam.ingest.sources import Source

log = logging.getLogger(__name__)

AnyRunRecord = TypeVar("AnyRunRecord", bound=RunRecord)

_MAY_CHANGE = {
    *("trials", "time", "stop_after_stale_trials", "train"),
    *("workers", "devices", "gpu"),
    *("checkpoint_interval", "hang_timeout", "tensorboard"),
}
"""The settings that may differ when a run is resumed."""


@dataclass(frozen=True)
class Request:
    """What the user asked for this time. An existing run supplies the rest."""

    data: Path | None
    targets: list[str]
    overrides: Overrides
    parent: Path | None = None
    """An earlier study, from which a new run inherits what is not given."""
    rows: "Source | None" = None
    """A DataFrame or a dict of arrays, in place of `data`."""

    @cached_property
    def digest(self) -> str | None:
        """The hash of the rows or the table that were given, if any were."""
        if self.rows is not None:
            return _digest_of_rows(self.rows)
        return digest_of(self.data) if self.data and not self.data.is_dir() else None


class Origin(NamedTuple):
    """Where the data of a new run comes from."""

    data: Path
    targets: list[str]
    table_digest: str | None
    dataset: Path
    """The same as `data`, unless that is a table: then the data set prepared from it."""


# Starting a run.


def obtain_data(
    folder: RunFolder, request: Request, settings: Settings, parent: StoredStudy | None
) -> Origin:
    """Find the data that is named or inherited, and prepare it into the folder if it is a table."""
    if request.rows is not None:
        _prepare(request.rows, request.targets, settings, folder.prepared_table)
        return Origin(folder.prepared_table, request.targets, request.digest, folder.prepared_table)

    data = request.data or (Path(parent.record.data) if parent else None)
    if data is None:
        raise HparamError(f"There is no study at {folder} yet. Start it with --data.")

    targets = request.targets
    if not targets and parent and (request.data is None or data.is_file()):
        targets = parent.record.targets
    if not targets:
        return Origin(data, [], None, data)

    if parent and request.data is None and _is_prepared_alike(parent.record, targets, settings):
        # Copy the parent's data set, since the table itself may be gone.
        shutil.copytree(parent.folder.prepared_table, folder.prepared_table, dirs_exist_ok=True)
        for copy in folder.prepared_table.glob("**/"):  # A read-only study's could not be removed.
            copy.chmod(copy.stat().st_mode | stat.S_IWUSR)
        return Origin(data, targets, parent.record.table_digest, folder.prepared_table)

    _prepare(data, targets, settings, folder.prepared_table)
    return Origin(data, targets, digest_of(data), folder.prepared_table)


def _is_prepared_alike(record: RunRecord, targets: list[str], settings: Settings) -> bool:
    before = record.targets, record.settings.read, record.settings.prepare
    return before == (targets, settings.read, settings.prepare)


def _prepare(table: "Source", targets: list[str], settings: Settings, out: Path) -> None:
    from hparam.ingest.prepare.dataset import Sources, prepare  # Only a table waits for pandas.

    if isinstance(table, Path) and table.is_dir():
        raise HparamError(
            f"{table} is a folder. Omit --target if it is a data set, which names its own targets. "
            "Otherwise run hparam prepare on it first."
        )
    prepare(Sources([table]), out, targets, settings, force=True)


def digest_of(table: Path) -> str:
    """Return a hash of a table's file, to recognise it later."""
    try:
        with table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HparamError(f"Cannot read {table}: {error.strerror}. Check the path.") from None


def _digest_of_rows(rows: Any) -> str:
    """Return a hash of the names, types and values of a DataFrame or a dict of arrays."""
    import pandas as pd

    from hparam.ingest.arrays.values import as_array

    digest = hashlib.sha256()
    for name, given in rows.items():
        values = given if isinstance(given, pd.Series) else as_array(given)
        flat = values if isinstance(values, pd.Series) else pd.Series(values.ravel(), copy=False)
        digest.update(repr((name, str(values.dtype), values.shape)).encode())
        digest.update(
            pd.util.hash_pandas_object(flat, index=False, categorize=False).to_numpy().data
        )
    return digest.hexdigest()


def inspect_data(dataset: Dataset, settings: Settings, *, is_open: bool = True) -> Inspection:
    """Check and summarise the data. Only the built-in model can have a choice of bodies."""
    if dataset.schema.windows:
        require_affordable(dataset.schema.windows, dataset.source)
    is_open = is_open and not settings.code.model and settings.space.is_built_in("body")
    return inspect_dataset(dataset, settings.body, is_open=is_open)


def as_learnt(
    dataset: Dataset,
    statistics: Statistics,
    settings: Settings,
    learnt: Sequence[str],
    *,
    is_open: bool = True,
) -> tuple[Dataset, Statistics]:
    """Return inspected data as a new model reads it, with the statistics of that.

    Its exports list the model's categories, so one that is rare in the `learnt` splits is unknown.
    """
    schema = without_rare_categories(dataset, learnt, settings.least_category_rows)
    if schema != dataset.schema:
        log.info(
            "So that no export names them, the categories with under "
            f"{settings.least_category_rows} rows are read as unknown, in "
            f"{listing(_changed_columns(dataset.schema, schema))}."
        )
        dataset = recoded(dataset, schema, Path(dataset.source))
        statistics = inspect_data(dataset, settings, is_open=is_open).statistics
    crosses = find_crosses(dataset, settings.least_category_rows)
    return dataset, statistics.model_copy(update={"crosses": crosses})


def _changed_columns(before: Schema, after: Schema) -> Iterator[str]:
    for name, array in before.arrays.items():
        lists = array.categories or [], after.arrays[name].categories or []
        for column, old, new in zip(array.columns or [], *lists, strict=False):
            if old != new:
                yield column


def with_metric_direction(
    settings: Settings, functions: Functions, dataset: Dataset, statistics: Statistics
) -> Settings:
    """If the user's metric has no direction, find it: perfect predictions beat a constant."""
    if not settings.code.metric or settings.code.metric_direction:
        return settings

    schema, rows = dataset.schema, dataset.validation_sample().arrays
    objective = Problem(settings=settings, data_schema=schema).objective_with(functions).at({})
    sample = Sample.of(schema, rows)
    perfect = [each.perfect_predictions() for each in sample.elements]
    scores = sample.score(perfect, statistics, objective)
    constant = score_constant(schema, statistics, [rows], objective)
    gain = objective.value(scores) - objective.value(constant)
    if not abs(gain) > 0:
        raise HparamError(
            "code.metric does not tell perfect predictions from a constant, so it is not clear "
            f"which way is better. Add {setting('code.metric_direction', 'maximize')}, or minimize."
        )
    code = settings.code.model_copy(
        update={"metric_direction": "maximize" if gain > 0 else "minimize"}
    )
    return settings.model_copy(update={"code": code})


def save_new_run(
    folder: RunFolder, record: RunRecord, statistics: Statistics, data: WatchedDataset | None
) -> None:
    """Write a new run's statistics, and last its record. Refuse if the data changed meanwhile.

    The folder keeps some of the rows, so it becomes no more open than the data.
    """
    statistics.save(folder.statistics)
    if data:
        data.check()
    permissions.restrict(folder.path, files_of(folder.dataset_path(record)))
    record.save(folder.record)


def require_functions(settings: Settings, overrides: Overrides, owner: Path | RunFolder) -> None:
    """Refuse to run stored settings that name user functions, unless the user names them again."""
    if absent := [name for name in settings.code.names if name not in overrides.functions.sources]:
        raise HparamError(
            f"{owner} trains with {listing(absent)}, and hparam never runs code by itself. "
            "Name the functions again, as before: with --config, with --set, or in Python."
        )


def require_heads(settings: Settings, schema: Schema) -> None:
    """Refuse a user's loss for a head that the data lacks, and symmetries that do not fit it."""
    if symmetries := settings.symmetries_of(schema):
        log.info(f"The symmetries move {listing([*symmetries.orders, *symmetries.labels])}.")
    if unknown := settings.code.losses.keys() - schema.heads.keys():
        head = min(unknown)
        cure = suggestion(head, schema.heads)
        raise HparamError(f"code.losses names {head!r}, which is not a head of the data. {cure}")


# Resuming a run.


def resumed_record(folder: RunFolder, stored: AnyRunRecord, request: Request) -> AnyRunRecord:
    """Return the record to resume with. Refuse other settings, other targets or another table."""
    settings = request.overrides.applied(stored.settings)
    before, now = (each.model_dump(exclude=_MAY_CHANGE) for each in (stored.settings, settings))
    if changes := list(_describe_changes(before, now)):
        raise HparamError(
            f"{folder} was started with other settings: {listing(changes)}. Its results would not "
            f"be comparable. Leave the change out, {folder.START_ANOTHER}."
        )
    require_functions(settings, request.overrides, folder)
    if request.targets and request.targets != stored.targets:
        raise HparamError(
            f"{folder} was started for {listing(stored.data_schema.heads)}, not for --target "
            f"{listing(request.targets)}. Leave that out, {folder.START_ANOTHER}."
        )

    # A run has its own copy of a table, so the table itself is compared only if it is named.
    data = request.data or Path(stored.data)
    is_given = request.rows is not None or (request.data and stored.table_digest)
    if is_given and request.digest != stored.table_digest:
        raise HparamError(
            f"{request.data or 'This'} is not the table that {folder} was started on. "
            "Leave out --data to resume "
            f"with the stored copy of that table, {folder.START_ANOTHER}."
        )
    return stored.model_copy(update={"settings": settings, "data": str(data.absolute())})


def _describe_changes(
    before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    for key in dict.fromkeys([*before, *now]):
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _describe_changes(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {'unset' if old is None else repr(old)} and is now {new!r}"
