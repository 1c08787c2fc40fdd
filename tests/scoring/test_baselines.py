"""A forecast's baselines repeat its window's last value, or its last cycle."""

import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from hparam.scoring.baselines import find_period, score_baseline

WEEK = np.array([5.0, 6, 6, 7, 9, 14, 0])


def windows_of(series):
    settings = {"prepare.window": 20, "prepare.horizon": 10}
    return open_dataset(hparam.prepare({"y": series}, out="d.m", target="y", settings=settings))


def period_of(dataset):
    return find_period(dataset.schema, dataset.splits["training"].sample(256))


def test_a_cycle_is_found_and_its_repetition_is_exact():
    dataset = windows_of(np.tile(WEEK, 60))
    statistics, split = inspect_dataset(dataset).statistics, dataset.splits["validation"]

    weekly, last = (
        score_baseline(dataset.schema, statistics, split.blocks(), period=x)["y"].metrics["rmse"]
        for x in (period_of(dataset), 1)
    )

    assert period_of(dataset) == 7
    assert weekly == 0 < last


def test_a_cycle_is_found_through_noise_and_gaps():
    random = np.random.default_rng(0)
    series = np.tile(WEEK, 60) + random.normal(size=420)
    series[random.random(420) < 0.1] = np.nan
    assert period_of(windows_of(series)) in (7, 14)


@pytest.mark.parametrize("make", [np.cumsum, np.asarray])
def test_a_random_walk_and_noise_have_no_cycle(make):
    assert period_of(windows_of(make(np.random.default_rng(0).normal(size=2000)))) is None
