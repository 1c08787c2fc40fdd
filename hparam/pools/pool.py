"""The interface of a pool of workers, and the rule for retrying a task whose worker died."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from hparam.base.errors import HparamError
from hparam.base.records import Record
from hparam.runs.protocol import Died, Ending, Event, Finished, Message, Saved, Task

AnyRecord = TypeVar("AnyRecord", bound=Record)

POLL_SECONDS = 0.2
SAVING_SECONDS = 15
"""How long workers get to save their checkpoints after an interruption."""


class Pool(Protocol):
    """Runs tasks on workers. Each task ends with exactly one `Ending`."""

    @property
    def size(self) -> int:
        """How many tasks can run at once, at the moment."""

    def submit(self, task: Task) -> None: ...

    def send(self, task: Task, message: Message) -> None: ...

    def poll(self) -> tuple[Task, Event] | None:
        """Return the next event of any task, or None if none comes within `POLL_SECONDS`."""

    def close(self) -> None: ...


@dataclass(slots=True)
class Retries:
    """Decides whether one task gets another worker. Progress to a new checkpoint resets it."""

    limit: int = 1
    _n_deaths: int = 0
    _rows_saved: int = 0

    def note_checkpoint(self, saved: Saved) -> None:
        if saved.rows_seen > self._rows_saved:
            self._rows_saved = saved.rows_seen
            self._n_deaths = 0

    def allow_after(self, death: Died) -> bool:
        """Return whether to try again. Each death counts, unless the whole machine was lost."""
        if death.is_lost:
            return True
        self._n_deaths += 1
        return self._n_deaths <= self.limit


def run_alone(pool: Pool, task: Task, result_type: type[AnyRecord]) -> AnyRecord:
    """Run one task on an idle pool and return its result. Raise HparamError if it fails."""
    pool.submit(task)
    while True:
        match pool.poll():
            case _, Finished(result):
                assert isinstance(result, result_type)
                return result
            case _, event if isinstance(event, Ending):
                raise HparamError(event.reason)
