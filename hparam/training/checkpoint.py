"""Saves a run between two blocks, so that it can resume as if it had never stopped."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from hparam import migrations
from hparam.base import archive
from hparam.runs.data_changes import FollowState
from hparam.training.learner import Learner, LearnerState
from hparam.training.loop import LoopState

_MAX_SHARE_OF_TIME = 0.025


@dataclass(frozen=True, kw_only=True, slots=True)
class Checkpoint:
    """What a checkpoint file holds. The names of these fields, and of theirs, are stored."""

    format: int = migrations.FORMAT
    seed: int
    """The run's seed, which tells one configuration's checkpoint from another's."""
    learner: LearnerState
    loop: LoopState
    intake: FollowState | None
    """Which data a long run has seen. None for a trial."""


class Checkpointer:
    """Saves and restores one learner with its loop's state, and knows when a save is due."""

    def __init__(self, learner: Learner, seed: int, interval_seconds: float) -> None:
        self._learner = learner
        self._seed = seed
        self._interval_seconds = interval_seconds
        self._due = time.monotonic() + interval_seconds
        self._saved_rows = 0
        self._last_save_seconds = 0.0

    def restore(self, path: Path) -> Checkpoint:
        """Load a checkpoint into the learner, and return it.

        Raises ValueError, and leaves the learner as it is, if the file cannot be used.
        """
        upgrade = BeforeValidator(lambda values: migrations.upgrade(values, path))
        kind: Any = Annotated[Checkpoint, upgrade]
        checkpoint: Checkpoint = archive.load(kind, path)
        if checkpoint.seed != self._seed:
            raise ValueError("it was saved for other parameters")
        self._learner.restore(checkpoint.learner)
        self._saved_rows = checkpoint.loop.rows_seen
        return checkpoint

    def is_due(self, state: LoopState, *, is_exiting: bool) -> bool:
        """Return whether to save `state` now. It must be new, and must not have diverged."""
        is_useful = state.rows_seen > self._saved_rows and not state.interval.has_diverged
        return is_useful and (is_exiting or time.monotonic() >= self._due)

    def save(self, state: LoopState, path: Path, follow_state: FollowState | None = None) -> None:
        """Write a checkpoint, and set when the next one is due."""
        started = time.monotonic()
        learner = self._learner.snapshot()
        checkpoint = Checkpoint(seed=self._seed, learner=learner, loop=state, intake=follow_state)
        archive.save(checkpoint, path)
        self._saved_rows = state.rows_seen

        # Slow saves are spaced out. One slow save may be an accident, so it takes two in a row.
        now = time.monotonic()
        usual_seconds = min(now - started, self._last_save_seconds)
        self._last_save_seconds = now - started
        self._due = now + max(self._interval_seconds, usual_seconds / _MAX_SHARE_OF_TIME)
