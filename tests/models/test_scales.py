"""A model is as good on data of any size or offset as on standardised data."""

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.exporting import formats
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from hparam.exporting.signature import Signature
from hparam.profiling.inspection import inspect_dataset
from tests.builders import column, write_dataset
from tests.sessions import Session, bundled

QUANTITY = {"y": {"kind": "regression"}}
CAESIUM = 9_192_631_770


def trained(path, epochs, **options):
    schedule = {"max_epochs": epochs}
    session = Session(path, schedule=schedule, **{"depth": 1, "learning_rate": 0.01} | options)
    session.train()
    return session


def rmse(predicted, targets):
    return np.sqrt(np.mean((predicted - targets) ** 2))


# Large offsets.


def clock_readings():
    random = np.random.default_rng(0)
    t = random.normal(size=(600, 2))
    hz = CAESIUM + 40 * t[:, 0] + 30 * t[:, 1] + random.normal(size=600)
    return pd.DataFrame({"heat": t[:, 0], "stamp": 1.7e12 + 20 * t[:, 1], "hz": hz})


@pytest.fixture(scope="module")
def offset_session(tmp_path_factory):
    table = clock_readings()
    arrays = {"x": table[["heat", "stamp"]].to_numpy(), "y": table.hz.to_numpy()}
    path = write_dataset(tmp_path_factory.mktemp("offset"), arrays, QUANTITY)
    return trained(path, 40, n_folds=3, embedding="piecewise")


def test_inputs_and_targets_with_large_offsets_are_learnt_and_scored_exactly(offset_session):
    table = clock_readings()

    predicted = offset_session.learner.predict({"x": table[["heat", "stamp"]].to_numpy()})["y"]
    reported = offset_session.learner.score(offset_session.validation)["y"].metrics["rmse"]

    assert 0.8 < rmse(predicted, table.hz) < 3
    assert 0.8 < reported < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["savedmodel", "keras", "onnx"])
def test_exports_keep_the_digits_under_a_large_offset(offset_session, tmp_path, name):
    table = clock_readings()
    bundle = bundled(offset_session, tmp_path / "trial")

    served = ServedModel(publish(bundle, formats.named(name), tmp_path / "out"))

    assert rmse(served({"x": table[["heat", "stamp"]].to_numpy()})["y"], table.hz) < 3


@pytest.mark.slow
def test_a_search_reports_the_true_error_under_a_large_offset(tmp_path):
    table = clock_readings()
    options = {"trials": 1, "workers": 1, "settings": {"space.dropout": 0.0}}
    study = hparam.search(table, target="hz", study=tmp_path / "study", **options)

    predicted = hparam.predict(study, table, interval=0.9)

    assert 0.8 < study.best.value < 3
    assert 0.5 < rmse(predicted.hz, table.hz) < 3
    assert (predicted["hz:high"] - predicted["hz:low"]).between(2, 10).all()
    with pytest.raises(hparam.HparamError, match="the offset of stamp, hz needs float64"):
        hparam.export(study, format="litert", out=tmp_path / "litert")


def test_a_table_keeps_the_digits_of_just_the_columns_that_need_them(tmp_path):
    table = clock_readings()

    dataset = open_dataset(hparam.prepare(table, out=tmp_path / "data", target="hz"))

    signature = Signature.of(dataset.schema)
    dtypes = {tensor.name: tensor.dtype for tensor in (*signature.inputs, *signature.outputs)}
    assert dtypes == {"heat": "float32", "stamp": "float64", "hz": "float64"}
    assert set(column(dataset, "hz")) < set(table.hz)
    assert set(column(dataset, "stamp")) < set(table.stamp)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        pytest.param(np.linspace(0, 1, 200), "float32", id="ordinary"),
        pytest.param(np.linspace(1.6e9, 1.7e9, 200), "float32", id="seconds-over-years"),
        pytest.param(np.resize([0.3, 0.1 + 0.2], 200), "float32", id="rounding-noise"),
        pytest.param(10**6 + np.arange(200), "float32", id="held-exactly"),
        pytest.param(10**12 + np.arange(200), "float64", id="long-integers"),
        pytest.param(
            (CAESIUM + np.arange(200.0)) * (np.arange(200) % 9 > 0), "float64", id="zeros"
        ),
        pytest.param(np.linspace(1e-50, 1e-49, 200), "float64", id="tiny"),
    ],
)
def test_only_arrays_that_float32_would_spoil_are_served_as_float64(tmp_path, values, dtype):
    path = write_dataset(tmp_path, {"x": values, "y": values}, QUANTITY)

    signature = Signature.of(open_dataset(path).schema)

    assert [tensor.dtype for tensor in (*signature.inputs, *signature.outputs)] == [dtype, dtype]


