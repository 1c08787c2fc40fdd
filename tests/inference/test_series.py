"""A model of windows forecasts in every format, and slides over the series that it is given."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from hparam.scoring.baselines import score_baseline
from tests import sessions

WINDOWS = {"prepare.window": 24, "prepare.horizon": 6}


def waves(n_steps=600):
    """Return two channels of very different sizes, whose level keeps rising."""
    t = np.arange(n_steps)[:, None]
    return ((np.sin(t * [0.5, 0.9]) + t / 40) * [1, 1000]).astype(np.float32)


def shops():
    days = pd.date_range("2024", periods=150)
    frames = []
    for i, shop in enumerate(["north", "south"]):
        is_open = days.day_of_week < 5
        columns = {"sales": is_open * (10.0 + 5 * i) + np.sin(np.arange(150)), "heat": days.day}
        frames.append(pd.DataFrame({"day": days, "shop": shop, "open": is_open, **columns}))
    frame = pd.concat(frames).sort_values("day", kind="stable")
    return frame.assign(mood=np.where(frame.heat % 2, "calm", "busy")).reset_index(drop=True)


def bundle_of(data, body, n_epochs=2):
    params = {"width": 8, "depth": 1, "learning_rate": 0.01, "mixing": "shared"}
    session = sessions.Session(data, {"max_epochs": n_epochs}, body=body, **params)
    progress, _ = session.train()
    return session, progress, sessions.bundled(session, Path(f"trial-{body}"))


@pytest.mark.parametrize("body", ["mixer", "linear", "conv1d", "mlp"])
def test_a_forecast_starts_at_the_last_value_and_follows_a_level_that_drifts(body):
    data = hparam.prepare({"series": waves()}, out="d.m", target="series", settings=WINDOWS)
    session, progress, _ = bundle_of(data, body, n_epochs=12)

    last = score_baseline(session.schema, session.statistics, session.validation.blocks(), period=1)
    untrained, best = (x.scores["series"] for x in (progress.history[0], progress.best))
    assert untrained.metrics == pytest.approx(last["series"].metrics, rel=1e-3)
    assert best.metrics["nrmse"] < untrained.metrics["nrmse"] / 4
    window = next(session.validation.blocks())["series"]
    usual, raised = (
        session.learner.predict({"series": window + x})["series"] for x in (0, [9, 9e3])
    )
    np.testing.assert_allclose(raised - [9, 9e3], usual, rtol=1e-3)
    assert last["series"].errors_by_step[0] < last["series"].errors_by_step[3]


def test_predict_takes_windows_or_slides_over_a_series():
    series = waves()
    data = hparam.prepare({"series": series}, out="d.m", target="series", settings=WINDOWS)
    model = publish(bundle_of(data, "mixer")[2], FORMATS["savedmodel"], Path("served"))
    windows = np.stack([series[i : i + 24] for i in range(7)])
    np.save("later.npy", series[:30])

    slid, given = (hparam.predict(model, x) for x in ("later.npy", windows))

    pd.testing.assert_frame_equal(pd.DataFrame(slid), pd.DataFrame(given))
    assert len(slid) == 7
    with pytest.raises(HparamError, match="no series with the 24 steps"):
        hparam.predict(model, series[:23])
    assert hparam.evaluate(model, data={"series": series[486:]}) | {"split": "test"} == (
        hparam.evaluate(model, data=data)
    )


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("savedmodel", "mixer"),
        *(
            pytest.param(kind, body, marks=pytest.mark.slow)
            for kind in ("keras", "onnx", "litert")
            for body in ("mixer", "conv1d")
        ),
    ],
)
def test_a_table_of_several_series_is_forecast_in_any_order_of_its_rows(kind, body):
    frame = shops()
    settings = WINDOWS | {"prepare.group": "shop", "prepare.time": "day"}
    data = hparam.prepare(frame, out="d.m", target=["sales", "mood"], settings=settings)
    model = publish(bundle_of(data, body)[2], FORMATS[kind], Path("served"))

    found = hparam.predict(model, frame.sample(frac=1, random_state=0))
    alone = hparam.predict(model, frame[frame.shop == "south"].tail(24))

    assert len(found) == 2 * (150 - 23)
    latest = found[(found.shop == "south") & (found.day == frame.day.max())]
    columns = [f"sales[{step}]" for step in range(6)]
    np.testing.assert_allclose(latest[columns], alone[columns], rtol=1e-4, atol=1e-4)
    assert set(found["mood[0]"]) <= {"calm", "busy"}


def test_a_window_is_labelled_by_its_last_step():
    x = np.random.default_rng(0).normal(size=(1500, 2)).astype(np.float32)
    label = np.roll(x[:, 0], 2) > x[:, 1]
    settings = {"prepare.window": 12}
    data = hparam.prepare({"x": x, "y": label}, out="d.m", target="y", settings=settings)
    assert bundle_of(data, "conv1d", 6)[1].best.scores["y"].metrics["accuracy"] > 0.85
