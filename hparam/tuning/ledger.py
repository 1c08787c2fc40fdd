"""Everything that the coordinator asks of Optuna and tells it."""

from collections.abc import Mapping

import optuna
from optuna.pruners import BasePruner, NopPruner, SuccessiveHalvingPruner
from optuna.trial import FrozenTrial, TrialState

from hparam.core.schedule import RUNG_FACTOR, Stop
from hparam.core.space import Params
from hparam.core.study_folder import StudyFolder, StudyRecord, TrialRecord
from hparam.tuning import sampling
from hparam.tuning.trials import Trial, read_trial, read_trials


class Ledger:
    def __init__(self, study: optuna.Study, folder: StudyFolder, record: StudyRecord) -> None:
        self._study = study
        self._study.pruner = _pruner(record)
        self._folder = folder
        self._record = record
        self._open: dict[int, optuna.Trial] = {}
        self._last_reported: dict[int, int] = {}

        frozen_trials = study.get_trials(deepcopy=False)
        self.trials = {trial.number: trial for trial in read_trials(frozen_trials, folder)}

    def begin(self, number: int) -> Params:
        """Start the next trial, or take up one that an earlier run left running."""
        self._study.sampler = sampling.sampler_for(self._record, number, self.trials.values())
        if number in self.trials:
            frozen = self._frozen(number)
            trial = optuna.Trial(self._study, frozen._trial_id)  # Optuna has no public way back.
            self._last_reported[number] = -1 if frozen.last_step is None else frozen.last_step
        else:
            trial = self._study.ask()
            self._last_reported[number] = -1

        self._open[number] = trial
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
        if rows_seen <= self._last_reported[number]:
            return False  # A retry is catching up with what was reported before.

        self._last_reported[number] = rows_seen
        self._open[number].report(best, rows_seen)
        lags = self._open[number].should_prune()  # Asking also enters it in the rung's ranking.
        return lags and not self._is_spared(number)

    def _is_spared(self, number: int) -> bool:
        """The default and the listed trials are the yardsticks, so they run to their end."""
        return self._record.settings.sampler != "grid" and number < len(self._record.agenda.openers)

    def finish(self, record: TrialRecord) -> Trial:
        model = self._folder.trial(record.number, record.params).model
        notes = {
            "reason": record.stop.value,
            "model": model.relative_to(self._folder.path).as_posix(),
            "metrics": record.validation.metrics,
            "epochs": record.epochs,
            "seconds": record.seconds,
            "n_parameters": record.n_parameters,
            "latency_ms": record.latency_ms,
        }
        excesses = self._record.settings.excesses(record.n_parameters, record.latency_ms)
        for limit, excess in excesses.items():
            if getattr(self._record.settings, limit):  # TPE then steers by how far over it is.
                self._open[record.number].set_constraint(limit, excess)

        # TPE learns from pruned trials but ignores failed ones, and no pruned trial is ever best.
        if record.stop == Stop.PRUNED or record.stop.disqualifies:
            return self._close(record.number, notes, TrialState.PRUNED)
        return self._close(record.number, notes, TrialState.COMPLETE, record.validation.value)

    def fail(self, number: int, reason: str) -> Trial:
        return self._close(number, {"reason": reason}, TrialState.FAIL)

    def _close(
        self,
        number: int,
        notes: Mapping[str, object],
        state: TrialState,
        value: float | None = None,
    ) -> Trial:
        trial = self._open.pop(number)
        for key, note in notes.items():
            trial.set_user_attr(key, note)
        self._study.tell(trial, value, state)
        return self._refresh(number)

    def _refresh(self, number: int) -> Trial:
        self.trials[number] = read_trial(self._frozen(number), self._folder)
        return self.trials[number]

    def _frozen(self, number: int) -> FrozenTrial:
        return self._study.get_trials(deepcopy=False)[number]


def _pruner(record: StudyRecord) -> BasePruner:
    if not record.settings.prune:
        return NopPruner()
    return SuccessiveHalvingPruner(record.plan.first_rung_rows, RUNG_FACTOR)
