"""Lets a search resume: keeps each trial's attempts, and repairs files and Optuna's database.

The database may be ahead of the trials' folders, or behind them. It is corrected to match them.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from hparam.base import atomic
from hparam.base.errors import HparamError, listing
from hparam.base.messages import code_span
from hparam.data import folds
from hparam.policy.schedule import Stop
from hparam.runs.data_changes import WatchedDataset, recoded, reopen
from hparam.runs.describing import rebuilt_statistics
from hparam.runs.request import Request
from hparam.runs.resuming import resumed_record
from hparam.searching.ledger import Ledger
from hparam.searching.new_study import save_sample_and_probe
from hparam.searching.optuna_study import OptunaStudy
from hparam.study.database import Database, open_storage, prepare_file
from hparam.study.folders import AttemptFolder, StudyFolder, TrialFolder, by_number, set_aside
from hparam.study.records import Entry, StudyRecord, TrialRecord
from hparam.study.stored import StoredStudy, Trial, history_of, read_ending

log = logging.getLogger(__name__)


class Attempts:
    """The attempts at one trial. It gets a new one with each worker that trains it."""

    def __init__(self, study: StudyFolder, number: int) -> None:
        self._study = study
        self._entry = study.entry(number)
        self._path = self._entry.parent

    def add(self, entry: Entry) -> AttemptFolder:
        """Make a new folder for the next attempt. A lost worker may still write to an old one."""
        entry.save(self._entry)
        path = self._path / str(max(by_number(self._path), default=0) + 1)
        path.mkdir()
        return AttemptFolder(path)

    def latest_checkpoint(self) -> Path | None:
        return next((x.checkpoint for x in self._newest_first() if x.checkpoint.is_file()), None)

    def keep_only(self, attempt: AttemptFolder) -> None:
        """Remove the other attempts, once this one has a checkpoint of its own."""
        for other in self._newest_first():
            if other != attempt:
                shutil.rmtree(other.path, ignore_errors=True)

    def promote(self) -> None:
        """Move a finished attempt's result, if there is one, to the study's `trials` folder."""
        for result in (each.result for each in self._newest_first()):
            with suppress(HparamError):  # Without a readable record, the attempt is unfinished.
                record = TrialRecord.load(result.record)
                kept = self._study.trial(record.number, record.params)
                if record.stop != Stop.PAUSED:
                    remove_if_paused(kept)
                if not kept.path.exists():
                    kept.path.parent.mkdir(exist_ok=True)
                    atomic.rename(result.path, kept.path)

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)

    def _newest_first(self) -> list[AttemptFolder]:
        paths = by_number(self._path)
        return [AttemptFolder(paths[number]) for number in sorted(paths, reverse=True)]


def remove_if_paused(trial: TrialFolder) -> None:
    """Make room for the result that follows a pause. The folder goes all at once."""
    if trial.record.is_file() and TrialRecord.load(trial.record).stop == Stop.PAUSED:
        with atomic.scratch_beside(trial.path) as scratch:
            trial.path.rename(scratch)


def resume_study(folder: StudyFolder, request: Request) -> tuple[StoredStudy, WatchedDataset]:
    """Refuse other data or settings than the study began with, and rebuild its damaged files."""
    study = StoredStudy.open(folder)
    record = resumed_record(folder, study.record, request)
    watched = reopen(folder, record, may_have_grown=False)
    dataset = recoded(watched.dataset, record.data_schema, study.dataset_path)

    try:
        _ = study.statistics
    except HparamError:
        if not record.has_rebuildable_statistics:
            raise
        log.warning(f"{folder.statistics} is missing or damaged, so it is rebuilt.")
        rebuilt_statistics(dataset, record.settings, record.min_rows).save(folder.statistics)
    try:
        _ = study.sample, study.probe, study.clues
    except HparamError:
        log.warning(
            f"{folder.sample}, or a file of its rows, is missing or damaged. They are rebuilt."
        )
        sample = folds.pooled(dataset, record.n_folds).validation_sample()
        save_sample_and_probe(folder, dataset.schema, sample)

    study.save_record(record)
    return study, watched


@contextmanager
def recovered(study: StoredStudy, database: Database) -> Iterator[tuple[Ledger, OptunaStudy]]:
    """Yield the trials, and their mirror in Optuna's database. Both are repaired if needed."""
    folder = study.folder
    _repair_folders(folder)
    if database.file:
        prepare_file(database.file)

    with open_storage(database) as storage:
        names = optuna.get_all_study_names(storage)
        name = database.study_name or next(iter(names), study.name)  # A folder may be renamed.
        if name not in names:
            if by_number(folder.trials):
                log.warning(f"{database.shown} lacks the study, so it is rebuilt from the trials.")
            maximize = study.objective.maximize
            direction = StudyDirection.MAXIMIZE if maximize else StudyDirection.MINIMIZE
            optuna.create_study(storage=storage, study_name=name, direction=direction)
        _describe(optuna.load_study(storage=storage, study_name=name), study.record)

        _reopen_lost_trials(storage, name, folder)
        study.save_record(study.record.model_copy(update={"server": database.server}))
        optuna_study = OptunaStudy(storage, storage.get_study_id_from_name(name), study)
        ledger = Ledger(study)
        _catch_up(optuna_study, ledger, study)
        yield ledger, optuna_study


