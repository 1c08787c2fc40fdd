"""Everything that the coordinator asks of Optuna and tells it. Any of it can be done twice."""

from collections.abc import Mapping
from contextlib import suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from hparam.core.schedule import Stop
from hparam.core.space import Params
from hparam.core.study_folder import FailureRecord, StudyFolder, StudyRecord, TrialRecord
from hparam.tuning import sampling
from hparam.tuning.halving import Halving
from hparam.tuning.trials import Trial, best_of, read_trial, read_trials


class Ledger:
    def __init__(self, study: optuna.Study, folder: StudyFolder, record: StudyRecord) -> None:
        self._study = study
        self._folder = folder
        self._record = record
        self._open: dict[int, optuna.Trial] = {}
        self._last_reported: dict[int, int] = {}
        self._halving = Halving(record.plan.first_rung_rows, maximize=record.objective.maximize)

        frozen_trials = study.get_trials(deepcopy=False)
        self._ids = {frozen.number: frozen._trial_id for frozen in frozen_trials}
        for frozen in frozen_trials:
            for rows_seen, best in sorted(frozen.intermediate_values.items()):
                self._note_report(frozen.number, rows_seen, best)

        self.trials = {trial.number: trial for trial in read_trials(frozen_trials, folder)}
        self.best = best_of(self.trials.values(), record.objective)
        self.n_done = sum(trial.state != "running" for trial in self.trials.values())

    def begin(self, number: int, known: Params | None = None) -> Params:
        """Start the next trial, or take up one that an earlier run left running."""
        self._study.sampler = (
            sampling.fixed(known.point)
            if known
            else sampling.sampler_for(self._record, number, self.trials.values())
        )
        if number in self.trials:
            trial = optuna.Trial(self._study, self._ids[number])  # Optuna has no public way back.
        else:
            trial = self._study.ask()

        self._open[number], self._ids[number] = trial, trial._trial_id
        params = sampling.suggest(trial, self._record.agenda)
        self._refresh(number)
        return params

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

    def finish(self, record: TrialRecord) -> Trial:
        settings, number = self._record.settings, record.number
        model = self._folder.trial(number, record.params).model
        notes = {
            "reason": record.stop.value,
            "model": model.relative_to(self._folder.path).as_posix(),
            "metrics": record.validation.metrics,
            "epochs": record.epochs,
            "seconds": record.seconds,
            "n_parameters": record.n_parameters,
            "latency_ms": record.latency_ms,
        }
        for limit, excess in settings.excesses(record.n_parameters, record.latency_ms).items():
            if getattr(settings, limit) and limit not in self._frozen(number).constraints:
                with suppress(UpdateFinishedTrialError):
                    self._open[number].set_constraint(limit, excess)  # TPE then steers by it.

        # TPE learns from pruned trials but ignores failed ones, and no pruned trial is ever best.
        if record.stop == Stop.PRUNED or record.stop.disqualifies:
            return self._close(number, notes, TrialState.PRUNED)
        return self._close(number, notes, TrialState.COMPLETE, record.validation.value)

    def fail(self, record: FailureRecord) -> Trial:
        return self._close(record.number, {"reason": record.reason}, TrialState.FAIL)

    def _close(
        self,
        number: int,
        notes: Mapping[str, object],
        state: TrialState,
        value: float | None = None,
    ) -> Trial:
        with suppress(UpdateFinishedTrialError):
            trial = self._open.pop(number)
            for key, note in notes.items():
                trial.set_user_attr(key, note)
            self._study.tell(trial, value, state)

        closed = self._refresh(number)
        self.best = best_of(filter(None, [self.best, closed]), self._record.objective)
        self.n_done += 1
        return closed

    def _refresh(self, number: int) -> Trial:
        self.trials[number] = read_trial(self._frozen(number), self._folder)
        return self.trials[number]

    def _frozen(self, number: int) -> FrozenTrial:
        return self._study._storage.get_trial(self._ids[number])
