import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import hparam
from hparam.data.split import Split
from hparam.pools.resources import Resources
from hparam.study.history import flatten
from hparam.study.records import StudyRecord
from hparam.training import feed
from hparam.training.checkpoint import Checkpointer
from tests import builders, sessions


def sorted_rows(folder, n_rows, n_columns):
    """The training rows are sorted by their target, the worst case for a shuffle buffer."""
    x = np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)
    x[:-500, 0].sort()
    heads = {"y": {"kind": "regression"}}
    return builders.write_dataset(folder, {"x": x, "y": 3 * x[:, 0]}, heads, n_validation=500)


def test_sorted_rows_are_learnt_through_a_small_buffer_and_a_resume_changes_nothing(monkeypatch):
    session = sessions.Session(sorted_rows(Path("data.m"), 8500, 4), {"max_epochs": 2})
    session.splits = replace(session.splits, fits_in_memory=False)
    read, take = [], Split.take
    monkeypatch.setattr(feed, "BUFFER_BYTES", 36 * 1000)
    monkeypatch.setattr(Split, "take", lambda x, rows: read.append(len(rows)) or take(x, rows))
    checkpointer, path = Checkpointer(session.learner, 0, 1), Path("checkpoint.npz")

    def save(state):
        if state and state.rows_seen < 11_000:
            checkpointer.save(state, path)

    def figures(progress):
        return [repr(flatten(each) | {"seconds": 0}) for each in progress.history]

    uninterrupted, _ = session.train(heartbeat=save)
    resumed, _ = session.train(state=checkpointer.restore(path).loop)

    assert max(read) == 1000
    assert uninterrupted.best.scores["y"].metrics["r2"] > 0.98
    assert figures(resumed) == figures(uninterrupted)


@pytest.mark.slow
def test_a_search_trains_on_data_that_exceeds_its_memory(monkeypatch):
    monkeypatch.setattr(Resources, "detect", lambda: Resources(n_cores=1, memory_bytes=2**20))
    data = sorted_rows(Path("data.m"), 600_000, 64)  # More than one shuffle buffer.
    settings = builders.TINY | {"schedule.max_epochs": 1, "space.embedding": "none"}

    study = hparam.search(data, study="study", trials=1, settings=settings)

    assert not StudyRecord.load(Path("study/study.json")).fits_in_memory
    assert study.best.metrics["y"]["r2"] > 0.95


@pytest.mark.slow
def test_rebuilding_the_feed_and_changing_the_batch_leak_no_maps_files_or_threads(tmp_path):
    session = sessions.Session(builders.regression(tmp_path))
    process = psutil.Process(os.getpid())

    def held_after(n_rebuilds):
        for i in range(n_rebuilds):
            block = next(session.feed(session.splits, 300 * i))
            list(session.learner.train(block, 8 + i % 20, 1e-3, [1.0]))
        mappings = process.memory_maps(grouped=False)
        return np.array([len(mappings), process.num_fds(), process.num_threads()])

    before = held_after(20)  # oneDNN keeps a kernel for each shape that it has seen.
    assert (held_after(200) - before <= [20, 0, 1]).all()
