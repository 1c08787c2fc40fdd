"""What runs on a Dask worker: it passes a task to a local worker process, and its events back.

A trial thus has the same process to itself as on one machine, and cannot harm the Dask worker.
"""

import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from distributed import Queue, Worker, get_worker

from hparam.base.errors import HparamError
from hparam.base.lock import LockOwner
from hparam.pools import devices
from hparam.pools.local import LocalPool
from hparam.study.data_changes import reopen
from hparam.study.folders import StudyFolder
from hparam.study.protocol import Died, Ending, Event, Message, Placement, Task, TrainTask
from hparam.study.stored import StoredStudy

_IDLE_SECONDS = 120
_RETRY_SECONDS = 0.5

_kept: dict[str, tuple[LocalPool, threading.Timer]] = {}
"""By slot, the process that waits for its next task."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RemoteTask:
    task: Task
    study: StudyFolder
    hang_timeout: float
    placement: Placement
    slot: str
    events: str
    messages: str
    """The names of two queues. That of the messages is the task's own."""


@dataclass(frozen=True, slots=True)
class Offer:
    places: dict[str, Placement]
    """By name. Dask does not deal out GPUs, so the workers of one host may offer the same ones."""
    n_threads: int
    """How many of them the worker can use."""


def offer_places(
    study: StudyFolder, owner: LockOwner, own_version: str, dask_worker: Worker
) -> Offer:
    """Return where trials can run here, or raise why none can."""
    if version("hparam-search") != own_version:
        raise HparamError(f"it has hparam {version('hparam-search')}, not {own_version}")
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
    return Offer(devices.shared_places(stored.record.settings) or on_cpu, n_threads)


def received(inbox: Queue, is_over: threading.Event) -> Iterator[Any]:
    """Yield what comes, until an empty message. A fault may pass, so it ends nothing."""
    while not is_over.is_set():
        try:
            message = inbox.get()
        except Exception:  # A scheduler that is gone for good is noticed elsewhere.
            is_over.wait(_RETRY_SECONDS)
            continue
        if not message:
            return
        yield pickle.loads(message)


def run_remote_task(remote: RemoteTask) -> None:
    events, messages = Queue(remote.events), Queue(remote.messages)

    def tell(event: Event) -> None:
        events.put(pickle.dumps((remote.messages, event)))

    if not _is_first_run(remote.task):
        tell(Died("its Dask worker was restarted", is_lost=True))
        return

    pool = _take(remote.slot) or LocalPool(
        [remote.placement], remote.study.log, remote.hang_timeout
    )
    pool.submit(remote.task)
    is_over = threading.Event()
    inbox = received(messages, is_over)
    threading.Thread(target=_pass_messages, args=(inbox, pool, remote.task), daemon=True).start()
    try:
        while not _is_cancelled():
            if (news := pool.poll()) is None:
                continue
            if isinstance(event := news[1], Ending):
                _keep(remote.slot, pool)
                tell(event)
                return
            tell(event)
        pool.close()
    except BaseException:
        pool.close()
        raise
    finally:
        is_over.set()
        with suppress(Exception):  # The scheduler may be gone.
            messages.put(b"")


def release(prefix: str) -> None:
    """End the waiting processes of the slots that start so."""
    for slot in [slot for slot in _kept if slot.startswith(prefix)]:
        if pool := _take(slot):
            pool.close()


def _is_first_run(task: Task) -> bool:
    """Dask may run a task again, but an attempt must never have a second writer."""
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


def _pass_messages(messages: Iterator[Message], pool: LocalPool, task: Task) -> None:
    with suppress(StopIteration):  # The task has ended.
        for message in messages:
            pool.send(task, message)


def _take(slot: str) -> LocalPool | None:
    pool, timer = _kept.pop(slot, (None, None))
    if timer:
        timer.cancel()
    return pool


def _keep(slot: str, pool: LocalPool) -> None:
    """A coordinator that is killed cannot release it, so it is kept only for a while."""
    timer = threading.Timer(_IDLE_SECONDS, release, [slot])
    timer.daemon = True
    _kept[slot] = pool, timer
    timer.start()