# Linear trends.


def heavy_tailed(folder, target):
    random = np.random.default_rng(0)
    x = np.column_stack([random.lognormal(0, 1.3, 1000), random.uniform(0, 1, 1000)])
    y = target(*x.T, random.normal(size=1000))
    return write_dataset(folder, {"x": x, "y": y}, QUANTITY)


def test_a_linear_trend_carries_on_beyond_the_training_rows(tmp_path):
    path = heavy_tailed(tmp_path, lambda size, u, noise: 7 * size + 30 * u**2 + noise)
    x = np.array([[1, 0.1], [1, 0.9], [100, 0.5], [2000, 0.5]])

    predicted = trained(path, 20, n_folds=2).learner.predict({"x": x})["y"]

    assert predicted == pytest.approx(7 * x[:, 0] + 30 * x[:, 1] ** 2, rel=0.01, abs=1.5)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(lambda size, u, noise: np.log(size) + 0.1 * noise, id="concave"),
        pytest.param(lambda size, u, noise: np.minimum(size, 10) + noise, id="saturating"),
        pytest.param(lambda size, u, noise: 0.02 * size + noise, id="noisy"),
        pytest.param(lambda size, u, noise: u + 0.01 * noise, id="of-a-bounded-column"),
    ],
)
def test_no_trend_is_assumed_where_the_far_rows_do_not_show_one(tmp_path, target):
    statistics = inspect_dataset(open_dataset(heavy_tailed(tmp_path, target))).statistics

    assert statistics.heads["y"].trend is None


# Forecasts.

STEPS = np.arange(240)


def wave(level, period, seed=0):
    noise = np.random.default_rng(seed).normal(size=len(STEPS))
    return level * (1 + 0.3 * np.sin(2 * np.pi * STEPS / period) + 0.02 * noise)


def series(folder, table, targets="y", **settings):
    settings = {"window": 14, "horizon": 2, "time": "t", "test_fraction": 0} | settings
    named = {f"prepare.{key}": value for key, value in settings.items()}
    return hparam.prepare(table, out=folder / "data", target=targets, settings=named)


def forecast(session, values):
    """Return the forecasts for a series' last windows, and the values that followed them."""
    spans = np.lib.stride_tricks.sliding_window_view(values[-40:], 16)
    return session.learner.predict({"target_0": spans[:, :14, None]})["y"], spans[:, 14:]


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    sales = {"huge": wave(1e9, 7), "big": wave(3e8, 7, 1), "tiny": wave(5, 4, 2), "shut": 0 * STEPS}
    table = pd.concat(pd.DataFrame({"t": STEPS, "shop": n, "y": y}) for n, y in sales.items())
    path = series(tmp_path_factory.mktemp("shops"), table, group="shop", drop=["shop"])
    return sales, trained(path, 30, body="linear", learning_rate=0.03)


@pytest.mark.parametrize("shop", ["huge", "tiny", "shut"])
def test_each_series_is_forecast_to_within_a_share_of_its_own_size(shops, shop):
    sales, session = shops

    assert rmse(*forecast(session, sales[shop])) <= 0.04 * sales[shop].mean()


