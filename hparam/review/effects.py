"""What each parameter does to the score, at equal training and with the others held alike.

Every trial has a value from after its screening. Those values are fitted by a sum with one term
for each parameter. The fit is on their ranks, so that a few wild trials cannot decide it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, median_low
from typing import Literal

import numpy as np

from hparam.base.records import Record
from hparam.review.regression import GroupedRegression, Levels
from hparam.schema.kinds import Floats
from hparam.scoring.objective import Objective
from hparam.space.dimensions import Choice, Point
from hparam.study.stored import StoredStudy, history_of, screening_of

MIN_TRIALS = 10
"""With fewer, nothing is said to matter."""

_MAX_VALUES, _N_BANDS = 5, 4  # More numbers than this are grouped into bands.
_MIN_Z = 3.7  # In standard errors. It is high because many pairs of bands are compared.
_NOTABLE_GAIN = 0.02  # As a share of the error.

Verdict = Literal["matters", "hardly matters", "cannot tell"]


class Band(Record):
    """The objective to expect at one value of a parameter, or in the band around that value."""

    value: Choice
    score: float
    se: float
    n_trials: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Effect:
    bands: list[Band]
    verdict: Verdict
    best: Band
    worst: Band
    """The two bands that differ most clearly."""
    importance: float
    """Its share of the variation that the parameters explain."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Screened:
    """A trial after a screening's worth of training."""

    number: int
    params: Point
    value: float
    rows_seen: float


def screenings(study: StoredStudy) -> list[Screened]:
    """Return the trials that have trained, in the order of their numbers."""
    found = []
    for trial in study.trials:
        row = trial.model and screening_of(history_of(study.files(trial)), study.record)
        if row and row["rows_seen"]:
            found.append(Screened(number=trial.number, params=trial.params, **row))
    return found


def is_notable(objective: Objective, better: float, worse: float, noise: float) -> bool:
    """Return whether a gain is worth a mention. `noise` is the standard error of a score."""
    return objective.improves(better, worse, _NOTABLE_GAIN) and abs(better - worse) > noise


def find_effects(
    trials: Sequence[Screened], objective: Objective, noise: float = 0.0
) -> dict[str, Effect]:
    """Return the effect of each parameter that varied, the most important first."""
    names = dict.fromkeys(name for trial in trials for name in trial.params if name != "length")
    banded = {name: _banded([trial.params.get(name) for trial in trials]) for name in names}
    banded = {name: (values, x) for name, (values, x) in banded.items() if len(values) > 1}
    if not banded:
        return {}

    scale = _RankScale(np.array([trial.value for trial in trials]))
    rows = np.log([[trial.rows_seen] for trial in trials])
    shortfalls = rows.max() - rows  # A costly model's screening is shorter, which is no effect.
    groups = [_centred(members) for _, members in banded.values()]
    regression = GroupedRegression([*groups, shortfalls], scale.normal_scores)
    variances = regression.explained_variances()[:-1]

    effects = {}
    for i, (name, (values, members)) in enumerate(banded.items()):
        counts = members.sum(axis=0)
        levels = regression.levels(i, np.eye(len(values)) - counts / counts.sum())
        errors = np.sqrt(levels.covariance.diagonal())
        bands = [
            Band(value=value, score=scale.at(mean), se=scale.error(mean, se), n_trials=int(count))
            for value, mean, se, count in zip(values, levels.means, errors, counts, strict=True)
        ]
        verdict, best, worst = _judged(bands, levels, objective, noise)
        effects[name] = Effect(
            bands=bands,
            verdict=verdict if len(trials) >= MIN_TRIALS else "cannot tell",
            best=best,
            worst=worst,
            importance=float(variances[i] / (variances.sum() or 1)),
        )
    return dict(sorted(effects.items(), key=lambda item: -item[1].importance))


def effects_of(study: StoredStudy) -> dict[str, Effect]:
    noise = study.best and study.best.se
    return find_effects(screenings(study), study.objective, noise or 0.0)


def importances(study: StoredStudy) -> dict[str, float]:
    """Return each parameter's share of the explained variation. With few trials there are none."""
    if len(study.scored) < MIN_TRIALS:
        return {}
    return {name: effect.importance for name, effect in effects_of(study).items()}


def _banded(values: list[Choice | None]) -> tuple[list[Choice], Floats]:
    """Return each band's middle value, and (trials, bands) with a 1 where a trial is in a band.

    A trial whose value is None does not have the parameter, and is in no band.
    """
    present = [value for value in values if value is not None]
    is_numeric = not any(isinstance(value, str | bool) for value in present)
    distinct = sorted(set(present), key=float if is_numeric else str)
    band_of = {value: band for band, value in enumerate(distinct)}
    if is_numeric and len(distinct) > _MAX_VALUES:
        in_order = sorted(present)
        band_of = {value: _N_BANDS * in_order.index(value) // len(present) for value in distinct}

    bands = sorted(set(band_of.values()))
    middles = [median_low(x for x in present if band_of[x] == band) for band in bands]
    members = [[x is not None and band_of[x] == band for band in bands] for x in values]
    return middles, np.array(members, np.float64)


def _centred(members: Floats) -> Floats:
    """Subtract each band's share of the trials, from those trials that are in any band."""
    shares = members.sum(axis=0) / members.sum()
    return np.asarray(members - members.sum(axis=1, keepdims=True) * shares)


def _judged(
    bands: list[Band], levels: Levels, objective: Objective, noise: float
) -> tuple[Verdict, Band, Band]:
    """Return the verdict, and the better and the worse of the two bands that differ most surely."""
    gains = levels.z_scores if objective.maximize else -levels.z_scores
    better, worse = np.unravel_index(gains.argmax(), gains.shape)
    best, worst = bands[better], bands[worse]
    if gains.max() >= _MIN_Z and is_notable(objective, best.score, worst.score, noise):
        return "matters", best, worst

    ends = [band.score + side * band.se for band in bands for side in (-1, 1)]
    hoped, feared = sorted([min(ends), max(ends)], reverse=objective.maximize)
    may_matter = is_notable(objective, hoped, feared, noise)
    return "cannot tell" if may_matter else "hardly matters", best, worst


class _RankScale:
    """Maps values to the normal scores of their ranks, and back."""

    def __init__(self, values: Floats) -> None:
        self._values, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = (counts.cumsum() - counts / 2) / len(values)
        self._scores = np.array([NormalDist().inv_cdf(share) for share in shares])
        self.normal_scores = self._scores[places]

    def at(self, score: float) -> float:
        return float(np.interp(score, self._scores, self._values))

    def error(self, score: float, se: float) -> float:
        """Return a score's standard error in the values' units."""
        score = float(np.clip(score, self._scores[0], self._scores[-1]))
        low, high = max(score - se, self._scores[0]), min(score + se, self._scores[-1])
        slope = (self.at(high) - self.at(low)) / (high - low) if high > low else 0.0
        return math.fabs(slope * se)
