"""Mirrors the trials in Optuna's database, which the dashboard reads. Any call is safe to repeat.

A paused trial stays running there.
"""

import json
from contextlib import suppress
from typing import Any

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from hparam.searching.ledger import Asked
from hparam.study.optuna_support import distributions_for
from hparam.study.records import Entry, TrialRecord
from hparam.study.stored import StoredStudy, Trial, as_trial

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

_MAX_STEP = 2**31 - 1  # A step is a 32-bit integer on PostgreSQL. Later reports are left out.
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
        self._ids: dict[int, int] = {}

    def states(self) -> dict[int, TrialState]:
        """Return the state of each trial that has been begun, by number."""
        begun = (TrialState.RUNNING, *_STATES.values())
        trials = self._storage.get_all_trials(self._study_id, deepcopy=False, states=begun)
        return {trial.number: trial.state for trial in trials}

    def asked(self, number: int) -> Asked:
        """Return what the database holds of a trial that has no folder."""
        stored = self._stored(number)
        if stored is None:
            return Asked(params={}, is_enqueued=False)
        enqueued = stored.system_attrs.get(_ENQUEUED_PARAMS, {})
        return Asked(params=enqueued | stored.params, is_enqueued=bool(enqueued))

    def begin(self, entry: Entry) -> None:
        """Add the next trial with all its parameters at once, or complete one that is there."""
        point = entry.params.point
        distributions = distributions_for(point, self._record.search_space.dimensions)
        stored = self._stored(entry.number)
        if stored is None:
            running = optuna.create_trial(
                state=TrialState.RUNNING, params=point, distributions=distributions
            )
            self._ids[entry.number] = self._storage.create_new_trial(self._study_id, running)
        elif not stored.state.is_finished():
            trial_id = self._id_of(entry.number)
            for name in point.keys() - stored.params.keys():
                value = distributions[name].to_internal_repr(point[name])
                self._storage.set_trial_param(trial_id, name, value, distributions[name])
            self._storage.set_trial_state_values(trial_id, TrialState.RUNNING)

    def _stored(self, number: int) -> FrozenTrial | None:
        try:
            return self._storage.get_trial(self._id_of(number))
        except KeyError:
            return None

    def _id_of(self, number: int) -> int:
        if number not in self._ids:
            find = self._storage.get_trial_id_from_study_id_trial_number
            self._ids[number] = find(self._study_id, number)
        return self._ids[number]

    def report(self, number: int, rows_seen: int, best: float) -> bool:
        """Record a trial's best value so far. Return whether someone has ended the trial."""
        try:
            if rows_seen <= _MAX_STEP:
                self._storage.set_trial_intermediate_value(self._id_of(number), rows_seen, best)
        except UpdateFinishedTrialError:
            return True
        return False

    def end(self, record: Entry) -> None:
        """Record how a trial ended."""
        trial = as_trial(record, self._study.folder.absolute())
        system_attributes = self._dashboard_picture(trial)
        if isinstance(record, TrialRecord):
            excesses = record.excesses(self._record.settings)
            system_attributes |= {_CONSTRAINT_PREFIX + limit: x for limit, x in excesses.items()}

        trial_id = self._id_of(trial.number)
        with suppress(UpdateFinishedTrialError):
            for key, fact in ({"role": trial.role} | self._dashboard_facts(trial)).items():
                self._storage.set_trial_user_attr(trial_id, key, fact)
            for key, fact in system_attributes.items():
                self._storage.set_trial_system_attr(trial_id, key, fact)
            values = None if trial.value is None else [trial.value]
            self._storage.set_trial_state_values(trial_id, _STATES[trial.state], values)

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
