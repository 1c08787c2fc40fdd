"""The search's strategy: what a free worker does next, as a pure function of the trials so far.

The first few trials run their course. Each of the others is *screened*: it trains briefly, at its
full rate, and pauses. Then the most promising ones carry on from their checkpoints, as *finalists*.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

State = Literal["complete", "pruned", "failed", "running", "paused"]

EXPLORING_SHARE = 0.3
"""With a time limit, the finalists start once this share of it has passed."""

_MIN_FINALISTS = 2
_TRIALS_PER_FINALIST = 25


@dataclass(frozen=True, kw_only=True, slots=True)
class Standing:
    """What the strategy knows of a trial."""

    number: int
    state: State
    is_from_recipe: bool = False
    """Whether it is the default model, or another of the portfolio."""
    body: str | None = None
    loss: float = math.inf
    """Its value after a screening's worth of training, signed so that lower is better."""
    length: float | None = None
    """The units that it may use, or once it has ended those that it used. None for a screening."""
    is_finalist: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Train:
    """Start a trial, or continue a paused one."""

    number: int
    length: float | None
    """The units that its whole course may take. With None, it pauses after its screening."""
    is_finalist: bool = False


@dataclass(frozen=True, slots=True)
class Prune:
    """End a paused trial as it is."""

    number: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Strategy:
    """The rules of one study."""

    n_trials: int | None
    """None if only the time ends the search."""
    initial_lengths: Sequence[float | None] = ()
    """The length of each starting trial, or None if it is screened."""
    screens: bool = True
    finalist_length: float = 1.0
    """A finalist's units, before they grow with the root of the number of trials."""
    max_length: float = math.inf
    max_stale_trials: int | None = None

    def next_work(self, trials: Sequence[Standing], time_used: float = 0.0) -> Train | Prune | None:
        """Return what to do next, or None if there is nothing until a running trial has ended.

        `time_used` is the share of the time limit that has passed.
        """
        return (
            self._prune_outpaced(trials)
            or self._continue_finalist(trials, time_used)
            or self._start_trial(trials, time_used)
            or _prune_left_over(trials)
        )

    def _prune_outpaced(self, trials: Sequence[Standing]) -> Prune | None:
        """End a sampled trial that is too far behind to become a finalist."""
        sampled = [trial for trial in _ranking(trials) if not trial.is_from_recipe]
        n_kept = math.ceil(self._n_finalists(trials))
        outpaced = _paused(sampled[n_kept:])
        return Prune(outpaced[0].number) if outpaced else None

    def _continue_finalist(self, trials: Sequence[Standing], time_used: float) -> Train | None:
        """Continue the first paused trial, once all are screened or the time for that is over."""
        is_screening = any(trial.state == "running" and not trial.length for trial in trials)
        if time_used < EXPLORING_SHARE and (is_screening or self._wants_more(trials)):
            return None
        # However late it is, a search goes on until it has a complete trial.
        if time_used >= 1 and any(trial.state in ("complete", "running") for trial in trials):
            return None

        paused, length = _paused(_ranking(trials)), self._next_finalist_length(trials)
        if not (paused and length):
            return None
        return Train(number=paused[0].number, length=length, is_finalist=True)

    def _start_trial(self, trials: Sequence[Standing], time_used: float) -> Train | None:
        """Start a new trial. It is a finalist at once if a screening would decide nothing."""
        if not self._wants_more(trials) or (trials and time_used >= 1):
            return None
        work, length = self.first_work(len(trials)), self._next_finalist_length(trials)
        has_no_rivals = (self.n_trials or math.inf) <= _MIN_FINALISTS
        if length and not work.length and (has_no_rivals or time_used >= EXPLORING_SHARE):
            return Train(number=work.number, length=length, is_finalist=True)
        return work

    def first_work(self, number: int) -> Train:
        """Return how a trial begins: with its screening, unless its length is settled."""
        length = self.initial_lengths[number] if number < len(self.initial_lengths) else None
        return Train(number=number, length=length if self.screens else length or 1.0)

    def _next_finalist_length(self, trials: Sequence[Standing]) -> float | None:
        """Return the units for one more finalist, or None if the finalists' budget is spent.

        A new leader gets its full length even then, as when a search is extended by a little.
        """
        if self.n_trials is None:
            return self.max_length
        length = self._full_length(self.n_trials)
        is_leader_waiting = bool(_paused(_ranking(trials)[:1]))
        if not is_leader_waiting:
            length = min(length, self.finalists_units_left(trials))
        return min(length, self.max_length) if length >= 1 else None

    def finalists_units_left(self, trials: Sequence[Standing]) -> float:
        budget = self._n_finalists(trials) * self._full_length(self.n_trials or len(trials))
        return budget - sum(trial.length or 0 for trial in trials if trial.is_finalist)

    def _full_length(self, n_trials: int) -> float:
        return max(self.finalist_length * math.sqrt(n_trials), 1.0)

    def _n_finalists(self, trials: Sequence[Standing]) -> float:
        """Return how many finalists the budget pays for, if each takes its full length."""
        return max((self.n_trials or len(trials)) / _TRIALS_PER_FINALIST, _MIN_FINALISTS)

    def _wants_more(self, trials: Sequence[Standing]) -> bool:
        return len(trials) < (self.n_trials or math.inf) and not self.is_stale(trials)

    def is_stale(self, trials: Sequence[Standing]) -> bool:
        """Return whether `max_stale_trials` trials have been screened since the best screening."""
        if self.max_stale_trials is None or not trials:
            return False
        best = min(trials, key=lambda trial: trial.loss)
        later = [trial for trial in trials if trial.number > best.number]
        n_stale = sum(trial.state != "running" or trial.is_finalist for trial in later)
        return best.loss < math.inf and n_stale >= self.max_stale_trials


def _prune_left_over(trials: Sequence[Standing]) -> Prune | None:
    """End a paused trial, once no running one can leave it any budget."""
    paused = _paused(_ranking(trials))
    is_over = not any(trial.state == "running" for trial in trials)
    return Prune(paused[0].number) if paused and is_over else None


def _ranking(trials: Sequence[Standing]) -> list[Standing]:
    """Order the paused trials and the finalists: the best, the recipe's own, and then the rest.

    A screening favours whatever learns fastest, and that often overfits later. The recipe's models
    are known to last, and those with another body than the best one's add most to an ensemble.
    """
    contenders = [trial for trial in trials if trial.state == "paused" or trial.is_finalist]
    by_loss = sorted(contenders, key=lambda trial: trial.loss)
    if not by_loss:
        return []

    best, *others = by_loss
    from_recipe = [trial for trial in others if trial.is_from_recipe]
    from_recipe.sort(key=lambda trial: (trial.body == best.body, trial.number))
    return [best, *from_recipe, *(trial for trial in others if not trial.is_from_recipe)]


def _paused(trials: Sequence[Standing]) -> list[Standing]:
    return [trial for trial in trials if trial.state == "paused"]
