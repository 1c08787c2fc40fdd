"""`ahead` reads each series up to its last target, and dates the steps that follow."""

import numpy as np
import pandas as pd
import pytest

from hparam import HparamError
from hparam.inference.input_check import InputCheck
from hparam.inference.inputs import read_inputs
from hparam.inference.sliding import ID
from hparam.settings.sources import ReadSettings
from tests.inference.test_new_steps import blocks_to_predict, card_of, joined
from tests.ingest.test_known import WINDOWS, planned
from tests.ingest.test_series import FAR, prepared
from tests.ingest.test_series_history import DAYS, shops


def ahead(card, source, ids=()):
    check = InputCheck(card.signature.inputs, None)
    (rows,) = read_inputs([source], card.signature, ReadSettings(), ids, check, ["y"])
    return rows


def with_plan(n_days=3):
    frame = planned(100, 120 + n_days)
    frame.loc[frame.day >= DAYS[120], ["y", "visits"]] = np.nan
    return frame


@pytest.fixture(name="card")
def card_with_known_columns():
    return card_of(prepared(planned(), known=["price", "event"], **WINDOWS))


@pytest.mark.parametrize("n_days", [3, 9])
def test_known_values_come_from_the_rows_after_the_last_target(card, n_days):
    frame = with_plan(n_days).assign(row=lambda x: x.index)
    rows = ahead(card, frame.sample(frac=1, random_state=0), ["row"])

    shop = rows[ID + "shop"][:, :1]
    np.testing.assert_array_equal(rows["y"], FAR * shop + np.arange(110, 120) + 0.5)
    np.testing.assert_array_equal(rows["price"], FAR * shop + np.arange(110, 123) + 0.75)
    np.testing.assert_array_equal(rows[ID + "row"], shop + np.arange(60, 69, 3))
    assert (rows[ID + "day"] == DAYS[120:123].to_numpy()).all()


def test_each_series_goes_on_from_its_own_last_target(card):
    frame = with_plan()
    frame.loc[(frame.shop == 1) & (frame.day >= DAYS[118]), "y"] = np.nan
    assert (ahead(card, frame)[ID + "day"][:, 0] == DAYS[[120, 118, 120]]).all()


@pytest.mark.parametrize(
    ("damage", "column"),
    [
        (lambda frame, row: frame.assign(price=frame.price.mask(row)), "price"),
        (lambda frame, row: frame.assign(event=frame.event.mask(row)), "event"),
        (lambda frame, row: frame[~row], "price"),
        (lambda frame, row: frame[(frame.shop != 2) | (frame.day < DAYS[121])], "price"),
    ],
    ids=["number", "category", "a row", "the last rows"],
)
def test_an_absent_known_value_is_named_by_series_time_and_column(card, damage, column):
    frame = with_plan()
    with pytest.raises(HparamError, match=f"no '{column}' for shop '2' at day 2021-06-30. Give"):
        ahead(card, damage(frame, (frame.shop == 2) & (frame.day == DAYS[121])))


def test_an_empty_category_is_a_value_if_training_had_it():
    def mostly_empty(frame):
        return frame.assign(event=frame.event.where(frame.event != "plain"))

    card = card_of(prepared(mostly_empty(planned()), known=["event"], **WINDOWS))
    assert "" in ahead(card, mostly_empty(with_plan()))["event"][0, -3:]


def test_a_series_that_is_too_short_is_named_and_left_out(card, caplog):
    frame = with_plan()
    rows = ahead(card, frame[(frame.shop != 1) | (frame.day > DAYS[114])])
    assert rows[ID + "shop"][:, 0].tolist() == [0, 2]
    assert "no forecast for shop '1'" in caplog.text
    with pytest.raises(HparamError, match="no series with the 10 steps"):
        ahead(card, frame[frame.day > DAYS[114]])


