"""A local worker process."""

from pathlib import Path
from types import SimpleNamespace

import psutil

from hparam.pools.local import WorkerProcess
from hparam.runs.protocol import Placement


def test_mapped_data_is_not_taken_for_growth_where_it_is_not_counted_apart(monkeypatch):
    sizes = iter(range(2**28, 2**40, 2**28))  # As on macOS, there is no `shared`.
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=next(sizes)))
    worker = WorkerProcess(Path("log"), Placement())
    answers = [worker.has_grown() for _ in range(20)]
    worker.stop()

    assert answers == [False] * 19 + [True]
