"""Measures default searches of three minutes on series whose inputs are partly known ahead.

    python benchmarks/forecasts.py SCRATCH_DIR [--bikes bikes.csv] [--seed 0]

The shops are generated, so the best possible forecast is known. bikes.csv is skforecast's copy of
the UCI bike sharing data, by the hour. The figures are computed here, from the models' predictions.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from commands import report, search

import hparam

SIZES = np.geomspace(5, 100_000, 12)
N_DAYS, TEST_DAYS = 730, 120
WEATHER = ["weather", "temp", "atemp", "hum", "windspeed"]


def generated_shops(seed: int) -> pd.DataFrame:
    """Return daily counts around `expected`, with a noise of 10% beside that of counting."""
    random, days = np.random.default_rng([seed, 1]), pd.date_range("2023", periods=N_DAYS)
    shops = []
    for number, size in enumerate(SIZES):
        week = np.array([1, 0.9, 0.9, 1, 1.2, 1.5, 0.7]) * random.lognormal(0, 0.1, 7)
        has_promo = (random.random(N_DAYS // 5) < 0.25).repeat(5)
        is_open = (random.random(N_DAYS) > 0.04) & ((days.day_of_week < 6) | (number % 3 > 0))
        lift = np.where(has_promo, random.uniform(1.3, 1.7), 1)
        expected = size * week[days.day_of_week] * lift * is_open
        sales = random.poisson(expected * random.gamma(100, 0.01, N_DAYS))
        known = {"promo": has_promo, "open": is_open}
        columns = {"day": days, "shop": f"s{number:02}", **known, "sales": sales}
        shops.append(pd.DataFrame(columns | {"expected": expected}))
    return pd.concat(shops, ignore_index=True)


def searched(rows: pd.DataFrame, target: str, scratch: Path, seed: int, **prepare) -> hparam.Model:
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    settings = {"prepare": prepare | {"test_fraction": 0}}
    data = hparam.prepare(rows, out=scratch / "data.m", target=target, settings=settings)
    search("--data", data, "--study", scratch / "study", "--time", "3m", "--seed", seed)
    return hparam.load_model(scratch / "study")


def shops(scratch: Path, seed: int) -> None:
    """Forecast 14 days from 28, from every day of the test."""
    rows, horizon = generated_shops(seed), pd.Timedelta(days=14)
    days = rows.day.unique()[-TEST_DAYS:]
    windows = {"window": 28, "horizon": horizon.days, "group": "shop", "known": ["promo", "open"]}
    model = searched(rows[rows.day < days[0]], "sales", scratch, seed, drop=["expected"], **windows)

    forecasts = [
        model.predict(rows.assign(sales=rows.sales.where(rows.day < x)), ahead=True, interval=0.9)
        for x in days[: -horizon.days]
    ]
    found = pd.concat(forecasts).astype({"shop": str, "day": rows.day.dtype})
    found = found.merge(rows, on=["shop", "day"], suffixes=["_forecast", ""])
    found["is_covered"] = found.sales.between(found["sales:low"], found["sales:high"])
    misses = found[["sales_forecast", "expected"]].sub(found.sales, axis=0)
    squares = (misses**2).groupby(found.shop).mean()
    over_floor = np.sqrt(squares.sales_forecast / squares.expected)
    levels = found.expected.groupby(found.shop).transform("mean")
    when_closed = (found.sales_forecast / levels)[~found.open].groupby(found.shop).mean()
    thirds = pd.qcut(levels.rank(method="dense"), 3, labels=["small", "middle", "large"])
    report(
        data="shops",
        over_noise_floor=over_floor.agg(["median", "max"]).round(3).to_dict(),
        when_closed=when_closed.agg(["median", "max"]).round(4).to_dict(),
        coverage=found.is_covered.groupby(thirds).mean().round(3).to_dict(),
        coverage_by_shop=found.is_covered.groupby(found.shop).mean().round(2).tolist(),
    )


def bikes(file: Path, scratch: Path, seed: int) -> None:
    """Forecast each of the last days from its midnight, with the week before."""
    rows, n_hours = pd.read_csv(file), 24 * TEST_DAYS
    windows = {"window": 168, "horizon": 24, "known": ["holiday", "workingday", *WEATHER]}
    model = searched(rows[:-n_hours], "users", scratch, seed, **windows)

    forecasts = model.predict(rows[-n_hours - 168 :])[::24]
    predicted = forecasts.filter(like="users").to_numpy().ravel()
    truth, last_week = (x.to_numpy()[-n_hours:] for x in (rows.users, rows.users.shift(168)))
    errors = {"mae": predicted - truth, "last_week": last_week - truth}
    report(data="bikes", **{name: round(np.abs(x).mean(), 2) for name, x in errors.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--bikes", type=Path, help="measure this file, in place of the shops")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    if arguments.bikes:
        bikes(arguments.bikes, arguments.scratch / f"bikes-{arguments.seed}", arguments.seed)
    else:
        shops(arguments.scratch / f"shops-{arguments.seed}", arguments.seed)


if __name__ == "__main__":
    main()
