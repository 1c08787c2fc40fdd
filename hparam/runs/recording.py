"""Makes the record of a new run, and saves it. Once that is on disk, the run exists."""

from hparam.base import permissions
from hparam.base.errors import HparamError, setting
from hparam.data.files import files_of
from hparam.runs.data_changes import WatchedDataset
from hparam.runs.describing import ModelData
from hparam.runs.obtaining import Origin
from hparam.schema.statistics import Statistics
from hparam.scoring.baselines import score_baseline
from hparam.settings.functions import Functions
from hparam.settings.settings import Settings
from hparam.study.folders import RunFolder
from hparam.study.records import Problem, RunRecord
from hparam.study.sample import Sample


def new_record(
    origin: Origin,
    watched: WatchedDataset | None,
    data: ModelData,
    settings: Settings,
    functions: Functions,
) -> RunRecord:
    """Return what the records of a study and of a long training both state."""
    if settings.code.metric and not settings.code.metric_direction:
        direction = _metric_direction(data, settings, functions)
        code = settings.code.model_copy(update={"metric_direction": direction})
        settings = settings.model_copy(update={"code": code})
    return RunRecord(
        settings=settings,
        data_schema=data.dataset.schema,
        min_rows=data.min_rows,
        data=str(origin.data.absolute()),
        targets=origin.targets,
        table_digest=origin.table_digest,
        fingerprint=watched.fingerprint if watched else {},
    )


def save_new_run(
    folder: RunFolder, record: RunRecord, statistics: Statistics, watched: WatchedDataset | None
) -> None:
    """Write a new run's statistics, and last its record. Refuse if the data changed meanwhile.

    The folder keeps some of the rows, so it becomes no more open than the data.
    """
    statistics.save(folder.statistics)
    if watched:
        watched.check()
    permissions.restrict(folder.path, files_of(folder.dataset_path(record)))
    record.save(folder.record)


def _metric_direction(data: ModelData, settings: Settings, functions: Functions) -> str:
    """Return the direction of the user's metric in which perfect predictions beat a constant."""
    schema, rows = data.dataset.schema, data.dataset.validation_sample().arrays
    objective = Problem(settings=settings, data_schema=schema).objective_with(functions).at({})
    sample = Sample.of(schema, rows)
    perfect = [each.perfect_predictions() for each in sample.elements]
    scores = sample.score(perfect, data.statistics, objective)
    constant = score_baseline(schema, data.statistics, [rows], objective)
    gain = objective.value(scores) - objective.value(constant)
    if not abs(gain) > 0:
        raise HparamError(
            "code.metric does not tell perfect predictions from a constant, so it is not clear "
            f"which way is better. Add {setting('code.metric_direction', 'maximize')}, or minimize."
        )
    return "maximize" if gain > 0 else "minimize"