def test_only_a_series_that_is_rarely_negative_has_factors(tmp_path):
    refunds = np.where(STEPS == 50, -1, wave(10, 7))
    table = pd.DataFrame({"t": STEPS, "y": refunds, "balance": refunds - 10})
    path = series(tmp_path, table, ["y", "balance"])
    heads = inspect_dataset(open_dataset(path)).statistics.heads
    assert (heads["y"].swing, heads["balance"].swing) == (pytest.approx(0.22, abs=0.03), 0)


@pytest.mark.parametrize(("lowest", "stops"), [(0, True), (3, True), (0.5, False), (-1, False)])
def test_only_counts_and_values_that_reach_zero_stop_there(tmp_path, lowest, stops):
    path = series(tmp_path, pd.DataFrame({"t": STEPS, "y": lowest + STEPS % 9}))
    session = trained(path, 10, body="linear", learning_rate=0.03)
    falling = np.arange(-1.0, 8)[STEPS % 9] - 20 * (STEPS % 9 == 0)

    assert session.statistics.heads["y"].stops_at_zero == stops
    assert (forecast(session, falling)[0][falling[-27:-2] >= 0] >= 0).all() == stops
    assert (forecast(session, falling - 100)[0] < 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras", "onnx", "litert"])
def test_exports_forecast_a_small_series_beside_large_ones(shops, tmp_path, name):
    sales, session = shops
    window = np.where(np.arange(14) == 3, np.nan, sales["tiny"][:14])[None]
    expected = session.learner.predict({"target_0": window[..., None]})["y"]

    version = publish(bundled(session, tmp_path / "trial"), formats.named(name), tmp_path / "out")

    assert ServedModel(version)({"y": window})["y"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("start", "settings"),
    [
        pytest.param(1000, {}, id="plain", marks=pytest.mark.slow),
        pytest.param(1000, {"transforms": {"y": "log"}}, id="log"),
        pytest.param(1e12, {}, id="offset", marks=pytest.mark.slow),
    ],
)
def test_a_meter_is_followed_out_of_its_range_and_over_missing_readings(tmp_path, start, settings):
    meter = start + np.random.default_rng(0).normal(10, 1, len(STEPS)).cumsum()
    path = series(tmp_path, pd.DataFrame({"t": STEPS, "y": meter}), **settings)
    session = trained(path, 30, body="linear")
    window = np.where(np.isin(np.arange(14), [5, 13]), np.nan, meter[-16:-2])

    with_gaps = session.learner.predict({"target_0": window[None, :, None]})["y"]

    assert session.schema.forecasts == {"y": "target_0"}  # So it gets the last value's baseline.
    assert rmse(*forecast(session, meter)) < 3
    assert with_gaps[0] == pytest.approx(meter[-2:], abs=5, rel=0)


def test_a_target_that_goes_to_zero_leaves_the_others_their_share_of_training(tmp_path):
    table = pd.DataFrame({"t": STEPS, "a": wave(50, 7), "c": wave(50, 5, 1) * (STEPS < 120)})
    session = trained(series(tmp_path, table, ["a", "c"]), 40, body="linear", learning_rate=0.03)

    scores = session.learner.score(session.validation)

    assert scores["a"].metrics["rmse"] < 2
    assert scores["c"].metrics["rmse"] == 0


# Rare classes.


@pytest.mark.parametrize("head", [{"kind": "binary"}, {"kind": "classes", "classes": 2}])
def test_label_smoothing_keeps_a_rare_class_as_rare_as_it_is(tmp_path, head):
    y = (np.arange(400) % 50 == 0).astype(int)
    path = write_dataset(tmp_path, {"x": np.eye(2)[y], "y": y}, {"y": head})
    session = Session(path, depth=1, label_smoothing=0.2, weight_decay=0.0)
    for _ in range(100):
        session.learner.step()(next(session.blocks), 300, 0.03, [1.0])

    predicted = session.learner.predict({"x": np.eye(2)[y]})["y"].reshape(400, -1)[:, -1]

    assert predicted.mean() == pytest.approx(0.02, abs=0.002)
    assert predicted[y == 1].min() > 0.7
