"""Brings the database and the trials' folders to agree, whichever of them was written last.

The folders are the truth: the database can be rebuilt from them.
"""

import logging

from hparam.base import atomic
from hparam.base.errors import HparamError, listing
from hparam.scoring.objective import Objective
from hparam.search.attempts import Attempts
from hparam.search.optuna_study import OptunaStudy
from hparam.search.storage import Database, create_study_in, holds_study, reopen_trials
from hparam.study.folders import StudyFolder, TrialFolder, by_number, set_aside
from hparam.study.records import StudyRecord, TrialRecord
from hparam.study.trials import history_of, read_ending

log = logging.getLogger(__name__)


def repair_database(database: Database, folder: StudyFolder, record: StudyRecord) -> None:
    """Deal with a database that is new, gone or ahead of the folders, before it is opened."""
    for number in by_number(folder.attempts):
        Attempts(folder, number).promote()
    for path in by_number(folder.trials).values():
        try:
            read_ending(TrialFolder(path))
        except HparamError as error:
            log.warning(f"{error} Its folder is now {set_aside(path)}.")

    saved = by_number(folder.trials)
    if not holds_study(database):
        if saved:
            log.warning(f"{database.shown} lacks the study, and gets it from the trials' folders.")
        create_study_in(database, record)
    elif lost := reopen_trials(database, unless=saved):
        log.warning(f"These trials' folders are gone, so they are trained again: {listing(lost)}.")


def catch_up(optuna_study: OptunaStudy, folder: StudyFolder, objective: Objective) -> None:
    """Record what the folders hold and the database lacks."""
    saved = by_number(folder.trials)
    for number in range(max(saved, default=-1) + 1):
        known = optuna_study.trials.get(number)
        if number in saved and (known is None or known.state == "running"):
            _enter(TrialFolder(saved[number]), optuna_study, objective)
        elif known is None:
            optuna_study.begin(number)  # It was in training when later ones ended.

    for number, path in by_number(folder.attempts).items():
        if number in optuna_study.trials and optuna_study.trials[number].state != "running":
            atomic.remove(path)
    for draft in (*folder.path.glob(".*.draft"), *folder.trials.glob(".*.draft")):
        atomic.remove(draft)


def _enter(saved: TrialFolder, optuna_study: OptunaStudy, objective: Objective) -> None:
    record = read_ending(saved)
    optuna_study.begin(record.number, record.params)

    best, was_trained = None, isinstance(record, TrialRecord) and not record.stop.is_over_limit
    for row in history_of(saved) if was_trained else []:
        best = row["value"] if best is None or objective.improves(row["value"], best) else best
        optuna_study.report(record.number, int(row["rows_seen"]), best)
    optuna_study.end(record)
