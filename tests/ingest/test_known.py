"""What is known ahead is read over the horizon, and no input holds anything else of the future."""

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.joined import with_all_joined
from hparam.data.recoding import recoder
from hparam.exporting.signature import Signature
from hparam.profiling.inspection import inspect_dataset
from tests.ingest.test_series import FAR, prepared, rows_of
from tests.ingest.test_series_history import DAYS, shops

WINDOWS = {"window": 10, "horizon": 3, "group": "shop"}


def planned(start=0, stop=100, **options):
    """Return steps in which every number tells its shop and its day."""
    frame = shops(start, stop, **options)
    kinds = np.array(["plain", "sale", "feast"])[frame.y.astype(int) % 3]
    return frame.assign(price=frame.y + 0.25, visits=frame.y - 0.25, event=kinds)


def steps_by_column(path):
    return {x.column: x.shape[1] for x in Signature.of(open_dataset(path).schema).inputs}


def test_known_columns_and_the_calendar_reach_over_the_horizon():
    path = prepared(planned(), known=["price", "event"], **WINDOWS)
    known, past = dict.fromkeys(["price", "event", "day"], 13), {"visits": 10, "shop": 10, "y": 10}
    assert steps_by_column(path) == known | past

    rows = rows_of(path)["test"]
    targets = np.hstack([rows["target_0"][..., 0], rows["target_0_ahead"]])
    np.testing.assert_array_equal(rows["known_numbers"][..., 0], targets + 0.25)
    first_day = (DAYS[0] - pd.Timestamp(0)).days
    np.testing.assert_array_equal(rows["calendar_0"][..., 0], first_day + targets % FAR // 1)


def test_known_inputs_are_views_of_the_stored_steps():
    split = open_dataset(prepared(planned(), known=["price"], **WINDOWS)).splits["training"]
    assert np.shares_memory(split.arrays["known_numbers"], split.steps["known_numbers"])


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize("day", [40, 75, 92])
def test_no_input_holds_a_targets_future(day, as_arrays):
    """Change all that is not known from one day on. No window that ends before it may change."""

    def windows(frame, out):
        frame = frame.drop(columns="event")
        source = {name: x.to_numpy() for name, x in frame.items()} if as_arrays else frame
        path = prepared(source, out=out, known=["price"], **WINDOWS)
        splits = rows_of(path).values()
        schema = open_dataset(path).schema
        rows = {name: np.concatenate([x[name] for x in splits]) for name in schema.used_arrays}
        return {name: rows[name] for name in schema.inputs}, rows[schema.heads["y"].array]

    frame = planned()
    changed = frame.copy()
    changed.loc[frame.day >= DAYS[day], ["y", "visits"]] += 500
    (inputs, targets), (other_inputs, other_targets) = (
        windows(frame, "a.m"),
        windows(changed, "b.m"),
    )

    ends_before = targets[:, 0] % FAR // 1 <= day
    assert (targets != other_targets)[ends_before].any()
    for name, values in inputs.items():
        np.testing.assert_array_equal(values[ends_before], other_inputs[name][ends_before])
    assert any((values != other_inputs[name]).any() for name, values in inputs.items())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"known": ["y"]}, "'y' is a target and in prepare.known"),
        ({"known": ["prize"]}, "prize.*price"),
        ({"known": ["price"], "drop": ["price"]}, "known, but also dropped"),
        ({"known": ["price"], "horizon": 0}, "known is for a forecast"),
    ],
)
def test_what_cannot_be_known_is_refused(settings, message):
    with pytest.raises(HparamError, match=message):
        prepared(planned(), **WINDOWS | settings)


def test_dates_as_a_spreadsheets_numbers_cannot_be_a_calendar():
    frame = shops(0, 100).assign(day=lambda x: (x.day - pd.Timestamp("1899-12-30")).dt.days)
    with pytest.raises(HparamError, match="give no calendar"):
        prepared(frame, kinds={"day": "date"}, known=["day"], **WINDOWS)


def test_a_manifest_cannot_call_a_target_known():
    manifest = prepared(planned(), **WINDOWS) / "manifest.toml"
    manifest.write_text(manifest.read_text().replace("known = [", 'known = ["target_0", '))
    with pytest.raises(HparamError, match="'target_0' is listed as known ahead"):
        open_dataset(manifest.parent)


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({}, {"y", "day", "shop"}),
        ({"time": "day", "drop": ["day", "shop"]}, {"y"}),
        ({"split": "random"}, {"y", "day"}),
        ({"horizon": 0, "kinds": {"y": "regression"}}, set()),
    ],
    ids=["default", "dropped", "for new series", "labels"],
)
def test_the_group_and_the_time_are_inputs_of_a_forecast(settings, columns):
    path = prepared(shops(0, 100, names=range(8)).eval("x = -y"), **WINDOWS | settings)
    assert steps_by_column(path).keys() == {"x", *columns}


def test_the_times_of_events_are_not_known_ahead():
    waits = np.random.default_rng(0).exponential(1e5, 300)
    events = pd.DataFrame({"at": pd.to_datetime(1.7e9 + waits.cumsum(), unit="s"), "y": waits})
    path = prepared(events[:250], window=10, horizon=3)
    assert steps_by_column(path) == {"y": 10}
    hparam.prepare(events[250:], out=path, append=True)


@pytest.mark.parametrize(
    ("pace", "n_steps", "cycles"),
    [
        ("h", 300, ["hour"]),
        ("h", 1000, ["hour", "weekday"]),
        ("D", 700, ["weekday"]),
        ("D", 1200, ["weekday", "yearday"]),
        ("MS", 100, ["yearday"]),
    ],
)
def test_a_model_reads_only_the_cycles_that_training_shows_twice(pace, n_steps, cycles):
    times = pd.date_range("2020", periods=n_steps, freq=pace)
    path = prepared(pd.DataFrame({"t": times, "y": np.arange(n_steps) % 5}), window=6, horizon=2)
    spreads = inspect_dataset(open_dataset(path)).statistics.inputs["calendar_0"].spread
    assert [
        x for x, s in zip(["day", "hour", "weekday", "yearday"], spreads, strict=True) if s
    ] == cycles


def test_a_model_that_knows_less_reads_data_that_knows_more_but_not_the_reverse():
    less = prepared(planned(), out="less.m", time="day", drop=["day"], **WINDOWS)
    more = prepared(planned(), out="more.m", known=["price", "event"], **WINDOWS)
    less_schema, more_schema = (open_dataset(x).schema for x in (less, more))

    recoded = recoder(more_schema, less_schema, more)(rows_of(more)["test"])
    for name in less_schema.used_arrays:
        np.testing.assert_array_equal(recoded[name], rows_of(less)["test"][name])
    with pytest.raises(HparamError, match="'day' is known ahead for the model, but not in it"):
        recoder(less_schema, more_schema, less)


def test_a_refit_gets_the_newest_windows_however_many_scoring_skips(monkeypatch):
    monkeypatch.setattr("hparam.ingest.prepare.series.storage._MAX_HELD_OUT_WINDOWS", 10)
    dataset = open_dataset(prepared(shops(0, 100), **WINDOWS))
    assert dataset.splits["test"].n_rows < 10
    (whole,) = with_all_joined(dataset).splits.values()
    days = whole.take(np.arange(whole.n_rows))["target_0_ahead"] % FAR // 1
    assert (whole.n_rows, np.unique(days).tolist()) == (3 * (58 + 13 + 13), [*range(10, 100)])
