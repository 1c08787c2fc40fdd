"""One run of a search, from locking the study's folder to scoring what it found."""

import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from hparam.base.errors import option, require_extra
from hparam.pools import devices
from hparam.pools.local import LocalPool
from hparam.pools.pool import Pool
from hparam.pools.resources import Resources
from hparam.runs.request import Request
from hparam.searching.closing import conclude
from hparam.searching.coordinator import Coordinator
from hparam.searching.new_study import create_study
from hparam.searching.recovery import recovered, resume_study
from hparam.searching.status import Watcher
from hparam.study.database import LOCAL, Database, server_url
from hparam.study.folders import STUDIES, StudyFolder
from hparam.study.stored import StoredStudy, Trial

log = logging.getLogger(__name__)

# The part of a time limit that is reserved for choosing the ensemble and printing the results.
_CLOSING_SECONDS = 1.0


def run_search(
    folder: StudyFolder,
    request: Request,
    *,
    started: float,
    cluster: Any = None,
    storage: str | None = None,
    watch: Watcher = lambda _: None,
    callback: Callable[[Trial], object] = lambda _: None,
) -> StoredStudy:
    """Create or resume the study in `folder`, run its trials, and return it.

    `started` is the `time.time()` from which a time limit counts. `cluster` is a Dask scheduler's
    address or a client, and `storage` is a database's URL.
    """
    resources = Resources.detect()
    _check_services(cluster, storage)
    with folder.locked():
        # 1. Open the study, and check its data and settings.
        if folder.exists():
            verb = "Resuming"
            study, data = resume_study(folder, request)
        else:
            verb = "Starting"
            study, data = create_study(folder, request, resources)
        time_limit = study.record.settings.time
        deadline = started + time_limit - _CLOSING_SECONDS if time_limit else None

        # 2. Open Optuna's database, and the pool of workers.
        with (
            recovered(study, Database.of(study, storage)) as (ledger, optuna_study),
            closing(_open_pool(study, resources, cluster)) as pool,
        ):
            direction = "highest" if study.objective.maximize else "lowest"
            goal = f"the {direction} {study.objective.name}"
            log.info(f"{verb} {folder}, {pool.size} at a time, for {goal}.")

            # 3. Train the trials.
            Coordinator(
                study=study,
                data=data,
                ledger=ledger,
                optuna_study=optuna_study,
                pool=pool,
                functions=request.overrides.functions,
                deadline=deadline,
                watch=watch,
                callback=callback,
            ).run()

            # 4. Read the trials from their folders, choose an ensemble, and test it and the best.
            finished = StoredStudy.open(folder)
            conclude(finished, pool, request.overrides.functions, deadline or math.inf)
            data.check()
            return finished


def folder_for(request: Request, study: Path | None) -> StudyFolder:
    """Return the folder that `--study` names, or else its default."""
    parent = StudyFolder.find(request.parent).path if request.parent else None
    if study is not None:
        return StudyFolder(study)
    if parent is not None:
        return StudyFolder(parent.parent / f"{parent.resolve().name}-next")
    if request.data is not None:
        return StudyFolder(STUDIES / request.data.absolute().stem)
    if request.rows is not None:  # The same rows and targets find their study again.
        key = hashlib.sha256(repr((request.digest, request.targets)).encode()).hexdigest()[:8]
        return StudyFolder(STUDIES / f"data-{key}")
    return StudyFolder.find(None)


def _check_services(cluster: Any, storage: str | None) -> None:
    """Refuse a wrong `--storage` or a missing package before any time is spent on the data."""
    if storage and storage != LOCAL:
        server_url(storage)
    if cluster is not None:
        require_extra("dask", ["distributed"], option("cluster"))


def _open_pool(study: StoredStudy, resources: Resources, cluster: Any) -> Pool:
    settings = study.record.settings
    if cluster is not None:
        from hparam.pools.dask import DaskPool

        return DaskPool(cluster, study.folder, settings)

    suited = devices.suited(study.record, study.statistics)
    placements = devices.for_trials(suited, resources.n_workers)
    if gpus := {gpu for placement in placements for gpu in placement.gpus}:
        log.info(f"Trials train on {len(gpus)} {'GPU' if len(gpus) == 1 else 'GPUs'}.")
    return LocalPool(placements, study.folder.log, settings.hang_timeout)
