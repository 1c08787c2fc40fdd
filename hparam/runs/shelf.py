"""A long training's checkpoints: the recent ones, and a few from all along its way."""

import logging
from dataclasses import dataclass

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.core.history import write_history
from hparam.core.intake import Intake
from hparam.core.protocol import Saved
from hparam.core.settings import TrainSettings
from hparam.core.training_folder import TrainingFolder, surplus
from hparam.runs.link import Link
from hparam.training.checkpoint import Checkpointer
from hparam.training.loop import LoopState
from hparam.training.team import Team


@dataclass(frozen=True, slots=True)
class Shelf:
    """Every process of a team reads it, and only the chief changes it."""

    folder: TrainingFolder
    checkpointer: Checkpointer
    settings: TrainSettings
    team: Team
    link: Link

    def restore(self) -> tuple[LoopState, Intake | None] | None:
        """Take the newest that can be used."""
        saved = self.team.from_chief(self.folder.checkpoints)
        for rows_seen in reversed(saved):
            path = self.folder.checkpoint(rows_seen)
            try:
                return self.checkpointer.restore(path), self.checkpointer.intake
            except ValueError as error:
                fault = f"{path} cannot be used: {error}."
                if rows_seen == saved[0]:
                    raise HparamError(f"{fault} Restore it, or give another --out.") from None
                self.link.say(fault, logging.WARNING)
        return None

    def save(self, state: LoopState, intake: Intake) -> None:
        if not self.team.is_chief:
            return
        self.checkpointer.intake = intake
        self.checkpointer.save(state, self.folder.checkpoint(state.rows_seen))
        with atomic.drafting(self.folder.history) as draft:
            write_history(state.progress.history, draft)

        kept = self.settings.keep_recent, self.settings.keep_long_term
        self._remove(surplus(self.folder.checkpoints(), *kept))
        self.link.send(Saved(state.rows_seen))

    def forget_after(self, rows_seen: int) -> None:
        """The oldest stays in any case."""
        if self.team.is_chief:
            self._remove([each for each in self.folder.checkpoints()[1:] if each > rows_seen])

    def _remove(self, checkpoints: list[int]) -> None:
        for rows_seen in checkpoints:
            self.folder.checkpoint(rows_seen).unlink()
