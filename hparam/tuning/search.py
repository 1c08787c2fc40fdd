"""One run of a search, from claiming the study folder to scoring what it found."""

import logging
import math
from pathlib import Path

from hparam.core import disk, messages
from hparam.core.study_folder import STUDIES, StudyFolder
from hparam.tuning.claim import claimed
from hparam.tuning.closing import conclude
from hparam.tuning.coordinator import Coordinator
from hparam.tuning.ledger import Ledger
from hparam.tuning.opening import Request, create_study, resume_study
from hparam.tuning.pool import LocalPool
from hparam.tuning.recovery import catch_up, mend_database
from hparam.tuning.resources import Resources
from hparam.tuning.status import Watcher
from hparam.tuning.storage import open_study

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
    folder: StudyFolder, request: Request, *, started: float, watch: Watcher = lambda _: None
) -> None:
    """`started` is the `time.time()` from which a time limit counts."""
    resources = Resources.detect()
    with disk.writing_to(folder.path), claimed(folder), messages.to_file(folder.log):
        if folder.exists():
            verb, record = "Resuming", resume_study(folder, request)
            mend_database(folder, record)
        else:
            verb, record = "Starting", create_study(folder, request, resources)

        settings = record.settings
        deadline = settings.time and started + settings.time - _CLOSING_SECONDS
        pool = LocalPool(settings.workers or resources.n_workers, folder.log, settings.hang_timeout)
        with open_study(folder) as study, pool:
            ledger = Ledger(study, folder, record)
            catch_up(ledger, folder, record.objective)
            goal = f"{'highest' if record.objective.maximize else 'lowest'} {record.objective.name}"
            log.info(f"{verb} {folder.path}, {pool.size} at a time, for the {goal}.")
            Coordinator(
                folder=folder,
                record=record,
                ledger=ledger,
                pool=pool,
                functions=request.overrides.functions,
                deadline=deadline,
                watch=watch,
            ).run()
            conclude(folder, record, list(ledger.trials.values()), pool, deadline or math.inf)
