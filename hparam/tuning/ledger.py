"""Everything that the coordinator asks of Optuna and tells it. Any of it can be done twice."""

from contextlib import suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from hparam.core.space import Params
from hparam.core.study_folder import Entry, FailureRecord, StudyFolder, StudyRecord, TrialRecord
from hparam.tuning import annotations, sampling
from hparam.tuning.halving import Halving
from hparam.tuning.trials import Trial, as_trial, best_of, read_trials

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Ledger:
    def __init__(self, study: optuna.Study, folder: StudyFolder, record: StudyRecord) -> None:
        self._study = study
        self._folder = folder
        self._record = record
        self._open: dict[int, optuna.Trial] = {}
        self._last_reported: dict[int, int] = {}
        self._halving = Halving(record.plan.first_rung_rows, maximize=record.objective.maximize)

        self.trials: dict[int, Trial] = {}
        """Those that the database knows."""
        self._ids: dict[int, int] = {}
        saved = {trial.number: trial for trial in read_trials(folder)}
        for frozen in study.get_trials(False, (TrialState.RUNNING, *_STATES.values())):
            running = Trial(number=frozen.number, state="running", params=frozen.params)
            is_finished = frozen.state.is_finished()
            self.trials[frozen.number] = saved[frozen.number] if is_finished else running
            self._ids[frozen.number] = frozen._trial_id  # Optuna has no public way back to one.
            for rows_seen, best in sorted(frozen.intermediate_values.items()):
                self._note_report(frozen.number, rows_seen, best)

        self.best = best_of(self.trials.values(), record.objective)
        self.n_done = sum(trial.state != "running" for trial in self.trials.values())

    def begin(self, number: int, known: Params | None = None) -> Entry:
        """Start the next trial, or take up one that an earlier run left running."""
        if number not in self._open:
            self._study.sampler = (
                sampling.fixed(known.point)
                if known
                else sampling.sampler_for(self._record, number, self.trials.values())
            )
            is_new = number not in self._ids
            trial = self._study.ask() if is_new else optuna.Trial(self._study, self._ids[number])
            self._open[number] = trial

        params = sampling.suggest(self._open[number], self._record.agenda)
        entry = Entry(number=number, params=params)
        self.trials[number] = as_trial(entry, self._folder)
        return entry

    def seed(self, number: int) -> int:
        """Depends on the configuration, not on its place in the study, though repeats differ."""
        params = self.trials[number].params
        n_repeats = sum(t.params == params for t in self.trials.values() if t.number < number)
        return sampling.derive_seed(self._record.settings.seed, sorted(params.items()), n_repeats)

    def report(self, number: int, rows_seen: int, best: float) -> bool:
        """Record a trial's best value so far, and return whether to prune it."""
        last_reported = self._last_reported.get(number, -1)
        if rows_seen < last_reported:
            return False  # It is catching up from a checkpoint, and passed here before.
        if rows_seen > last_reported:
            try:
                self._open[number].report(best, rows_seen)
            except UpdateFinishedTrialError:
                return True  # Someone has ended it in the dashboard.
            self._note_report(number, rows_seen, best)
        return self._may_prune(number) and self._halving.lags(number, rows_seen)

    def _note_report(self, number: int, rows_seen: int, best: float) -> None:
        self._last_reported[number] = rows_seen
        self._halving.enter(number, rows_seen, best)

    def _may_prune(self, number: int) -> bool:
        """The default and the listed trials are the yardsticks, so they run to their end."""
        settings, n_openers = self._record.settings, len(self._record.agenda.openers)
        return settings.prune and (settings.sampler == "grid" or number >= n_openers)

    def end(self, record: TrialRecord | FailureRecord) -> Trial:
        trial, in_optuna = as_trial(record, self._folder), self._open.pop(record.number)
        with suppress(UpdateFinishedTrialError):
            annotations.describe_trial(in_optuna, trial, self._folder, self._record)
            value = trial.value if trial.state == "complete" else None
            self._study.tell(in_optuna, value, _STATES[trial.state], skip_if_finished=True)

        self.trials[trial.number] = trial
        self.best = best_of(filter(None, [self.best, trial]), self._record.objective)
        self.n_done += 1
        return trial
