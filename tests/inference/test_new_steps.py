"""A model of windows reads new steps as training did, and is scored on none that it has learnt."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.exporting.card import Card
from hparam.inference.held_out import HeldOut
from hparam.inference.input_check import InputCheck
from hparam.inference.inputs import read_inputs
from hparam.inference.sliding import ID
from hparam.profiling.inspection import inspect_dataset
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.settings.sources import ReadSettings
from tests.ingest.test_series import FAR, prepared
from tests.ingest.test_series_history import DAYS, first_days_ahead, for_each_shop, forecast, shops


def card_of(path):
    dataset = open_dataset(path)
    return Card(
        origin="test",
        members=[],
        scores={},
        constant={},
        fingerprint=dataset.fingerprint(),
        settings=Settings(),
        data_schema=dataset.schema,
        statistics=inspect_dataset(dataset).statistics,
    )


def joined(blocks):
    blocks = list(blocks)
    return {name: np.concatenate([rows[name] for rows in blocks]) for name in blocks[0]}


def scored(card, source, own_data=None):
    model = SimpleNamespace(card=card, own_data=own_data)
    return joined(HeldOut.of(model, [source], None, Overrides.gather(None, {}, {})).blocks)


def blocks_to_predict(card, source):
    check = InputCheck(card.signature.inputs, None)
    return list(read_inputs([source], card.signature, ReadSettings(), [], check))


@pytest.fixture(name="card")
def card_of_a_daily_forecast():
    return card_of(forecast(shops(0, 100)))


def test_an_export_is_scored_on_the_steps_after_training(card):
    assert first_days_ahead(scored(card, shops(0, 120))) == for_each_shop(range(70, 118))
    refit = card.model_copy(update={"is_refit": True})
    assert first_days_ahead(scored(refit, shops(0, 120))) == for_each_shop(range(85, 118))
    with pytest.raises(HparamError, match="no window after the steps that the model has learnt"):
        scored(card, shops(0, 70))


@pytest.mark.parametrize("first_day", [0, 55])
def test_without_times_a_study_tells_the_learnt_steps_by_their_values(first_day):
    path = forecast(shops(0, 100, has_times=False))
    rows = scored(card_of(path), shops(first_day, 120, has_times=False), path)
    assert first_days_ahead(rows) == for_each_shop(range(70, 118))


def test_a_labelled_series_is_scored_only_if_it_was_held_out():
    frame = shops(0, 40, names=range(8)).eval("x = y")
    path = prepared(frame, window=10, group="shop")
    learnt = next(open_dataset(path).splits["training"].blocks())["target_0"] // FAR
    found = scored(card_of(path), frame, path)["target_0"] // FAR
    assert sorted(found) == sorted([*set(range(8)) - set(learnt)] * 31)


def test_newest_first_rows_are_predicted_and_scored_in_order(card):
    backwards = shops(100, 120, names=[0])[::-1]
    assert joined(blocks_to_predict(card, backwards))["y"][-1].tolist() == [
        *np.arange(110, 120) + 0.5
    ]
    assert first_days_ahead(scored(card, backwards)) == {0: [*range(110, 118)]}


@pytest.mark.parametrize("read", [blocks_to_predict, scored])
def test_hourly_rows_are_refused_by_a_daily_model(card, read):
    hourly = shops(100, 120, names=[0]).assign(day=pd.date_range(DAYS[100], periods=20, freq="h"))
    with pytest.raises(HparamError, match=r"steps that are 0\.0417 times as long"):
        read(card, pd.concat([shops(100, 120, names=[1, 2]), hourly]))


def test_a_short_gap_is_predicted_as_missing_values_and_gets_no_row(card):
    rows = joined(blocks_to_predict(card, shops(100, 112, names=[0]).drop(10)))
    assert rows[ID + "day"].tolist() == DAYS[[109, 111]].to_numpy().tolist()
    np.testing.assert_array_equal(rows["y"][-1, -3:], [109.5, np.nan, 111.5])


def test_an_old_forecast_is_not_passed_off_as_the_latest(card):
    with pytest.raises(HparamError, match="no forecast starts at the last step"):
        blocks_to_predict(card, shops(100, 130, names=[0]).drop(range(20, 26)))


def test_many_series_are_predicted_in_one_block(card):
    (rows,) = blocks_to_predict(card, shops(100, 111, names=range(500)))
    assert (rows["y"][:, -1] // FAR).tolist() == np.arange(500).repeat(2).tolist()


def test_without_times_an_export_refuses_a_file_that_it_has_mostly_learnt():
    card = card_of(forecast(shops(0, 100, has_times=False)))
    with pytest.raises(HparamError, match="has learnt about"):
        scored(card, shops(0, 110, has_times=False))
    fresh = scored(card, shops(90, 110, has_times=False))
    assert first_days_ahead(fresh) == for_each_shop(range(100, 108))
