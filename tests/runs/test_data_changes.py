"""Data that changes or grows during a run."""

import os
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam import HparamError
from hparam.runs.data_changes import allowed_after, reopen
from hparam.runs.protocol import Died
from hparam.settings.settings import TrainSettings
from hparam.study.stored import StoredStudy
from tests import builders
from tests.scripted import ScriptedPool, search


def during_trial_1(change, events=()):
    def mishap(task):
        if task.number == 1:
            change()
            return events
        return None

    return ScriptedPool(mishap)


def overwrite(file):
    np.save(file, np.load(file)[::-1].copy())


def replace(file):
    np.save("other.npy", np.load(file)[::-1])
    Path("other.npy").replace(file)


def truncate(file):
    os.truncate(file, 0)


@pytest.mark.parametrize(
    ("change", "name", "events"),
    [
        (overwrite, "y.npy", []),
        (overwrite, "rows.npy", []),
        (replace, "x.npy", []),
        (Path.unlink, "y.npy", []),
        (truncate, "x.npy", [Died("its worker crashed (Bus error)")]),
    ],
)
def test_a_change_stops_the_search_and_is_charged_to_no_trial(change, name, events):
    splits = {"training": {"index": "rows.npy"}, "validation": {"range": [300, 400]}}
    data = builders.regression(Path("data.m"), splits=splits)
    np.save(data / "rows.npy", np.arange(300))
    original = (data / name).read_bytes()

    with pytest.raises(HparamError, match=f"data.m/{name} changed while in use"):
        search(data=data, trials=3, pool=during_trial_1(lambda: change(data / name), events))
    assert [trial.state for trial in hparam.load_study("study").trials] == ["complete", "running"]

    (data / name).write_bytes(original)
    assert search(data=data).trials[1].value is not None


def rows(n_rows, y=None):
    x = np.random.default_rng(n_rows).normal(size=(n_rows, 2))
    return {"x": x, "y": x[:, 0] if y is None else np.full(n_rows, y)}


@pytest.mark.parametrize("y", [1.0, np.nan])
def test_a_search_and_its_new_workers_keep_to_their_rows_when_more_are_appended(y):
    data = hparam.prepare(rows(300), validation=rows(99), out="data.m", target="y")
    pool = during_trial_1(lambda: hparam.prepare(rows(50, y), out=data, append=True))

    study = search(data=data, trials=3, prune=False, pool=pool)

    assert [trial.state for trial in study.trials] == ["complete"] * 3
    stored = StoredStudy.find(study.path)
    in_worker = reopen(stored.folder, stored.record).dataset
    assert in_worker.splits["training"].n_rows == 300
    with pytest.raises(HparamError, match="the number of training rows"):
        search(data=data, trials=4)


@pytest.mark.parametrize("change", [truncate, lambda file: np.ones(300, "f8").tofile(file)])
def test_a_prepared_file_that_is_changed_by_hand_stops_the_search(change):
    data = hparam.prepare(rows(300), validation=rows(99), out="data.m", target="y")
    with pytest.raises(HparamError, match=r"training/y\.bin changed while in use"):
        search(data=data, trials=3, pool=during_trial_1(lambda: change(data / "training/y.bin")))


def test_credit_grows_with_new_rows_up_to_its_cap():
    def allowed(earlier, **settings):
        settings = TrainSettings(rows_per_new_row=4.0, **settings)
        return allowed_after(earlier, rows_seen=1000, n_new=50, n_rows=200, settings=settings)

    assert [allowed(1000), allowed(1100), allowed(1700)] == [1200, 1300, 1800]
    assert allowed(1100, max_credit=250) == 1250
