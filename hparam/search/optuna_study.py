"""Everything that the coordinator asks of Optuna and tells it. Any of it can be done twice.

Trials are sampled on a copy of the study in memory. On the database, Optuna would read every
running trial anew, three times, for each one that it samples.
"""

import copy
from contextlib import suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import PartialFixedSampler
from optuna.trial import FrozenTrial, TrialState

from hparam.policy.halving import Halving
from hparam.search import annotations, sampling
from hparam.settings.space import Params
from hparam.study.folders import StudyFolder
from hparam.study.records import Entry, FailureRecord, StudyRecord, TrialRecord
from hparam.study.trials import Trial, as_trial, best_of, read_trials

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

# A step is a 32-bit integer on PostgreSQL. A report after more rows is kept as an attribute.
_LAST_STEP = 2**31 - 1
_LATE_REPORT = "best_after_rows:"


class OptunaStudy:
    def __init__(self, study: optuna.Study, folder: StudyFolder, record: StudyRecord) -> None:
        # Optuna has no public way back to a running trial, but for its storage.
        self._storage, self._study_id = study._storage, study._study_id
        self._copy = optuna.create_study(direction=study.direction)
        self._folder = folder
        self._record = record
        self._ids: dict[int, int] = {}
        self._last_reported: dict[int, int] = {}
        self._halving = Halving(record.plan.first_rung_rows, maximize=record.objective.maximize)

        self.trials: dict[int, Trial] = {}
        """Those that the database knows."""
        saved = {trial.number: trial for trial in read_trials(folder)}
        for frozen in study.get_trials(False, (TrialState.RUNNING, *_STATES.values())):
            running = Trial(number=frozen.number, state="running", params=frozen.params)
            is_finished = frozen.state.is_finished()
            self.trials[frozen.number] = saved[frozen.number] if is_finished else running
            self._ids[frozen.number] = frozen._trial_id
            whole = _with_late_reports(frozen)
            self._copy.add_trial(whole)
            for rows_seen, best in sorted(whole.intermediate_values.items()):
                self._note_report(frozen.number, rows_seen, best)

        self.best = best_of(self.trials.values(), record.objective)
        self.n_done = sum(trial.state != "running" for trial in self.trials.values())

    def begin(self, number: int, known: Params | None = None) -> Entry:
        """Start the next trial, or take up one that was begun before."""
        if number in self.trials:
            params = sampling.suggest(self._in_memory(number), self._record.search_space)
        else:
            params = self._sample(number, known)
        entry = Entry(number=number, params=params)
        self.trials[number] = as_trial(entry, self._folder)
        return entry

    def _sample(self, number: int, known: Params | None) -> Params:
        """The database gets the trial with all its parameters, or not at all."""
        enqueued = self._enqueued(number)
        wanted = known.point if known else enqueued and enqueued.system_attrs.get("fixed_params")
        sampler = sampling.sampler_for(self._record, number, self.trials.values())
        self._copy.sampler = PartialFixedSampler(wanted, sampler) if wanted else sampler
        params = sampling.suggest(self._copy.ask(), self._record.search_space)

        sampled = copy.copy(self._copy._storage.get_trial(number))
        sampled.system_attrs = {}
        if enqueued is None:
            self._ids[number] = self._storage.create_new_trial(self._study_id, sampled)
            return params

        self._ids[number] = enqueued._trial_id
        for name in sampled.params.keys() - enqueued.params.keys():
            distribution = sampled.distributions[name]
            value = distribution.to_internal_repr(sampled.params[name])
            self._storage.set_trial_param(enqueued._trial_id, name, value, distribution)
        self._storage.set_trial_state_values(enqueued._trial_id, TrialState.RUNNING)
        return params

    def _enqueued(self, number: int) -> FrozenTrial | None:
        """Return the trial that someone has added with Optuna's own tools, if it is the next."""
        try:
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)
        except KeyError:
            return None
        return self._storage.get_trial(trial_id)

    def _in_memory(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._copy, number)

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
                self._store_report(self._ids[number], rows_seen, best)
            except UpdateFinishedTrialError:
                return True  # Someone has ended it in the dashboard.
            self._copy._storage.set_trial_intermediate_value(number, rows_seen, best)
            self._note_report(number, rows_seen, best)
        return self._may_prune(number) and self._halving.lags(number, rows_seen)

    def _store_report(self, trial_id: int, rows_seen: int, best: float) -> None:
        if rows_seen <= _LAST_STEP:
            self._storage.set_trial_intermediate_value(trial_id, rows_seen, best)
        else:
            self._storage.set_trial_system_attr(trial_id, f"{_LATE_REPORT}{rows_seen}", best)

    def _note_report(self, number: int, rows_seen: int, best: float) -> None:
        self._last_reported[number] = rows_seen
        self._halving.enter(number, rows_seen, best)

    def _may_prune(self, number: int) -> bool:
        """The default and the listed trials are the yardsticks, so they run to their end."""
        settings, n_initial_trials = (
            self._record.settings,
            len(self._record.search_space.initial_trials),
        )
        return settings.prune and (settings.sampler == "grid" or number >= n_initial_trials)

    def end(self, record: TrialRecord | FailureRecord) -> Trial:
        trial, settings = as_trial(record, self._folder), self._record.settings
        trial_id, in_memory = self._ids[trial.number], self._in_memory(trial.number)
        excesses = settings.excesses(trial.n_parameters or 0, trial.latency_ms or 0)
        for limit, excess in excesses.items() if isinstance(record, TrialRecord) else ():
            if getattr(settings, limit):
                in_memory.set_constraint(limit, excess)  # TPE then steers by how far over it is.
        value = trial.value if trial.state == "complete" else None
        told = self._copy.tell(in_memory, value, _STATES[trial.state])

        constraints = {k: x for k, x in told.system_attrs.items() if k.startswith("constraints")}
        with suppress(UpdateFinishedTrialError):
            for key, note in annotations.attributes_of(trial, self._folder).items():
                self._storage.set_trial_user_attr(trial_id, key, note)
            for key, note in (constraints | annotations.picture_of(trial, self._record)).items():
                self._storage.set_trial_system_attr(trial_id, key, note)
            self._storage.set_trial_state_values(trial_id, told.state, told.values)

        self.trials[trial.number] = trial
        self.best = best_of(filter(None, [self.best, trial]), self._record.objective)
        self.n_done += 1
        return trial


def _with_late_reports(stored: FrozenTrial) -> FrozenTrial:
    trial = copy.copy(stored)
    trial.intermediate_values = stored.intermediate_values | {
        int(key.removeprefix(_LATE_REPORT)): best
        for key, best in stored.system_attrs.items()
        if key.startswith(_LATE_REPORT)
    }
    return trial