def opening_hours(n):
    hours = pd.date_range("2024-01-01", periods=8 * n, freq="h")
    return hours[(hours.hour >= 9) & (hours.hour < 17) & (hours.day_of_week < 5)][:n]


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("2019-01-01", periods=209, freq=pace)
            for pace in ("15min", "h", "D", "B", "W", "4W", "13W", "MS", "ME", "QS", "YE")
        ),
        pd.date_range("2019-01-01", periods=209, freq="MS") + pd.Timedelta(days=14),
        opening_hours(209),
        pd.Index(np.arange(209) * 5),
        pd.Index(np.arange(209) / 4),
        pd.Index([100 * (2000 + x // 12) + x % 12 + 1 for x in range(209)]),
    ],
    ids=lambda times: f"{times[1]}",
)
@pytest.mark.parametrize("is_text", [False, True], ids=["typed", "csv"])
def test_the_calendar_needs_no_future_rows(times, is_text, tmp_path):
    frame = pd.DataFrame({"t": times[:200], "y": np.arange(200) % 7})
    if is_text:
        frame.to_csv(tmp_path / "steps.csv", index=False)
    source = tmp_path / "steps.csv" if is_text else frame
    card = card_of(prepared(source, window=10, horizon=9, time="t"))

    rows, expected = ahead(card, source), pd.Series(times[200:])
    if is_text and isinstance(times, pd.DatetimeIndex):
        expected = expected.astype(str)
    assert pd.Series(rows[ID + "t"][0]).tolist() == expected.tolist()
    if isinstance(times, pd.DatetimeIndex):
        seconds = (times[190:] - pd.Timestamp(0)).total_seconds()
        np.testing.assert_array_equal(rows["t"][0], seconds)
        np.testing.assert_array_equal(joined(blocks_to_predict(card, source))["t"][-1], seconds)


@pytest.mark.parametrize("unit", ["M", "D", "ns"])
def test_the_dates_of_arrays_go_on(unit):
    times = pd.date_range("2000", periods=103, freq="MS").to_numpy().astype(f"datetime64[{unit}]")
    source = {"t": times[:100], "y": np.arange(100.0) % 7}
    found = ahead(card_of(prepared(source, window=10, horizon=3)), source)[ID + "t"]
    np.testing.assert_array_equal(found[0], times[100:].astype("datetime64[us]"), strict=True)


def test_without_times_the_steps_are_numbered():
    steps = {"y": np.arange(50_000) + 0.5, "plan": np.arange(50_000.0) % 3}
    card = card_of(prepared(steps, window=10, horizon=3, known=["plan"]))
    steps["y"][-4:] = np.nan
    rows = ahead(card, steps)
    assert (rows["y"][0, -1], rows[ID + "step"].tolist()) == (49_995.5, [[1, 2, 3]])
    steps["plan"][-3] = np.nan
    with pytest.raises(HparamError, match="no 'plan' for the series at step 2 after its last"):
        ahead(card, steps)


def test_sliding_gives_the_windows_whose_known_values_the_source_has(card):
    rows = joined(blocks_to_predict(card, planned(100, 115, names=[0])))
    assert (rows[ID + "day"] == DAYS[109:112]).all()
    assert rows["price"][:, -1].tolist() == [112.75, 113.75, 114.75]


def test_a_file_that_skips_a_day_gets_that_day_too():
    card = card_of(prepared(shops(0, 100), **WINDOWS))
    frame = shops(100, 124, names=[0]).drop(21)
    frame.loc[20:, "y"] = np.nan
    assert (ahead(card, frame)[ID + "day"] == DAYS[120:123].to_numpy()).all()


def test_a_spreadsheets_day_numbers_and_stray_spaces_change_nothing(card, tmp_path):
    frame = with_plan()
    frame["day"] = (frame.day - pd.Timestamp("1899-12-30")).dt.days
    (tmp_path / "plan.csv").write_text(frame.to_csv(index=False).replace(",", ", "))
    rows = ahead(card, tmp_path / "plan.csv")
    assert rows[ID + "shop"][:, 0].tolist() == ["0", "1", "2"]
    assert rows[ID + "day"][0].tolist() == ["2021-06-29", "2021-06-30", "2021-07-01"]
