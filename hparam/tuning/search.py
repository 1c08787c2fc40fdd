"""One run of a search, from claiming the study folder to scoring the winner on the test split."""

import logging
from pathlib import Path

from hparam.core import messages
from hparam.core.errors import HparamError
from hparam.core.protocol import Finished, ScoreTask
from hparam.core.study_folder import STUDIES, StudyFolder, StudyRecord, TrialFolder
from hparam.tuning.claim import claimed
from hparam.tuning.coordinator import Coordinator
from hparam.tuning.ledger import Ledger
from hparam.tuning.opening import Request, create_study, resume_study
from hparam.tuning.pool import LocalPool
from hparam.tuning.resources import Resources
from hparam.tuning.status import Watcher
from hparam.tuning.storage import open_study
from hparam.tuning.trials import Trial, best_of

log = logging.getLogger(__name__)

# Kept back from a time limit, for the last evaluation, the export and the test score.
_CLOSING_SECONDS = 1.5


def choose_folder(study: Path | None, data: Path | None) -> StudyFolder:
    if study is not None:
        return StudyFolder(study)
    if data is not None:
        return StudyFolder(STUDIES / data.absolute().stem)
    return StudyFolder.find(None)


def run_search(
    folder: StudyFolder, request: Request, *, started: float, watch: Watcher = lambda _: None
) -> None:
    """`started` is the `time.time()` from which a time limit counts."""
    resources = Resources.detect()
    with claimed(folder), messages.to_file(folder.log):
        if folder.exists():
            verb, record = "Resuming", resume_study(folder, request)
        else:
            verb, record = "Starting", create_study(folder, request, resources)

        settings = record.settings
        deadline = settings.time and started + settings.time - _CLOSING_SECONDS
        pool = LocalPool(settings.workers or resources.n_workers, folder.log)
        with open_study(folder) as study, pool:
            ledger = Ledger(study, folder, record)
            goal = f"{'highest' if record.objective.maximize else 'lowest'} {record.objective.name}"
            log.info(f"{verb} {folder.path}, {pool.size} at a time, for the {goal}.")
            Coordinator(folder, record, ledger, pool, deadline=deadline, watch=watch).run()

            trials = list(ledger.trials.values())
            best = best_of(trials, record.objective)
            if best is None or best.model is None:
                raise _no_complete_trial(folder, trials)
            _score_on_test(folder, record, best.model, pool)


def _score_on_test(folder: StudyFolder, record: StudyRecord, model: Path, pool: LocalPool) -> None:
    """Only the trial that validation has chosen ever meets the test split."""
    saved = TrialFolder(model.parent).test_result
    if "test" not in record.constant or saved.exists():
        return

    pool.submit(ScoreTask(study=folder, model=model, split="test"))
    _, event = pool.next_event()
    if isinstance(event, Finished):
        event.result.save(saved)
    else:
        log.warning(f"The best trial could not be scored on the test split. See {folder.log}.")


def _no_complete_trial(folder: StudyFolder, trials: list[Trial]) -> HparamError:
    if any(trial.reason == "diverged" for trial in trials):
        return HparamError(
            f"No trial of {folder.path} completed, because training diverged. "
            "Start another study with a lower space.learning_rate."
        )
    return HparamError(
        f"No trial of {folder.path} completed. The last one ended with: {trials[-1].reason}. "
        f"See {folder.log}, mend the cause, and run the search again with more --trials."
    )
