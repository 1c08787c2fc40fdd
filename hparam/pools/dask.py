"""Runs tasks on the workers of a Dask cluster, which may come and go."""

import itertools
import logging
import pickle
import queue
import secrets
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, Queue

from hparam.base.errors import HparamError, listing
from hparam.base.lock import LockOwner
from hparam.pools import relay
from hparam.pools.pool import POLL_SECONDS
from hparam.runs.protocol import Died, Ending, Event, Message, Task
from hparam.settings.settings import Settings
from hparam.study.folders import StudyFolder

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 1.0
_DELIVERY_SECONDS = 30.0
_CURE = "Give every worker the same hparam, and the study and its data at the same paths."

Slot = tuple[str, str]
"""A Dask worker's address, and the name of one of its places."""


@dataclass(slots=True)
class _Job:
    task: Task
    slot: Slot | None = None
    messages: Any = None
    future: Any = None


class DaskPool:
    """A pool on a Dask cluster. Each task is bound to one worker, so Dask never moves a trial."""

    def __init__(self, cluster: str | Client, study: StudyFolder, settings: Settings) -> None:
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if isinstance(cluster, str) else cluster
        self._study = study.absolute()
        self._settings = settings
        self._name = f"hparam-{secrets.token_hex(8)}"
        self._release = relay.own_release()
        self._numbers = itertools.count()
        self._jobs: dict[str, _Job] = {}
        self._offers: dict[str, relay.Offer] = {}
        """Each worker's offer, by its address. It is empty if the worker cannot run trials."""
        self._slots: list[Slot] = []
        self._is_closed = threading.Event()
        self._inbox: queue.SimpleQueue[tuple[str, Event]] = queue.SimpleQueue()

        self._events = Queue(self._name, self._client)
        arguments = self._events, self._inbox.put, self._is_closed
        threading.Thread(target=relay.forward, args=arguments, daemon=True).start()
        if problems := self._refresh_workers():
            self.close()
            raise HparamError(f"Not every Dask worker can take part. {listing(problems)}. {_CURE}")
        if not self._offers:
            log.info("Waiting for a Dask worker to join.")

    @property
    def size(self) -> int:
        n_places = max(len(self._slots), 1)
        return min(n_places, self._settings.workers or n_places)

    def submit(self, task: Task) -> None:
        self._jobs[f"{self._name}-{next(self._numbers)}"] = _Job(task)
        self._dispatch()

    def send(self, task: Task, message: Message) -> None:
        name, job = next((name, job) for name, job in self._jobs.items() if job.task is task)
        if not job.messages:
            self._inbox.put((name, Died("it never began", is_lost=True)))
            return
        try:
            job.messages.put(pickle.dumps(message))
        except OSError:  # It may have arrived, so it cannot be sent again.
            job.future.cancel()

    def poll(self) -> tuple[Task, Event] | None:
        if time.monotonic() > self._next_refresh:
            for problem in self._refresh_workers():
                log.warning(f"A Dask worker is left out. {problem}. {_CURE}")
        self._dispatch()
        try:
            name, event = self._inbox.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None

        job = self._jobs.get(name)
        if job is None:  # A late event of a task that was reported lost.
            return None
        if isinstance(event, Ending):
            del self._jobs[name]
        return job.task, event

    def close(self) -> None:
        self._is_closed.set()
        with suppress(Exception):  # The scheduler may be gone.
            self._client.cancel([job.future for job in self._jobs.values() if job.future])
            self._events.put(b"")
            self._client.run(relay.release, self._name, on_error="ignore")
        if self._owns_client:
            self._client.close()

    def _refresh_workers(self) -> list[str]:
        """Note which workers have left or joined. Return the problems of those that joined."""
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        try:
            present = self._client.nthreads().keys()
        except Exception as error:
            raise HparamError(
                f"The Dask scheduler is gone ({error}). Run the search again once it is back."
            ) from None

        self._offers = {address: own for address, own in self._offers.items() if address in present}
        for name, job in self._jobs.items():
            if job.slot and job.slot[0] not in present:
                self._inbox.put((name, Died(f"the Dask worker {job.slot[0]} left", is_lost=True)))
        joined = sorted(present - self._offers.keys())
        problems = self._admit(joined) if joined else []
        self._slots = _assign_slots(self._offers, self._slots)
        return problems

    def _admit(self, addresses: list[str]) -> list[str]:
        """Ask new workers for their places. Return the problems of those that have none."""
        arguments = self._study, LockOwner.of(self._study.path), self._release
        offers = self._client.run(
            relay.offer_places, *arguments, workers=addresses, on_error="return"
        )
        names = self._client.run(
            lambda dask_worker: str(dask_worker.name), workers=addresses, on_error="return"
        )

        problems = []
        for address, offer in offers.items():
            if isinstance(offer, OSError):
                continue  # It has left again, or else is asked again at the next refresh.
            if isinstance(offer, BaseException):
                self._offers[address] = relay.Offer({}, 0)
                name = names[address] if isinstance(names[address], str) else address
                worker = name if name == address else f"{name} at {address}"
                problems.append(f"{worker}: {offer}".rstrip("."))
            else:
                self._offers[address] = offer
        return problems

    def _dispatch(self) -> None:
        waiting = [name for name, job in self._jobs.items() if job.slot is None]
        taken = {job.slot for job in self._jobs.values()}
        free = [slot for slot in self._slots if slot not in taken]
        for name, slot in zip(waiting, free, strict=False):
            self._start(name, slot)

    def _start(self, name: str, slot: Slot) -> None:
        job = self._jobs[name]
        address, place = slot
        remote = relay.RemoteTask(
            task=job.task,
            study=self._study,
            hang_timeout=self._settings.hang_timeout,
            placement=self._offers[address].places[place],
            slot=f"{self._name}/{place}/",
            events=self._name,
            messages=name,
        )
        job.slot = slot
        job.messages = Queue(name, self._client)
        job.future = self._client.submit(relay.run_remote_task, remote, key=name, workers=[address])
        job.future.add_done_callback(self._note_end)

    def _note_end(self, future: "Future[None]") -> None:
        """Report the end of a future as a death, in case its task has sent no ending."""
        if future.status == "cancelled":
            self._inbox.put((str(future.key), Died("Dask cancelled it", is_lost=True)))
        elif future.status == "error":
            error = future.exception()
            is_lost = isinstance(error, KilledWorker)
            self._inbox.put((str(future.key), Died(f"Dask reports {error!r}", is_lost=is_lost)))
        else:  # This only counts if the task's own ending was lost on the way.
            lost = str(future.key), Died("Dask lost its last message", is_lost=True)
            timer = threading.Timer(_DELIVERY_SECONDS, self._inbox.put, [lost])
            timer.daemon = True
            timer.start()


def _assign_slots(offers: dict[str, relay.Offer], before: list[Slot]) -> list[Slot]:
    """Give each place to one worker, in turns. A worker keeps its places until it leaves."""
    owners = {place: address for address, place in before if address in offers}
    n_owned = Counter(owners.values())
    fewest_first = sorted(offers.items(), key=lambda item: len(item[1].places))
    for turn in range(max((offer.n_threads for offer in offers.values()), default=0)):
        for address, offer in fewest_first:
            free = next((place for place in offer.places if place not in owners), None)
            if free and n_owned[address] <= turn < offer.n_threads:
                owners[free] = address
    return [(address, place) for place, address in owners.items()]


def _connect(address: str) -> Client:
    """Connect to a scheduler. Dask's own configuration supplies the TLS certificates."""
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise HparamError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address, and Dask's "
            "TLS settings."
        ) from None
