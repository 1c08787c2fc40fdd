"""Everything that the coordinator asks of Optuna and tells it. Any call is safe to repeat.

Trials are sampled on a copy of the study in memory. On the database, Optuna would read every
running trial again, three times, for each trial that it samples.
"""

import copy
import json
from contextlib import suppress
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import InMemoryStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState

from hparam.policy.halving import Halving
from hparam.searching import sampling
from hparam.searching.limits import within_limits
from hparam.space.dimensions import Point, widened
from hparam.space.parameters import Params
from hparam.study.optuna_support import distribution_of
from hparam.study.records import Entry, FailureRecord, TrialRecord
from hparam.study.stored import StoredStudy, Trial, as_trial, best_of

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

# A step is a 32-bit integer on PostgreSQL. A report after more rows is kept as an attribute.
_MAX_STEP = 2**31 - 1
_LATE_REPORT = "best_after_rows:"
_MAX_KEY_LENGTH = 512

# Keys of system attributes that Optuna and its dashboard do not document. A test covers each.
_ENQUEUED_PARAMS = "fixed_params"
_CONSTRAINT_PREFIX = "constraints:"
_ARTIFACT_PREFIX = "artifacts:"


class OptunaStudy:
    """A study in Optuna's database, for the one process that writes to it."""

    def __init__(self, storage: RDBStorage, study_id: int, study: StoredStudy) -> None:
        self._storage = storage
        self._study_id = study_id
        self._study = study
        self._record = study.record
        # In this storage, which holds one study, a trial's id is its number.
        self._memory = InMemoryStorage()
        (direction,) = storage.get_study_directions(study_id)
        self._copy = optuna.create_study(storage=self._memory, direction=direction)
        self._running_ids: dict[int, int] = {}
        self._last_reported: dict[int, int] = {}
        self._halving = Halving(
            study.record.plan.first_rung_rows, maximize=study.objective.maximize
        )

        self.trials: dict[int, Trial] = {}
        """The trials that the database holds, by number."""
        saved = {trial.number: trial for trial in study.trials}
        states = (TrialState.RUNNING, *_STATES.values())
        for frozen in storage.get_all_trials(study_id, deepcopy=False, states=states):
            number = frozen.number
            if frozen.state.is_finished():
                self.trials[number] = saved[number]
            else:
                params = saved[number].params if number in saved else frozen.params
                self.trials[number] = Trial(number=number, state="running", params=params)
                self._running_ids[number] = self._id_of(number)
            whole = _with_late_reports(frozen)
            self._copy.add_trial(whole)
            for rows_seen, best in sorted(whole.intermediate_values.items()):
                self._note_report(number, rows_seen, best)

        self.best = best_of(self.trials.values(), study.objective)
        self.n_done = sum(trial.state != "running" for trial in self.trials.values())

    def begin(self, number: int, known: Params | None = None) -> Entry:
        """Start the next trial, with `known` or sampled parameters, or resume a running one."""
        if number in self.trials:  # If Optuna's own tools began it, it may lack parameters.
            params = Params.at(self._propose(number, self.trials[number].params))
        else:
            params = self._sample(number, known)
        entry = Entry(number=number, params=params)
        self.trials[number] = as_trial(entry, self._study.folder)
        return entry

    def is_enqueued(self, number: int) -> bool:
        """Return whether that trial's parameters are chosen already."""
        return number < len(self._record.search_space.initial_trials) or bool(
            self._enqueued(number)
        )

    def _propose(self, number: int, fixed: Point) -> Point:
        trial = self._memory.get_trial(number)
        return sampling.propose(self._study, self.trials.values(), self._copy, trial, fixed)

    def _sample(self, number: int, known: Params | None) -> Params:
        """Sample a trial in memory, then add it to the database with all its parameters at once."""
        settings, dimensions = self._record.settings, self._record.search_space.dimensions
        enqueued = self._enqueued(number)
        self._copy.ask()
        if known:
            point = known.point
        else:
            asked = enqueued.system_attrs.get(_ENQUEUED_PARAMS, {}) if enqueued else {}
            fixed = {name: value for name, value in asked.items() if name in dimensions}
            point = self._study.family.in_effect(self._propose(number, fixed))
            is_users = fixed or 0 < number <= len(settings.enqueue) or settings.sampler == "grid"
            if not is_users:
                point = within_limits(point, self._study, self.trials.values())

        params = Params.at(point)
        for name, value in params.point.items():
            distribution = distribution_of(widened(dimensions[name], value))  # A final is longer.
            internal = distribution.to_internal_repr(value)
            self._memory.set_trial_param(number, name, internal, distribution)

        sampled = copy.copy(self._memory.get_trial(number))
        sampled.system_attrs = {}
        if enqueued is None:
            self._running_ids[number] = self._storage.create_new_trial(self._study_id, sampled)
            return params

        trial_id = self._running_ids[number] = self._id_of(number)
        for name in sampled.params.keys() - enqueued.params.keys():
            distribution = sampled.distributions[name]
            value = distribution.to_internal_repr(sampled.params[name])
            self._storage.set_trial_param(trial_id, name, value, distribution)
        self._storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        return params

    def _enqueued(self, number: int) -> FrozenTrial | None:
        """Return the trial of that number, if someone has enqueued it with Optuna's own tools."""
        try:
            return self._storage.get_trial(self._id_of(number))
        except KeyError:
            return None

    def _id_of(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def seed(self, number: int) -> int:
        """Return a trial's seed. It depends on its parameters and how often they were tried."""
        params = self.trials[number].params
        n_repeats = sum(t.params == params for t in self.trials.values() if t.number < number)
        return sampling.derive_seed(self._record.settings.seed, sorted(params.items()), n_repeats)

    def report(self, number: int, rows_seen: int, best: float) -> bool:
        """Record a trial's best value so far, and return whether to prune it."""
        last_reported = self._last_reported.get(number, -1)
        if rows_seen < last_reported:
            return False  # A resumed trial repeats this report, and was not pruned at it before.
        if rows_seen > last_reported:
            try:
                self._store_report(self._running_ids[number], rows_seen, best)
            except UpdateFinishedTrialError:
                return True  # Someone has ended it in the dashboard.
            self._memory.set_trial_intermediate_value(number, rows_seen, best)
            self._note_report(number, rows_seen, best)
        return self._may_prune(number) and self._halving.lags(number, rows_seen)

    def _store_report(self, trial_id: int, rows_seen: int, best: float) -> None:
        if rows_seen <= _MAX_STEP:
            self._storage.set_trial_intermediate_value(trial_id, rows_seen, best)
        else:
            self._storage.set_trial_system_attr(trial_id, f"{_LATE_REPORT}{rows_seen}", best)

    def _note_report(self, number: int, rows_seen: int, best: float) -> None:
        self._last_reported[number] = rows_seen
        self._halving.enter(number, rows_seen, best)

    def _may_prune(self, number: int) -> bool:
        """Return False for the initial trials and the finals, which run to their end."""
        settings, finals = self._record.settings, self._record.finals
        if finals and finals.includes(self.trials[number].params):
            return False
        is_initial = number < len(self._record.search_space.initial_trials)
        return settings.prune and (settings.sampler == "grid" or not is_initial)

    def end(self, record: TrialRecord | FailureRecord) -> Trial:
        """Record how a trial ended, and return it."""
        trial = as_trial(record, self._study.folder.absolute())
        in_memory = optuna.Trial(self._copy, trial.number)
        if isinstance(record, TrialRecord):
            settings = self._record.settings
            excesses = settings.excesses(record.n_parameters, record.latency_ms or 0)
            for limit, excess in excesses.items():
                if getattr(settings, limit):
                    in_memory.set_constraint(limit, excess)  # TPE steers by how far over it is.
        value = trial.value if trial.state == "complete" else None
        told = self._copy.tell(in_memory, value, _STATES[trial.state])

        system_attributes = {_CONSTRAINT_PREFIX + key: x for key, x in told.constraints.items()}
        trial_id = self._running_ids.pop(trial.number)
        with suppress(UpdateFinishedTrialError):
            for key, fact in self._dashboard_facts(trial).items():
                self._storage.set_trial_user_attr(trial_id, key, fact)
            for key, fact in (system_attributes | self._dashboard_picture(trial)).items():
                self._storage.set_trial_system_attr(trial_id, key, fact)
            self._storage.set_trial_state_values(trial_id, told.state, told.values)

        self.trials[trial.number] = trial
        self.best = best_of(filter(None, [self.best, trial]), self._study.objective)
        self.n_done += 1
        return trial

    def _dashboard_facts(self, trial: Trial) -> dict[str, Any]:
        """Return what the dashboard lists for a trial, besides its parameters and value."""
        if trial.model is None:
            facts = {key: getattr(trial, key) for key in ("reason", "n_parameters", "latency_ms")}
            return {key: fact for key, fact in facts.items() if fact is not None}

        figures = {key: getattr(trial, key) for key in ("epochs", "seconds", "latency_ms")}
        for head, metrics in trial.metrics.items():
            figures |= {f"{head}.{name}": x for name, x in metrics.items() if x is not None}
        return {
            "reason": trial.reason,
            "n_parameters": trial.n_parameters,
            "model": trial.model.relative_to(self._study.path).as_posix(),
            **{key[-_MAX_KEY_LENGTH:]: float(f"{figure:.5g}") for key, figure in figures.items()},
        }

    def _dashboard_picture(self, trial: Trial) -> dict[str, Any]:
        """Return the attribute that names a trial's chart. The dashboard draws it on request."""
        if trial.model is None:
            return {}
        name = f"{self._record.id}-{trial.number}"
        picture = {"artifact_id": name, "filename": "training.svg", "mimetype": "image/svg+xml"}
        return {_ARTIFACT_PREFIX + name: json.dumps(picture | {"encoding": None})}


def _with_late_reports(stored: FrozenTrial) -> FrozenTrial:
    """Return the trial with the reports after `_MAX_STEP` among its intermediate values."""
    trial = copy.copy(stored)
    trial.intermediate_values = stored.intermediate_values | {
        int(key.removeprefix(_LATE_REPORT)): best
        for key, best in stored.system_attrs.items()
        if key.startswith(_LATE_REPORT)
    }
    return trial
