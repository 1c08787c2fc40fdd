"""Held-out and appended steps continue their series, and none that is known counts again."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.manifest import MANIFEST
from hparam.profiling.overlap import KnownSteps
from tests import builders
from tests.ingest.test_series import FAR, prepared, rows_of

DAYS = pd.date_range("2021-03-01", periods=200)


def shops(start, stop, *, has_times=True, names=range(3)):
    """Return steps whose `y` gives their shop and their day."""
    days, shop = (x.ravel() for x in np.meshgrid(np.arange(start, stop), names, indexing="ij"))
    frame = pd.DataFrame({"day": DAYS[days], "shop": shop, "y": FAR * shop + days + 0.5})
    return frame if has_times else frame.drop(columns="day")


def forecast(source, **given):
    return prepared(source, given=given, window=10, horizon=3, group="shop")


def first_days_ahead(rows):
    """Check that no window has a break. Return the first day ahead of each, by shop."""
    assert (np.diff(np.hstack([rows["target_0"][..., 0], rows["target_0_ahead"]])) == 1).all()
    shop, days = np.divmod(np.sort(rows["target_0_ahead"][:, 0]).astype(int), FAR)
    return {name: days[shop == name].tolist() for name in np.unique(shop).tolist()}


def for_each_shop(*days):
    return {shop: [day for each in days for day in each] for shop in range(3)}


@pytest.mark.parametrize("has_times", [True, False], ids=["times", "no times"])
@pytest.mark.parametrize("first_day", [0, 60, 95, 100])
def test_only_the_steps_after_training_are_tested(first_day, has_times):
    test = shops(first_day, 107, has_times=has_times)
    rows = rows_of(forecast(shops(0, 100, has_times=has_times), test=test))
    assert first_days_ahead(rows["test"]) == for_each_shop(range(100, 105))


@pytest.mark.parametrize("has_times", [True, False], ids=["times", "no times"])
@pytest.mark.parametrize("first_day", [0, 105])
def test_the_test_comes_after_a_validation_file(first_day, has_times):
    days = {"training": (0, 100), "validation": (first_day and 100, 105), "test": (first_day, 112)}
    given = {split: shops(*each, has_times=has_times) for split, each in days.items()}
    rows = rows_of(forecast(given.pop("training"), **given))
    assert first_days_ahead(rows["validation"]) == for_each_shop(range(100, 103))
    assert first_days_ahead(rows["test"]) == for_each_shop(range(105, 110))


def test_times_show_the_history_even_if_its_values_were_revised():
    test = shops(0, 107).eval("y = y + 1")
    rows = rows_of(forecast(shops(0, 100), test=test))
    assert first_days_ahead(rows["test"]) == for_each_shop(range(101, 106))


def test_a_test_file_after_a_gap_does_not_continue_its_series():
    rows = rows_of(forecast(shops(0, 100), test=shops(110, 125)))
    assert first_days_ahead(rows["test"]) == for_each_shop(range(120, 123))


def test_other_series_are_tested_whole():
    rows = rows_of(forecast(shops(0, 100), test=shops(0, 30, names=[7])))
    assert first_days_ahead(rows["test"]) == {7: [*range(10, 28)]}


@pytest.mark.parametrize("has_times", [True, False], ids=["times", "no times"])
def test_a_held_out_file_with_nothing_new_is_refused(has_times):
    with pytest.raises(HparamError, match="only steps that the data set has already"):
        forecast(shops(0, 100, has_times=has_times), test=shops(20, 80, has_times=has_times))


@pytest.mark.parametrize(("first_step", "is_copied"), [(0, False), (300, True)])
def test_arrays_are_copied_only_if_a_test_file_needs_earlier_steps(first_step, is_copied):
    y = np.random.default_rng(0).poisson(1, 305).astype(np.uint8)
    for folder, values in (("early", y[:300]), ("late", y[first_step:])):
        Path(folder).mkdir()
        np.save(f"{folder}/y.npy", values)
    path = prepared("early", given={"test": "late"}, window=20, horizon=5)

    test = rows_of(path)["test"]
    assert np.hstack([test["y"], test["y_ahead"]]).tolist() == [y[280:].tolist()]
    assert (path / "steps").exists() == is_copied


def test_a_labelled_window_of_a_test_file_shares_no_step_with_training():
    x = np.arange(130.0)
    given = {"test": {"x": x, "y": x + 0.5}}
    rows = rows_of(prepared({"x": x[:100], "y": x[:100] + 0.5}, given=given, window=10))
    assert rows["test"]["x"][:, 0].tolist() == [*range(100, 121)]


@pytest.mark.parametrize("n_values", [2, 5, 10**6])
def test_known_steps_are_told_from_fresh_ones_however_coarse_the_values(n_values):
    random = np.random.default_rng(0)
    steps = random.integers(n_values, size=(50, 300), dtype=np.uint64)
    known = KnownSteps(steps[:, :200].ravel(), np.full(50, 200), window=40)
    revised = steps[:, 20:].copy()
    revised[:, 50] += 1

    assert (known.count_in(revised.ravel(), np.full(50, 280)) == 180).all()
    assert not known.count_in(steps[:, 200:].ravel(), np.full(50, 100)).any()


@pytest.mark.parametrize("has_times", [True, False], ids=["times", "no times"])
def test_appended_steps_continue_each_series_however_few_they_are(has_times):
    path = forecast(shops(0, 100, has_times=has_times))
    before = rows_of(path)
    for start in range(100, 106, 2):
        hparam.prepare(shops(start, start + 2, has_times=has_times), out=path, append=True)

    after = rows_of(path)
    assert first_days_ahead(after["training"]) == for_each_shop(range(10, 68), range(100, 104))
    for split, rows in before.items():
        np.testing.assert_array_equal(
            after[split]["target_0"][: len(rows["target_0"])], rows["target_0"]
        )


def test_appended_history_is_not_trained_on():
    timed = forecast(shops(0, 100))
    with pytest.raises(HparamError, match="does not start after the data set's last step"):
        hparam.prepare(shops(0, 110), out=timed, append=True)

    path = prepared(shops(0, 100, has_times=False), out="b.m", window=10, horizon=3, group="shop")
    hparam.prepare(shops(0, 110, has_times=False), out=path, append=True)
    days = first_days_ahead(rows_of(path)["training"])
    assert days == for_each_shop(range(10, 68), range(100, 108))


def test_appended_steps_do_not_skip_over_a_held_out_file_that_stands_alone():
    early, held_out, late = (shops(x, x + 50, names=[0])[["y"]] for x in (0, 50, 100))
    path = prepared(early, given={"validation": held_out}, window=10, horizon=3)
    hparam.prepare(late, out=path, append=True)
    assert first_days_ahead(rows_of(path)["training"]) == {0: [*range(10, 48), *range(110, 148)]}


def test_the_steps_of_a_labelled_test_file_cannot_be_appended():
    early, held_out = (shops(x, x + 90, names=[0]).eval("x = y") for x in (0, 90))
    path = prepared(early, given={"test": held_out}, window=5, group="shop")
    with pytest.raises(HparamError, match="does not start after the data set's last step"):
        hparam.prepare(held_out, out=path, append=True)


def test_the_new_steps_of_a_held_out_series_stay_held_out():
    settings = {"window": 10, "horizon": 3, "group": "shop", "split": "random"}
    path = prepared(shops(0, 50, names=range(8)), **settings)
    before = {split: first_days_ahead(rows) for split, rows in rows_of(path).items()}
    hparam.prepare(shops(50, 70, names=range(8)), out=path, append=True)

    for split, rows in rows_of(path).items():
        assert first_days_ahead(rows) == {shop: [*range(10, 68)] for shop in before[split]}


@pytest.mark.parametrize("freq", ["h", "W"])
def test_steps_of_another_length_are_refused(freq):
    path = forecast(shops(0, 100))
    other = shops(100, 120, names=[0]).assign(day=pd.date_range(DAYS[100], periods=20, freq=freq))
    with pytest.raises(HparamError, match="times as long as the usual step"):
        hparam.prepare(other, out=path, append=True)


def test_a_series_of_format_4_is_continued():
    path = prepared(shops(0, 100, names=[0]).drop(columns="shop"), window=10, horizon=3)
    stored = tomllib.loads((path / MANIFEST).read_text())
    del stored["series"], stored["windows"]["pace"], stored["windows"]["ends"]
    clock = {"last": DAYS[99].timestamp(), "step": 86_400.0}
    builders.write_manifest(path, **stored | {"format": 4, "clock": clock})

    hparam.prepare(shops(100, 104, names=[0]), out=path, append=True)
    assert first_days_ahead(rows_of(path)["training"]) == {0: [*range(10, 68), 100, 101]}
