"""A long training's history, and its checkpoints: the recent ones, and a few from all along."""

import logging
from dataclasses import dataclass, replace

from hparam.base.errors import HparamError
from hparam.settings.settings import TrainSettings
from hparam.study.data_changes import FollowState
from hparam.study.folders import TrainingFolder, set_aside, surplus
from hparam.study.history import Journal, Row, flatten
from hparam.study.protocol import Saved
from hparam.training.checkpoint import Checkpointer
from hparam.training.loop import LoopState
from hparam.training.replicas import Replicas
from hparam.worker.pipe import CoordinatorPipe

_RECENT_EVALUATIONS = 50


@dataclass(frozen=True, slots=True)
class CheckpointStore:
    """Every process of a team reads it, and only the chief changes it."""

    folder: TrainingFolder
    checkpointer: Checkpointer
    settings: TrainSettings
    replicas: Replicas
    pipe: CoordinatorPipe
    journal: Journal

    def restore(self) -> tuple[LoopState, FollowState | None] | None:
        """Take the newest that can be used."""
        saved = self.replicas.from_chief(self.folder.checkpoints)
        for rows_seen in reversed(saved):
            path = self.folder.checkpoint(rows_seen)
            try:
                return self.checkpointer.restore(path), self.checkpointer.intake
            except ValueError as error:
                fault = f"{path} cannot be used: {error}."
                if rows_seen == saved[0]:
                    raise HparamError(f"{fault} Restore it, or give another --out.") from None
                self.pipe.say(fault, logging.WARNING)
        return None

    def rewind_history(self, state: LoopState) -> list[Row]:
        """Make the history end where a restored state does, and return it. For the chief only."""
        try:
            rows = self.journal.read()
        except HparamError as error:
            self.pipe.say(
                f"{error} It is rebuilt as far as the checkpoint has it.", logging.WARNING
            )
            rows = []
            if self.folder.history.exists():
                set_aside(self.folder.history)

        last = state.progress.history[-1].rows_seen
        by_rows = {row["rows_seen"]: row for row in (*rows, *map(flatten, state.progress.history))}
        rows = [by_rows[rows_seen] for rows_seen in sorted(by_rows) if rows_seen <= last]
        self.journal.rewrite(rows)
        return rows

    def note_evaluation(self, state: LoopState) -> None:
        """Add the latest to the history, and leave the state only the first and the recent ones.

        Checkpoints and generations hold the state's, and so stay the same size.
        """
        untrained, *later = state.progress.history
        if self.replicas.is_chief:
            self.journal.append(flatten(state.progress.history[-1]))
        recent = (untrained, *later[-_RECENT_EVALUATIONS:])
        state.progress = replace(state.progress, history=recent)

    def save(self, state: LoopState, intake: FollowState) -> None:
        if not self.replicas.is_chief:
            return
        self.checkpointer.intake = intake
        self.checkpointer.save(state, self.folder.checkpoint(state.rows_seen))

        kept = self.settings.keep_recent, self.settings.keep_long_term
        self._remove(surplus(self.folder.checkpoints(), *kept))
        self.pipe.send(Saved(state.rows_seen))

    def forget_after(self, rows_seen: int) -> None:
        """The oldest stays in any case."""
        if self.replicas.is_chief:
            self._remove([each for each in self.folder.checkpoints()[1:] if each > rows_seen])

    def _remove(self, checkpoints: list[int]) -> None:
        for rows_seen in checkpoints:
            self.folder.checkpoint(rows_seen).unlink()
