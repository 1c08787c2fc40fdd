"""Saves a run between two blocks, so that it can go on as if it had never stopped."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hparam.base import archive
from hparam.study.data_changes import FollowState
from hparam.training.learner import Learner, LearnerState
from hparam.training.loop import LoopState

_MOST_SHARE_OF_TIME = 0.025


@dataclass(frozen=True, kw_only=True, slots=True)
class _Checkpoint:
    format: Literal[1] = 1
    seed: int
    """Tells one configuration's checkpoint from another's."""
    learner: LearnerState
    loop: LoopState
    intake: FollowState | None


class Checkpointer:
    def __init__(self, learner: Learner, seed: int, interval: float) -> None:
        self._learner = learner
        self._seed = seed
        self._interval = interval
        self._due = time.monotonic() + interval
        self._saved_rows = 0
        self._last_seconds = 0.0
        self.intake: FollowState | None = None
        """Saved and restored too, for a run whose data changes."""

    def restore(self, path: Path) -> LoopState:
        """Raises ValueError, and leaves the learner as it is, if the file cannot be used."""
        checkpoint = archive.load(_Checkpoint, path)
        if checkpoint.seed != self._seed:
            raise ValueError("it is of other parameters")
        self._learner.restore(checkpoint.learner)
        self._saved_rows, self.intake = checkpoint.loop.rows_seen, checkpoint.intake
        return checkpoint.loop

    def lags(self, state: LoopState) -> bool:
        """A state that has diverged is not worth going back to."""
        return state.rows_seen > self._saved_rows and not state.interval.has_diverged

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: LoopState, path: Path) -> None:
        """If saving is slow twice running, and so not by accident, the next one is put off."""
        started = time.monotonic()
        learner = self._learner.snapshot()
        archive.save(
            _Checkpoint(seed=self._seed, learner=learner, loop=state, intake=self.intake), path
        )
        self._saved_rows = state.rows_seen

        now = time.monotonic()
        seconds = now - started
        usual_seconds, self._last_seconds = min(seconds, self._last_seconds), seconds
        self._due = now + max(self._interval, usual_seconds / _MOST_SHARE_OF_TIME)
