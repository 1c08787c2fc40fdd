"""Has Optuna's sampler choose parameters, from how the trials did in their screenings.

It keeps a study of its own, in memory. In the database a finalist's value is from far more
training than a pruned trial's, and the sampler would take that for an effect of its parameters.
"""

import hashlib

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from hparam.space.architecture import DECIDING
from hparam.space.dimensions import Point, nearest, varies
from hparam.study.optuna_support import distribution_of, distributions_for
from hparam.study.records import Entry, TrialRecord
from hparam.study.stored import StoredStudy


class Sampler:
    def __init__(self, study: StoredStudy) -> None:
        self._study = study
        self._dimensions = study.record.search_space.dimensions
        self._storage = InMemoryStorage()  # It holds one study, so a trial's id is its number.
        self._screenings = optuna.create_study(storage=self._storage, direction="minimize")
        self._n_asked = 0

    def propose(self, number: int, fixed: Point) -> Point:
        """Return a trial's parameters: those that are `fixed`, and all others that have an effect.

        Random draws are seeded by the trial's number, since Optuna stores no random state.
        """
        settings, family = self._study.record.settings, self._study.family
        if self._dimensions.keys() <= fixed.keys():
            return family.in_effect(fixed)

        seed = derive_seed(settings.seed, number)
        sampler: BaseSampler = RandomSampler(seed)
        if settings.sampler != "random":
            # Drawn jointly, trials stay near the first good one, and most choices are never tried.
            sampler = TPESampler(
                seed=seed, n_startup_trials=1, multivariate=False, constant_liar=True
            )

        trial, point = self._trial(number), dict(fixed)
        for name in sorted(self._dimensions, key=lambda name: name not in DECIDING):
            if name in point or not family.has_effect(name, point):
                continue
            dimension, value = self._dimensions[name], None
            if varies(dimension):
                distribution = distribution_of(dimension)
                value = sampler.sample_independent(self._screenings, trial, name, distribution)
            point[name] = nearest(dimension, value)
        return family.in_effect(point)

    def begin(self, entry: Entry) -> None:
        """Note a trial's parameters, so that trials which start meanwhile go elsewhere."""
        if self._trial(entry.number).params:
            return
        point = entry.params.point
        for name, distribution in distributions_for(point, self._dimensions).items():
            value = distribution.to_internal_repr(point[name])
            self._storage.set_trial_param(entry.number, name, value, distribution)

    def tell(self, record: Entry, loss: float | None) -> None:
        """Note how a trial's screening went, once. `loss` is None if it was never trained."""
        if self._trial(record.number).state.is_finished():
            return
        trial = optuna.Trial(self._screenings, record.number)
        if not isinstance(record, TrialRecord):
            self._screenings.tell(trial, state=TrialState.FAIL)
            return

        for limit, excess in record.excesses(self._study.record.settings).items():
            trial.set_constraint(limit, excess)  # TPE steers by how far over it is.
        state = TrialState.PRUNED if loss is None else TrialState.COMPLETE
        self._screenings.tell(trial, loss, state)

    def _trial(self, number: int) -> FrozenTrial:
        while self._n_asked <= number:
            self._screenings.ask()
            self._n_asked += 1
        return self._storage.get_trial(number)


def derive_seed(*ingredients: object) -> int:
    """Return a 31-bit seed that depends only on the ingredients."""
    return int.from_bytes(hashlib.sha256(repr(ingredients).encode()).digest()[:4]) >> 1
