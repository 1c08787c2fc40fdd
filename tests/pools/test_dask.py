"""The Dask pool, with stand-ins for the client and its queues."""

import importlib.util
import pickle
import queue
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import distributed
import pytest

from hparam import HparamError
from hparam.pools import dask, relay
from hparam.runs.protocol import Died, Placement, Saved, Verdict
from hparam.settings.settings import Settings
from hparam.study.folders import StudyFolder
from tests.builders import wait_until


class FlakyQueue(queue.SimpleQueue):
    """Its first `get` fails."""

    def __init__(self, *_):
        self.faults = [OSError("Stream is closed")]

    def get(self):
        if self.faults:
            raise self.faults.pop()
        return super().get()


def offer(gpus, n_threads=1):
    return relay.Offer({f"{gpu}/0": Placement(gpus=[gpu]) for gpu in gpus}, n_threads)


@pytest.fixture
def pool_of(monkeypatch):
    monkeypatch.setattr(dask, "Queue", FlakyQueue)
    monkeypatch.setattr(dask, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(relay, "_RETRY_SECONDS", 0)
    pools = []

    def make(offers):
        client = mock.Mock(nthreads=lambda: offers)
        client.run = lambda *_, workers=(), on_error: {each: offers[each] for each in workers}
        pools.append(dask.DaskPool(client, StudyFolder(Path("study")), Settings()))
        return pools[-1], client

    yield make
    pools[0].close()


def submitted(client):
    calls = client.submit.call_args_list
    return [call.kwargs["workers"][0] + call.args[1].placement.gpus[0] for call in calls]


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        pytest.param(dict.fromkeys("WXYZ", offer("abcd")), "Wa Xb Yc Zd", id="one-host"),
        pytest.param(dict.fromkeys("XYZ", offer("ab")), "Xa Yb", id="too-few-gpus"),
        pytest.param(dict.fromkeys("XY", offer("abcd", 8)), "Xa Yb Xc Yd", id="many-threads"),
        pytest.param({"X": offer("ab", 2), "Y": offer("cd")}, "Xa Yc Xb", id="two-hosts"),
        pytest.param({"X": offer("ab"), "Y": offer("a")}, "Ya Xb", id="one-sees-fewer"),
    ],
)
def test_no_two_workers_take_the_same_gpu(pool_of, offers, expected):
    pool, client = pool_of(offers)
    for task in range(5):
        pool.submit(task)
    assert (submitted(client), pool.size) == (expected.split(), len(expected.split()))


def test_an_idle_worker_takes_over_the_gpu_of_one_that_leaves(pool_of):
    offers = dict.fromkeys("XYZ", offer("ab"))
    pool, client = pool_of(offers)
    for task in range(3):
        pool.submit(task)

    del offers["X"]
    assert pool.poll() == (0, Died("the Dask worker X left", is_lost=True))
    assert submitted(client) == ["Xa", "Yb", "Za"]


def test_events_still_arrive_after_a_queue_has_failed_once(pool_of):
    pool, client = pool_of({"X": offer("a")})
    pool.submit("task")
    pool._events.put(pickle.dumps((client.submit.call_args.kwargs["key"], Saved(7))))
    assert wait_until(pool.poll) == ("task", Saved(7))


def test_a_task_whose_ending_was_lost_is_not_waited_for(pool_of, monkeypatch):
    monkeypatch.setattr(dask, "_DELIVERY_SECONDS", 0)
    pool, client = pool_of({"X": offer("a")})
    pool.submit("task")

    (on_done,) = client.submit.return_value.add_done_callback.call_args.args
    on_done(SimpleNamespace(status="finished", key=client.submit.call_args.kwargs["key"]))
    assert wait_until(pool.poll)[1].is_lost


def test_a_task_is_cancelled_if_its_verdict_may_be_lost(pool_of, monkeypatch):
    pool, client = pool_of({"X": offer("a")})
    pool.submit(task := object())
    monkeypatch.setattr(FlakyQueue, "put", mock.Mock(side_effect=[OSError("Stream is closed")]))
    pool.send(task, Verdict(prune=False))
    monkeypatch.undo()

    client.submit.return_value.cancel.assert_called_once()


def test_the_pool_loads_with_a_future_that_is_not_generic(monkeypatch):
    monkeypatch.setattr(distributed, "Future", type("Future", (), {}))  # As in distributed 2025.1.
    spec = importlib.util.find_spec(dask.__name__)
    spec.loader.exec_module(again := importlib.util.module_from_spec(spec))
    assert again.Future is distributed.Future


def test_a_worker_with_other_source_under_the_same_version_is_refused(monkeypatch):
    Path("hparam/pools").mkdir(parents=True)
    source = Path("hparam/pools/relay.py").absolute()
    monkeypatch.setattr(relay, "__file__", source)
    source.write_text("one release")
    coordinators = relay.own_release()
    arguments = StudyFolder(Path("study")), None, coordinators, None

    with pytest.raises(HparamError, match="it cannot see study"):
        relay.offer_places(*arguments)
    source.write_text("another release")
    with pytest.raises(HparamError, match=r"it has hparam \S+, not \S+"):
        relay.offer_places(*arguments)
