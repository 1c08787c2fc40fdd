"""Runs on a Dask worker: passes a task to a local worker process, and passes its events back.

So a trial has a process of its own, as on one machine, and cannot crash the Dask worker.
"""

import hashlib
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Queue, Worker, get_worker

from hparam.base.errors import HparamError
from hparam.base.lock import LockOwner
from hparam.pools import devices
from hparam.pools.local import LocalPool
from hparam.runs.data_changes import reopen
from hparam.runs.protocol import Died, Ending, Event, Placement, Task, TrainTask
from hparam.study.folders import StudyFolder
from hparam.study.stored import StoredStudy

_IDLE_SECONDS = 120
_RETRY_SECONDS = 0.5

_idle_pools: dict[str, tuple[LocalPool, threading.Timer]] = {}
"""Each slot's idle pool, and the timer that closes it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RemoteTask:
    """A task, with all that a Dask worker needs to run it."""

    task: Task
    study: StudyFolder
    hang_timeout: float
    placement: Placement
    slot: str
    events: str
    """The name of the queue for all tasks' events."""
    messages: str
    """The name of the queue for messages to this task."""


@dataclass(frozen=True, slots=True)
class Offer:
    """The places where one Dask worker can run trials."""

    places: dict[str, Placement]
    """The places by name. Dask does not assign GPUs, so workers on one host may offer the same."""
    n_threads: int
    """How many of them the worker can use."""


def own_release() -> str:
    """Return hparam's version, with a hash of its source: two checkouts may share a version."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return f"{version('hparam-search')}+{digest.hexdigest()[:8]}"


def offer_places(study: StudyFolder, owner: LockOwner, wanted: str, dask_worker: Worker) -> Offer:
    """Return where trials can run on this worker. Raise HparamError if none can."""
    if own_release() != wanted:
        raise HparamError(f"it has hparam {own_release()}, not {wanted}")
    if not study.exists() or LockOwner.of(study.path) != owner:
        raise HparamError(f"it cannot see {study.path}")
    if not os.access(study.path, os.W_OK):
        raise HparamError(f"it may not write to {study.path}")

    stored = StoredStudy.open(study)
    try:
        reopen(study, stored.record)
    except (HparamError, OSError) as error:
        raise HparamError(f"it cannot read {stored.dataset_path}") from error

    n_threads = dask_worker.state.nthreads
    on_cpu = {f"{dask_worker.address}/{i}": Placement() for i in range(n_threads)}
    settings = devices.suited(stored.record, stored.statistics)
    return Offer(devices.shared_places(settings) or on_cpu, n_threads)


def forward(inbox: Queue, deliver: Callable[[Any], None], is_over: threading.Event) -> None:
    """Deliver a queue's messages until an empty one. After an error, wait and try again."""
    while not is_over.is_set():
        try:
            message = inbox.get()
        except Exception:  # `DaskPool` notices if the scheduler does not come back.
            is_over.wait(_RETRY_SECONDS)
            continue
        if not message:
            return
        deliver(pickle.loads(message))


def run_remote_task(remote: RemoteTask) -> None:
    """Run a task in the slot's worker process, until it ends or Dask cancels it."""
    events, messages = Queue(remote.events), Queue(remote.messages)

    def send_event(event: Event) -> None:
        events.put(pickle.dumps((remote.messages, event)))

    if not _is_first_run(remote.task):
        send_event(Died("its Dask worker was restarted", is_lost=True))
        return

    pool = _take(remote.slot)
    if pool is None:
        pool = LocalPool([remote.placement], remote.study.log, remote.hang_timeout)
    pool.submit(remote.task)
    is_over = threading.Event()
    arguments = messages, partial(pool.send, remote.task), is_over
    threading.Thread(target=forward, args=arguments, daemon=True).start()
    try:
        while not _is_cancelled():
            if (polled := pool.poll()) is None:
                continue
            if isinstance(event := polled[1], Ending):
                _keep(remote.slot, pool)
                send_event(event)
                return
            send_event(event)
        pool.close()
    except BaseException:
        pool.close()
        raise
    finally:
        is_over.set()
        with suppress(Exception):  # The scheduler may be gone.
            messages.put(b"")


def release(prefix: str) -> None:
    """Stop the idle processes of the slots whose names start with `prefix`."""
    for slot in [slot for slot in _idle_pools if slot.startswith(prefix)]:
        if pool := _take(slot):
            pool.close()


def _is_first_run(task: Task) -> bool:
    """Return False if Dask is running this task again. An attempt must have only one writer."""
    try:
        if isinstance(task, TrainTask):
            (task.attempt.path / "begun").touch(exist_ok=False)
    except (FileExistsError, FileNotFoundError):
        return False
    return True


def _is_cancelled() -> bool:
    """Return whether Dask has cancelled this task, as it does when the coordinator exits."""
    worker = get_worker()
    state = worker.state.tasks.get(worker.get_current_task())
    return state is None or state.state == "cancelled" or worker.status.name.startswith("clos")


def _take(slot: str) -> LocalPool | None:
    pool, timer = _idle_pools.pop(slot, (None, None))
    if timer:
        timer.cancel()
    return pool


def _keep(slot: str, pool: LocalPool) -> None:
    """Keep a pool for the slot's next task, but not for long: the coordinator may be killed."""
    timer = threading.Timer(_IDLE_SECONDS, release, [slot])
    timer.daemon = True
    _idle_pools[slot] = pool, timer
    timer.start()
