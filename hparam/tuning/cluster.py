"""Runs tasks on the workers of a Dask cluster, which may come and go."""

import itertools
import logging
import pickle
import queue
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from distributed import Client, Future, KilledWorker, Queue

from hparam.core.errors import HparamError, listing
from hparam.core.holder import Holder
from hparam.core.placement import Placement
from hparam.core.protocol import Died, Ending, Event, Message, Task
from hparam.core.settings import Settings
from hparam.core.study_folder import StudyFolder
from hparam.tuning import relay
from hparam.tuning.pool import POLL_SECONDS

log = logging.getLogger(__name__)

_ROLL_CALL_SECONDS = 1.0
_CURE = "Give every worker the same hparam, and the study and its data at the same paths."

Slot = tuple[str, int]
"""A Dask worker's address, and one of its places."""


@dataclass(slots=True)
class _Job:
    task: Task
    slot: Slot | None = None
    messages: Any = None
    future: Any = None


class DaskPool:
    """Each task is bound to one worker, so that only the coordinator ever moves a trial."""

    def __init__(self, cluster: str | Client, study: StudyFolder, settings: Settings) -> None:
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if isinstance(cluster, str) else cluster
        self._study, self._settings = study.absolute(), settings
        self._name = f"hparam-{secrets.token_hex(8)}"
        self._numbers = itertools.count()
        self._jobs: dict[str, _Job] = {}
        self._places: dict[str, list[Placement]] = {}
        """By address. A worker that is unfit has none."""
        self._news: queue.SimpleQueue[tuple[str, Event]] = queue.SimpleQueue()

        self._events = Queue(self._name, self._client)
        threading.Thread(target=self._listen, daemon=True).start()
        if faults := self._call_roll():
            self.close()
            raise HparamError(f"Not every Dask worker can take part. {listing(faults)}. {_CURE}")
        if not self._places:
            log.info("Waiting for a Dask worker to join.")

    @property
    def size(self) -> int:
        n_places = max(sum(map(len, self._places.values())), 1)
        return min(n_places, self._settings.workers or n_places)

    def submit(self, task: Task) -> None:
        self._jobs[f"{self._name}-{next(self._numbers)}"] = _Job(task)
        self._dispatch()

    def send(self, task: Task, message: Message) -> None:
        name, job = next((name, job) for name, job in self._jobs.items() if job.task is task)
        if job.messages:
            job.messages.put(pickle.dumps(message))
        else:
            self._news.put((name, Died("it never began", is_lost=True)))

    def poll(self) -> tuple[Task, Event] | None:
        if time.monotonic() > self._next_roll_call:
            for fault in self._call_roll():
                log.warning(f"A Dask worker is left out. {fault}. {_CURE}")
        self._dispatch()
        try:
            name, event = self._news.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None

        job = self._jobs.get(name)  # One that was given up for lost is no longer heard.
        if job and isinstance(event, Ending):
            del self._jobs[name]
        return (job.task, event) if job else None

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone.
            self._client.cancel([job.future for job in self._jobs.values() if job.future])
            self._events.put(b"")
            self._client.run(relay.release, self._name, on_error="ignore")
        if self._owns_client:
            self._client.close()

    def _listen(self) -> None:
        with suppress(Exception):  # The roll call reports a scheduler that is gone.
            while received := self._events.get():
                self._news.put(pickle.loads(received))

    def _call_roll(self) -> list[str]:
        """Note who has left and who has joined. Returns what is wrong with the newcomers."""
        self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
        try:
            present = self._client.nthreads().keys()
        except Exception as error:
            raise HparamError(
                f"The Dask scheduler is gone ({error}). Run the search again once it is back."
            ) from None

        self._places = {address: own for address, own in self._places.items() if address in present}
        for name, job in self._jobs.items():
            if job.slot and job.slot[0] not in present:
                self._news.put((name, Died(f"the Dask worker {job.slot[0]} left", is_lost=True)))
        newcomers = sorted(present - self._places.keys())
        return self._admit(newcomers) if newcomers else []

    def _admit(self, addresses: list[str]) -> list[str]:
        arguments = self._study, Holder.of(self._study.path), version("hparam-search")
        offers = self._client.run(
            relay.offer_places, *arguments, workers=addresses, on_error="return"
        )
        names = self._client.run(
            lambda dask_worker: str(dask_worker.name), workers=addresses, on_error="return"
        )

        faults = []
        for address, offer in offers.items():
            if isinstance(offer, OSError):
                continue  # It has left again, or is asked again at the next roll call.
            self._places[address] = [] if isinstance(offer, BaseException) else offer
            if isinstance(offer, BaseException):
                name = names[address] if isinstance(names[address], str) else address
                faults.append(f"{name}{f' at {address}' * (name != address)}: {offer}".rstrip("."))
        return faults

    def _dispatch(self) -> None:
        waiting = [name for name, job in self._jobs.items() if job.slot is None]
        if not waiting:
            return
        taken = {job.slot for job in self._jobs.values()}
        slots = [(address, i) for address, own in self._places.items() for i in range(len(own))]
        free = sorted(set(slots) - taken, key=lambda slot: slot[::-1])
        for name, slot in zip(waiting, free, strict=False):
            self._start(name, slot)

    def _start(self, name: str, slot: Slot) -> None:
        job, (address, index) = self._jobs[name], slot
        errand = relay.Errand(
            task=job.task,
            study=self._study,
            hang_timeout=self._settings.hang_timeout,
            placement=self._places[address][index],
            slot=f"{self._name}/{index}/",
            events=self._name,
            messages=name,
        )
        job.slot, job.messages = slot, Queue(name, self._client)
        job.future = self._client.submit(relay.run_errand, errand, key=name, workers=[address])
        job.future.add_done_callback(self._note_failure)

    def _note_failure(self, future: Future[None]) -> None:
        if future.status == "cancelled":
            self._news.put((str(future.key), Died("Dask cancelled it", is_lost=True)))
        elif future.status == "error":
            error = future.exception()
            is_lost = isinstance(error, KilledWorker)
            self._news.put((str(future.key), Died(f"Dask reports {error!r}", is_lost=is_lost)))


def _connect(address: str) -> Client:
    """Dask's own configuration supplies the TLS certificates."""
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise HparamError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, and Dask's "
            "TLS settings."
        ) from None
