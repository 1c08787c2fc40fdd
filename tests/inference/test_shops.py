"""A search on shops of any size learns their promotions and closures, and every format has them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.data.dataset import open_dataset
from hparam.exporting.publishing import publish
from hparam.serving.protocol import read_request
from hparam.serving.versions import Versions
from tests.inference.test_series import bundle_of

SIZES = {"kiosk": 50, "<b>mall</b>": 2000, "NA": 100_000}
DAYS = pd.date_range("2023", periods=407)
WINDOWS = {"window": 14, "horizon": 7, "group": "shop", "known": ["promo", "open"]}


def shops(days=DAYS):
    random, frames = np.random.default_rng(0), []
    for name, size in SIZES.items():
        promo, is_open = random.random((2, len(days))) < [[0.3], [0.85]]
        expected = size * (1 + 0.5 * promo) * (1 + 0.4 * (days.day_of_week == 5)) * is_open
        columns = {
            "day": days,
            "shop": name,
            "promo": np.where(promo, "on", "off"),
            "open": is_open,
        }
        sales = random.poisson(expected * random.lognormal(0, 0.05, len(days)))
        frames.append(pd.DataFrame(columns | {"sales": sales, "expected": expected}))
    return pd.concat(frames, ignore_index=True)


def with_plan(days=DAYS):
    frame = shops(days)
    return frame.assign(sales=frame.sales.where(frame.day < days[-7]))


def prepared(out):
    settings = {"prepare": WINDOWS | {"drop": ["expected"]}}
    return hparam.prepare(with_plan().dropna(), out=out, target="sales", settings=settings)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    data = prepared(folder / "d.m")
    hparam.search(data, study=folder / "study", trials=1, workers=1, settings={"body": "linear"})
    return folder / "study"


def test_each_future_day_gets_a_row_that_follows_its_plan(study):
    found = hparam.predict(study, with_plan(), ahead=True, interval=0.9)
    future = shops()[lambda x: x.day >= DAYS[-7]].reset_index()

    assert list(found) == ["shop", "day", "sales", "sales:low", "sales:high"]
    assert found[["shop", "day"]].to_numpy().tolist() == future[["shop", "day"]].to_numpy().tolist()
    sizes = future.shop.map(SIZES)
    assert (np.abs(found.sales - future.expected) / sizes).mean() < 0.07
    assert (found.sales / sizes)[~future.open].max() < 0.02
    assert (found["sales:low"] >= 0).all()
    assert found.sales.between(found["sales:low"], found["sales:high"]).all()
    widths = (found["sales:high"] - found["sales:low"]).groupby(future.shop).mean()
    assert widths["NA"] > 100 * widths["kiosk"]


def test_the_command_writes_dates_as_they_were_read(study, cli):
    with_plan().to_csv("plan.csv", index=False)
    cli("predict", study, "plan.csv", "--ahead", "--out", "out.csv")
    lines = Path("out.csv").read_text().splitlines()
    assert (len(lines), lines[1].split(",")[:2]) == (22, ["kiosk", "2024-02-05"])


def test_ahead_is_refused_by_a_model_of_rows(searched):
    with pytest.raises(HparamError, match="is for a model that forecasts"):
        hparam.predict(searched.study, {}, ahead=True)


def test_each_series_has_its_error_worst_first(study):
    errors = hparam.evaluate(study)["errors_by_series"]["sales"]
    assert [x["series"] for x in errors] == [*SIZES][::-1]
    assert all(0.02 < x["share_of_level"] < 0.2 for x in errors)

    later = shops()[lambda x: x.day >= DAYS[-21]].replace({"kiosk": "new"})
    errors = hparam.evaluate(study, data=later)["errors_by_series"]["sales"]
    found = hparam.predict(study, later).set_index("shop").filter(like="sales")
    assert {x["series"] for x in errors} == set(later.shop)
    for each in errors:
        misses = (
            found.loc[each["series"]].to_numpy() - later[later.shop == each["series"]].sales[-7:]
        )
        assert each["error"] == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-4)


def test_the_report_names_series_and_dates(study, cli):
    cli("report", study, "--out", "report.html")
    page = Path("report.html").read_text()
    assert page.index(">NA<") < page.index(">&lt;b&gt;mall&lt;/b&gt;<") < page.index(">kiosk<")
    assert re.search(r"sales: forecast 1, kiosk, 2023-\d\d-\d\d to 2023-", page)
    assert "<b>mall" not in page


def test_a_refit_that_learns_every_step_claims_no_test_score(study):
    settings = {"train.include_test": True}
    hparam.train(study, refit=True, settings=settings, out="all")
    card = json.loads(Path("all/1/card.json").read_text())
    sizes = [x.n_rows for x in open_dataset(study.parent / "d.m").splits.values()]

    assert (card["scores"], card["generation"]["data_rows"]) == ({}, sum(sizes))
    assert not list(study.glob("trials/*/refit.json"))
    with pytest.raises(HparamError, match="has learnt the test rows"):
        hparam.evaluate("all", data=study.parent / "d.m")
    assert hparam.evaluate("all", data=shops())["n_rows"] == len(SIZES)
    with pytest.raises(HparamError, match=r"another train\.include_test"):
        hparam.train(study, refit=True, settings={"train.include_test": False}, out="all")
    with pytest.raises(HparamError, match="is for a refit"):
        hparam.train(study, settings=settings, out="long")


@pytest.mark.slow
def test_weights_that_have_learnt_the_test_pass_that_on(study):
    hparam.train(study, refit=True, settings={"train.include_test": True}, out="all")
    hparam.train(study, from_model="all", epochs=1, out="further")
    with pytest.raises(HparamError, match="has learnt the test rows"):
        hparam.evaluate("further", data=study.parent / "d.m")


def test_the_server_takes_dates_and_known_values_over_the_horizon(study):
    version = Path(hparam.export(study, out="served"))
    frame = with_plan()[lambda x: x.shop == "NA"].tail(21).astype({"day": str})
    request = {x: frame[x].tolist() for x in ("day", "promo", "open")}
    request |= {x: frame[x].tolist()[:14] for x in ("shop", "sales")}

    loaded = Versions(version.parent).current
    body = json.dumps({"instances": [request]}).encode()
    sent = read_request(body, loaded.signature, loaded.reader)[0]
    expected = hparam.predict(study, frame, ahead=True).sales
    np.testing.assert_allclose(loaded.model(sent)["sales"][0], expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("body", ["mixer", "linear", "conv1d", "mlp"])
def test_every_format_reads_the_calendar_of_any_year(body):
    bundle = bundle_of(prepared("d.m"), body)[2]
    models = [publish(bundle, kind, Path(name)) for name, kind in FORMATS.items()]

    def forecasts(model, start):
        plan = with_plan(pd.date_range(start, periods=30))
        return hparam.predict(model, plan, ahead=True).sales

    expected = forecasts(models[0], "2024-01-01")
    assert not np.allclose(forecasts(models[0], "2024-01-02"), expected, rtol=1e-3)
    for model in models:
        for monday in ("1931-01-05", "2024-01-01", "2024-01-01 23:59:59", "2097-01-07"):
            np.testing.assert_allclose(forecasts(model, monday), expected, rtol=1e-3, atol=0.1)


@pytest.mark.slow
def test_every_format_takes_a_calendar_in_which_training_saw_no_cycle():
    weeks = pd.DataFrame({"week": pd.date_range("2024", periods=90, freq="W")})
    weeks["y"] = np.sin(np.arange(90))
    settings = {"prepare.window": 8, "prepare.horizon": 2}
    bundle = bundle_of(hparam.prepare(weeks, out="d.m", target="y", settings=settings), "linear")[2]

    models = [publish(bundle, kind, Path(name)) for name, kind in FORMATS.items()]
    first, *others = (hparam.predict(model, weeks, ahead=True).y for model in models)
    np.testing.assert_allclose(others, [first] * len(others), atol=1e-4)