def _repair_folders(folder: StudyFolder) -> None:
    """Move finished attempts to `trials`, and set aside the trials whose records are damaged."""
    for number in by_number(folder.attempts):
        Attempts(folder, number).promote()
    for path in by_number(folder.trials).values():
        try:
            read_ending(TrialFolder(path))
        except HparamError as error:
            log.warning(f"{error} Its folder is now {set_aside(path)}.")


def _describe(study: optuna.Study, record: StudyRecord) -> None:
    """Give a study the attributes and the note that explain it in the dashboard, once."""
    if study.metric_names:  # They are set last.
        return
    import optuna_dashboard  # Slow, and only a new study needs it.

    objective, constant = record.objective, record.constant["validation"].value
    goal = "higher" if objective.maximize else "lower"
    paragraphs = [
        f"## The validation {code_span(objective.name)}, where {goal} is better",
        f"A constant prediction scores {constant:.5g}. The heads are:",
        "\n".join(f"- {code_span(key)}: {head.kind}" for key, head in objective.heads.items()),
        "Most trials are pruned after a short screening, so compare only complete ones by their "
        "values. `hparam report` shows what each parameter does at equal training.",
        "A step is a training row, and a trial reports its best value so far. Its `model` is in "
        "the study's folder. Publish one with `hparam export --trial N`.",
    ]
    study.set_user_attr("training_rows", record.plan.rows_per_epoch)
    study.set_user_attr("value_of_a_constant", constant)
    optuna_dashboard.save_note(study, "\n\n".join(paragraphs))
    study.set_metric_names([objective.name])


def _reopen_lost_trials(storage: RDBStorage, name: str, folder: StudyFolder) -> None:
    """Mark finished trials whose folders are gone as running.

    Optuna never changes a finished trial, so the study is replaced by a corrected copy. If a kill
    interrupts that, the next run adds the rest from the folders.
    """
    saved = by_number(folder.trials)
    study_id = storage.get_study_id_from_name(name)
    trials = storage.get_all_trials(study_id, deepcopy=False)
    lost = [trial for trial in trials if trial.state.is_finished() and trial.number not in saved]
    if not lost:
        return

    numbers = listing(trial.number for trial in lost)
    log.warning(f"These trials' folders are gone, so they are trained again: {numbers}.")
    for trial in lost:
        trial.state = TrialState.RUNNING
        trial.values = trial.datetime_complete = None
        trial.user_attrs = {}

    old = next(each for each in storage.get_all_studies() if each.study_name == name)
    storage.delete_study(study_id)
    new_id = storage.create_new_study(old.directions, name)
    for key, value in old.user_attrs.items():
        storage.set_study_user_attr(new_id, key, value)
    for key, value in old.system_attrs.items():
        storage.set_study_system_attr(new_id, key, value)
    for trial in trials:
        storage.create_new_trial(new_id, trial)


def _catch_up(optuna_study: OptunaStudy, ledger: Ledger, study: StoredStudy) -> None:
    """Add to the database what only the folders hold, and remove the files that a kill left."""
    states = optuna_study.states()
    for number in range(max([*ledger.records, *states], default=-1) + 1):
        if number not in ledger.records:  # Its files are lost, so it starts again.
            work = study.record.strategy.first_work(number)
            ledger.note(ledger.entry_for(work, optuna_study.asked(number)))
        if not states.get(number, TrialState.RUNNING).is_finished():
            _replay(ledger.trials[number], ledger.records[number], optuna_study, study)

    folder = study.folder
    for number, path in by_number(folder.attempts).items():
        if number in ledger.trials and ledger.trials[number].has_ended:
            atomic.remove(path)
    for draft in (*folder.path.glob(".*.draft"), *folder.trials.glob(".*.draft")):
        atomic.remove(draft)


def _replay(trial: Trial, record: Entry, optuna_study: OptunaStudy, study: StoredStudy) -> None:
    """Tell Optuna of a trial, report by report, as if it were being trained."""
    optuna_study.begin(record)
    best, history = None, history_of(study.files(trial)) if trial.model else []
    for row in history:
        if best is None or study.objective.improves(row["value"], best):
            best = row["value"]
        optuna_study.report(trial.number, int(row["rows_seen"]), best)
    if trial.has_ended:
        optuna_study.end(record)
