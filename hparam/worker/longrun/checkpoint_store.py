"""Keeps a long run's history, its recent checkpoints, and a few older ones."""

import logging
from dataclasses import dataclass, replace

from hparam.base.errors import HparamError, option
from hparam.runs.data_changes import FollowState
from hparam.runs.protocol import Saved
from hparam.settings.settings import TrainSettings
from hparam.study.folders import TrainingFolder, set_aside
from hparam.study.history import HistoryFile, Row, flatten
from hparam.training.checkpoint import Checkpoint, Checkpointer
from hparam.training.loop import LoopState
from hparam.training.replicas import Replicas
from hparam.worker.pipe import CoordinatorPipe

_RECENT_EVALUATIONS = 50


@dataclass
class CheckpointStore:
    """The checkpoints and the history on disk. Every process reads, and only the chief writes."""

    folder: TrainingFolder
    checkpointer: Checkpointer
    settings: TrainSettings
    replicas: Replicas
    pipe: CoordinatorPipe

    def __post_init__(self) -> None:
        self._history = HistoryFile(self.folder.history)

    def restore(self) -> Checkpoint | None:
        """Load the newest checkpoint that can be used. Return None if none was ever saved."""
        saved = self.replicas.from_chief(self.folder.checkpoints)
        for rows_seen in reversed(saved):
            path = self.folder.checkpoint(rows_seen)
            try:
                return self.checkpointer.restore(path)
            except ValueError as error:
                fault = f"{path} cannot be used: {error}."
                if rows_seen == saved[0]:
                    cure = f"Restore it, or give another {option('out')}."
                    raise HparamError(f"{fault} {cure}") from None
                self.pipe.say(fault, logging.WARNING)
        return None

    def rewind_history(self, state: LoopState) -> list[Row]:
        """Make the history end where a restored state does, and return it. For the chief only."""
        try:
            rows = self._history.read()
        except HparamError as error:
            message = f"{error} It is rebuilt from the evaluations in the checkpoint."
            self.pipe.say(message, logging.WARNING)
            rows = []
            if self.folder.history.exists():
                set_aside(self.folder.history)

        last = state.progress.history[-1].rows_seen
        rows += [flatten(evaluation) for evaluation in state.progress.history]
        by_rows = {row["rows_seen"]: row for row in rows}
        rows = [by_rows[rows_seen] for rows_seen in sorted(by_rows) if rows_seen <= last]
        self._history.rewrite(rows)
        return rows

    def record_evaluation(self, state: LoopState) -> None:
        """Append the latest evaluation to the history file, and trim the history in `state`.

        The state keeps its first and its recent evaluations. Checkpoints and generations hold a
        copy of those, and so do not grow with the run.
        """
        untrained, *later = state.progress.history
        if self.replicas.is_chief:
            self._history.append(flatten(state.progress.history[-1]))
        recent = (untrained, *later[-_RECENT_EVALUATIONS:])
        state.progress = replace(state.progress, history=recent)

    def save(self, state: LoopState, follow_state: FollowState) -> None:
        """Write a checkpoint, and remove those that are no longer to be kept."""
        if not self.replicas.is_chief:
            return
        self.checkpointer.save(state, self.folder.checkpoint(state.rows_seen), follow_state)

        saved = self.folder.checkpoints()
        for rows_seen in surplus(saved, self.settings.keep_recent, self.settings.keep_long_term):
            self.folder.checkpoint(rows_seen).unlink()
        self.pipe.send(Saved(state.rows_seen))

    def remove_after(self, rows_seen: int) -> None:
        """Remove the checkpoints that have seen more rows, but never the oldest one."""
        if self.replicas.is_chief:
            for saved_rows in self.folder.checkpoints()[1:]:
                if saved_rows > rows_seen:
                    self.folder.checkpoint(saved_rows).unlink()


def surplus(checkpoints: list[int], n_recent: int, n_long_term: int) -> list[int]:
    """Return the checkpoints to remove, so that the older ones left are spread over the run."""
    older = checkpoints[:-n_recent]
    removed = []
    while len(older) > n_long_term:
        around = [0, *older, checkpoints[-n_recent]]
        most_crowded = min(range(len(older)), key=lambda i: around[i + 2] - around[i])
        removed.append(older.pop(most_crowded))
    return removed
