"""One run of a search, from claiming the study folder to scoring what it found."""

import logging
import math
from contextlib import closing
from pathlib import Path
from typing import Any

from hparam.base import atomic, messages
from hparam.base.errors import require_extra
from hparam.pools import devices
from hparam.pools.local import LocalPool, Pool
from hparam.pools.resources import Resources
from hparam.search.closing import conclude
from hparam.search.coordinator import Coordinator
from hparam.search.opening import Request, create_study, resume_study
from hparam.search.optuna_study import OptunaStudy
from hparam.search.recovery import catch_up, repair_database
from hparam.search.status import Watcher
from hparam.search.storage import LOCAL, Database, open_study, server_url
from hparam.settings.settings import Settings
from hparam.study.claim import claimed
from hparam.study.folders import STUDIES, StudyFolder

log = logging.getLogger(__name__)

# Kept back from a time limit, for choosing the ensemble and printing the results.
_CLOSING_SECONDS = 1.0


def choose_folder(study: Path | None, data: Path | None, parent: StudyFolder | None) -> StudyFolder:
    if study is not None:
        return StudyFolder(study)
    if parent is not None:
        return StudyFolder(parent.path.parent / f"{parent.path.resolve().name}-next")
    if data is not None:
        return StudyFolder(STUDIES / data.absolute().stem)
    return StudyFolder.find(None)


def run_search(
    folder: StudyFolder,
    request: Request,
    *,
    started: float,
    cluster: Any = None,
    storage: str | None = None,
    watch: Watcher = lambda _: None,
) -> None:
    """`started` is the `time.time()` from which a time limit counts.

    `cluster` is a Dask scheduler's address or a client, and `storage` a database's URL.
    """
    resources = Resources.detect()
    _check_early(cluster, storage)
    with (
        atomic.writing_to(folder.path),
        claimed(folder, "search", "--study"),
        messages.to_file(folder.log),
    ):
        if folder.exists():
            verb = "Resuming"
            record, data = resume_study(folder, request)
        else:
            verb = "Starting"
            record, data = create_study(folder, request, resources)

        database = Database.of(folder, record, storage)
        repair_database(database, folder, record)
        if database.server != record.server:
            record = record.model_copy(update={"server": database.server})
            record.save(folder.record)

        settings, objective = record.settings, record.objective
        deadline = settings.time and started + settings.time - _CLOSING_SECONDS
        with (
            open_study(database) as study,
            closing(_pool(folder, settings, resources, cluster)) as pool,
        ):
            optuna_study = OptunaStudy(study, folder, record)
            catch_up(optuna_study, folder, objective)
            goal = f"{'highest' if objective.maximize else 'lowest'} {objective.name}"
            log.info(f"{verb} {folder.path}, {pool.size} at a time, for the {goal}.")
            Coordinator(
                folder=folder,
                record=record,
                data=data,
                optuna_study=optuna_study,
                pool=pool,
                functions=request.overrides.functions,
                deadline=deadline,
                watch=watch,
            ).run()
            conclude(folder, record, list(optuna_study.trials.values()), pool, deadline or math.inf)
            data.check()


def _check_early(cluster: Any, storage: str | None) -> None:
    """These faults need not wait for the data to be read."""
    if storage and storage != LOCAL:
        server_url(storage)
    if cluster is not None:
        require_extra("dask", ["distributed"], "--cluster")


def _pool(folder: StudyFolder, settings: Settings, resources: Resources, cluster: Any) -> Pool:
    if cluster is not None:
        from hparam.pools.dask import DaskPool

        return DaskPool(cluster, folder, settings)

    placements = devices.for_trials(settings, resources.n_workers)
    if gpus := {gpu for placement in placements for gpu in placement.gpus}:
        log.info(f"Trials train on {len(gpus)} GPU{'s' * (len(gpus) > 1)}.")
    return LocalPool(placements, folder.log, settings.hang_timeout)
