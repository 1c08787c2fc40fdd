"""Gives the end of a search to its leader, which trains again for longer.

Such a trial is called a final. It is known by its length, which is beyond the searched range.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hparam.policy.schedule import SchedulePlan
from hparam.space.bodies import first_named
from hparam.space.dimensions import Dimension, Point, Range, nearest

N_FINALS = 2
EXPLORING_SHARE = 0.3
"""With a time limit, the share of the time that passes before long finals."""

_MIN_TRIALS = 20
_STRETCH = 2.5
_MIN_EXPENSIVE_STRETCH = 6.0
_STRETCH_PER_TRIAL = 0.2
_NOISELESS_STRETCH_PER_TRIAL = 0.5
_NOISELESS_ERROR = 0.15  # As a share of a target's standard deviation.
_NOISELESS_LIMITS = {"dropout": 0.0, "weight_decay": 0.01}
_USEFUL_EPOCHS = 35  # On expensive data, a larger model gains more than further epochs do.
_USEFUL_ROWS = 150_000  # But few rows need many epochs to make enough steps.
_SECOND_GROWTH = 2.0


class Leader(NamedTuple):
    """A complete trial that more training might have improved."""

    point: Point
    epochs: float = 0
    is_default: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Finals:
    """The rules for one study's finals."""

    dimensions: dict[str, Dimension]
    longest_searched: float
    longest: float
    is_expensive: bool
    useful_epochs: float = _USEFUL_EPOCHS
    is_noiseless: bool = False
    """Whether the targets have so little noise that a model gains for as long as it trains."""

    @classmethod
    def of(
        cls, dimensions: dict[str, Dimension], plan: SchedulePlan, *, is_expensive: bool
    ) -> "Finals | None":
        """Return the rules, or None if no trial could be longer than those that are searched."""
        lengths = dimensions.get("length")
        if not isinstance(lengths, Range) or plan.longest <= lengths.high:
            return None
        return cls(
            dimensions=dimensions,
            longest_searched=lengths.high,
            longest=plan.longest,
            is_expensive=is_expensive,
            useful_epochs=max(_USEFUL_EPOCHS, _USEFUL_ROWS / plan.rows_per_epoch),
        )

    def after(self, metrics: Mapping[str, Mapping[str, float | None]]) -> "Finals":
        """Return the rules, given the leader's metrics by head. Its error bounds the noise."""
        errors = [x.get("nrmse") or (1 - (x.get("r2") or 0)) ** 0.5 for x in metrics.values()]
        is_noiseless = max(errors, default=1) < _NOISELESS_ERROR and not self.is_expensive
        return replace(self, is_noiseless=is_noiseless)

    def includes(self, point: Point) -> bool:
        return float(point["length"]) > self.longest_searched

    def numbers(self, n_trials: int | None) -> range:
        """Return the numbers of the finals in a search of so many trials."""
        if n_trials is None or (n_trials < _MIN_TRIALS and not self.is_expensive):
            return range(0)
        return range(max(n_trials - N_FINALS, 1), n_trials)

    def stretch(self, n_trials: int | None) -> float:
        """Return how many times as long as its leader a final is, if there is time for that."""
        if not (self.is_expensive or self.is_noiseless):
            return _STRETCH
        if n_trials is None:
            return self.longest
        if self.is_noiseless:
            return _NOISELESS_STRETCH_PER_TRIAL * n_trials
        return max(_STRETCH_PER_TRIAL * n_trials, _MIN_EXPENSIVE_STRETCH)

    def next(
        self, leaders: Sequence[Leader], earlier: Sequence[Point], stretch: float
    ) -> Point | None:
        """Return a final for the best leader that has not had both of its own.

        On expensive data another body, or else the default model, comes second. The trials there
        are so short that they favour whatever learns fastest, and that often overfits in a final.
        """
        candidates = [(leader, factor) for leader in leaders for factor in (1, _SECOND_GROWTH)]
        if self.is_expensive and (alternatives := _alternatives(leaders)):
            candidates.insert(1, (alternatives[0], 1))

        for leader, factor in candidates:
            length = float(f"{min(float(leader.point['length']) * stretch, self.longest):.3g}")
            excess = leader.epochs * stretch / self.useful_epochs
            growth = max(excess, 1) if self.is_expensive else 1
            final = self._grown(leader.point, growth * factor) | {"length": length}
            if self.is_noiseless:
                final |= self._unregularised(final)
            is_new = not any(
                other | {"length": length} == final and 2 * float(other["length"]) > length
                for other in earlier
            )
            if is_new and self.includes(final):
                return final
        return None

    def _unregularised(self, point: Point) -> Point:
        """Return changes that weaken the regularisation, as far as the space allows."""
        return {
            name: nearest(self.dimensions[name], min(float(point[name]), limit))
            for name, limit in _NOISELESS_LIMITS.items()
            if name in point
        }

    def _grown(self, point: Point, factor: float) -> Point:
        """Return a model that costs about `factor` times as much, as far as the space allows."""
        if factor == 1:
            return point
        sizes = {}
        if "width" in point:
            sizes["width"] = 8 * math.ceil(int(point["width"]) * factor**0.4 / 8)
        if "depth" in point and self.is_expensive:
            sizes["depth"] = round(int(point["depth"]) * factor**0.3)
        return point | {name: nearest(self.dimensions[name], x) for name, x in sizes.items()}


def _alternatives(leaders: Sequence[Leader]) -> list[Leader]:
    """Return the leaders with another body than the best one's, and then the default model.

    An MLP that is behind on a grid does not catch up.
    """
    others = []
    for leader in leaders:
        body = leader.point.get("body")
        if body != leaders[0].point.get("body") and not first_named(str(body)).is_trunk:
            others.append(leader)
    return others + [leader for leader in leaders if leader.is_default]
