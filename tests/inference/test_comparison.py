"""Two models on the same rows, and publishing one only if it is the better."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from tests import builders, sessions


def rows(n_rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 3)).astype(np.float32)
    return {"x": x, "y": x[:, 0] + random.normal(0, 0.5, n_rows).astype(np.float32)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The exports of a model that has hardly trained, and of one that has."""
    folder = tmp_path_factory.mktemp("models")
    data = hparam.prepare(rows(600, 0), out=folder / "data.m", target="y")
    for name, rate in (("weak", 3e-4), ("strong", 0.02)):
        session = sessions.Session(data, {"max_epochs": 6}, learning_rate=rate, width=8)
        session.train()
        bundle = sessions.bundled(session, folder / f"{name}-trial")
        publish(bundle, FORMATS["savedmodel"], folder / name)
    return folder / "weak", folder / "strong"


def test_the_difference_and_its_error_are_paired(models):
    new = rows(3000, 1)
    found = hparam.evaluate(list(models), new)

    squares = np.array([(hparam.predict(x, new["x"])["y"] - new["y"]) ** 2 for x in models])
    errors = np.sqrt(squares.mean(axis=1))
    influence = np.diff(squares / (2 * errors[:, None]), axis=0)
    assert [each["value"] for each in found["models"]] == pytest.approx(errors, rel=1e-5)
    assert found["difference"]["value"] == pytest.approx(errors[1] - errors[0], rel=1e-4)
    assert found["difference"]["se"] == pytest.approx(influence.std() / 3000**0.5, rel=0.3)
    assert found["better"] == 1


def test_a_model_is_no_better_than_itself(models, cli):
    np.savez("new.npz", **rows(200, 1))
    command = ["evaluate", models[1], models[1], "--data", "new.npz"]

    assert json.loads(cli(*command, "--json").out)["difference"] == {"value": 0, "se": 0}
    assert "neither is clearly better" in " ".join(cli(*command).out.split())


def test_only_a_clearly_better_model_is_published(models, cli):
    weak, strong = models
    np.savez("new.npz", **rows(500, 1))

    def offer(model):
        return cli("export", model, "--out", "served", "--if-better", "new.npz")

    assert [offer(model).status for model in (weak, strong, strong)] == [0, 0, 3]
    refused = offer(weak)
    assert (refused.status, refused.out) == (3, "")
    assert "served/2 is clearly better" in refused.err
    assert sorted(path.name for path in Path("served").iterdir()) == ["1", "2"]


def test_rows_that_either_has_learnt_are_left_out_for_both(searched):
    export = hparam.export(searched.study, trial="best")
    learnt = builders.houses().head(40)
    new = builders.houses().assign(price=lambda rows: rows.price + 0.5)

    found = hparam.evaluate([export, searched.study], pd.concat([learnt, new]))

    first, second = (each["n_rows"] for each in found["models"])
    assert 600 <= first == second < 620


def test_models_of_other_targets_are_not_compared(models, searched):
    with pytest.raises(HparamError, match="do not predict y, price, size alike"):
        hparam.evaluate([models[0], searched.study], rows(50, 1))


def test_two_forecasts_are_compared_on_the_windows_that_neither_has_learnt():
    days = pd.date_range("2024", periods=300)
    frame = pd.DataFrame({"day": days, "y": np.sin(np.arange(300) / 3)})
    settings = {"prepare.window": 12, "prepare.horizon": 3}
    for name, n_days in (("old", 100), ("new", 200)):
        data = hparam.prepare(frame[:n_days], out=f"{name}.m", target="y", settings=settings)
        session = sessions.Session(data, {"max_epochs": 1}, body="linear")
        session.train()
        publish(sessions.bundled(session, Path(f"{name}-trial")), FORMATS["savedmodel"], Path(name))

    old, new = hparam.evaluate(["old", "new"], frame)["models"]

    assert old["n_rows"] == new["n_rows"] == 300 - 140 - 2
    assert new["value"] == pytest.approx(hparam.evaluate("new", frame)["value"])
