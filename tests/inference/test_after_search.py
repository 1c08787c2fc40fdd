"""Intervals, explanations and refits of a study with folds, and a model that stays loaded."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from tests import builders, sessions


def test_intervals_cover_new_rows_from_a_loaded_model_whose_files_are_gone(searched, cli):
    version = hparam.export(searched.study, out="served")
    rows = builders.houses(1500)
    rows.to_csv("rows.csv", index=False)
    cli("predict", version, "rows.csv", "--interval", 0.8, "--out", "bounds.npz")
    model = hparam.load_model("served")
    shutil.rmtree("served")

    found = model.predict(rows, interval=0.8)

    assert list(found.columns[:4]) == ["price", "price:low", "price:high", "size"]
    assert 0.75 < rows.price.between(found["price:low"], found["price:high"]).mean() < 0.97
    np.testing.assert_allclose(np.load("bounds.npz")["price:high"], found["price:high"], 1e-5)
    pd.testing.assert_frame_equal(model.predict(rows), hparam.predict(searched.study, rows))


@pytest.mark.parametrize(("level", "message"), [(90, "like 0.9"), (0.999, "at most 0.99[.] ")])
def test_an_interval_that_cannot_be_given_is_refused(searched, level, message):
    with pytest.raises(HparamError, match=message):
        hparam.predict(searched.study, builders.houses(3), interval=level)


def test_the_rows_that_folds_have_learnt_are_explained_out_of_fold(searched):
    study = shutil.copytree(searched.study, Path("study"))
    found = hparam.explain(hparam.load_study(study).best.model, split="validation")

    n_pooled = hparam.load_study(study).summary()["validation"]["n_rows"]
    assert (found["is_out_of_fold"], found["n_rows"]) == (True, n_pooled)
    assert found["value"] == pytest.approx(hparam.load_study(study).best.value, abs=1e-3)
    assert [each["name"] for each in found["inputs"]] == ["Area (m2)", "class", "Age"]
    with pytest.raises(HparamError, match="has learnt the validation rows"):
        hparam.explain(hparam.export(study), study / "data.m", split="validation")


def test_a_read_only_study_is_explained_with_a_warning(searched, cli, monkeypatch):
    def refuse(path, *_, **__):
        raise PermissionError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "write_text", refuse)  # Permissions do not bind the superuser.
    finished = cli("explain", searched.study, "--json")

    assert (finished.status, len(builders.strict_json(finished.out)["inputs"])) == (0, 3)
    assert "explanation.json: Read-only file system. The report will not show" in finished.err
    assert ".draft" not in finished.err


def test_arrays_are_explained_by_channel_or_whole():
    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(900, 2, 3, 3)), "extra": random.normal(size=900)}
    arrays["y"] = arrays["x"][:, 1].sum(axis=(1, 2)) + arrays["extra"]
    heads = {"y": {"kind": "regression"}}
    data = builders.write_dataset(Path("d.m"), arrays, heads, inputs=["x", "extra"])
    session = sessions.Session(data, {"max_epochs": 8}, width=8, depth=1, learning_rate=0.01)
    session.train()
    model = publish(sessions.bundled(session, Path("trial")), FORMATS["savedmodel"], Path("out"))

    names = [each["name"] for each in hparam.explain(model, data)["inputs"]]

    assert names == ["x[:, 1, :, :]", "extra", "x[:, 0, :, :]"]


@pytest.mark.slow
def test_the_refit_of_folds_is_one_model_with_the_winners_intervals(searched):
    study = hparam.load_study(shutil.copytree(searched.study, Path("study")))
    rows = builders.houses(300)

    out = hparam.train(study, refit=True)

    own, winners = (hparam.predict(model, rows, interval=0.9) for model in (out, study.best.model))
    assert np.corrcoef(own.price, rows.price)[0, 1] > 0.99
    np.testing.assert_allclose(*(x["price:high"] - x["price"] for x in (own, winners)), rtol=1e-3)
    refit = hparam.load_study("study").summary()["ship"]["options"][-1]
    assert refit["n_parameters"] == study.best.n_parameters / 8
    assert refit["latency_ms"] > 0


@pytest.mark.slow
def test_an_exports_intervals_cover_the_quietest_rows_and_the_noisiest():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(size=(12_000, 4)), columns=[*"abcd"])
    rows["y"] = 3 * rows.a + 10 ** (rows.b - 1) * random.normal(size=len(rows))
    study = hparam.search(rows[:3000], target="y", trials=1, settings={"schedule.max_epochs": 10})
    new = rows[3000:].sort_values("b", ignore_index=True)

    found = hparam.predict(hparam.export(study), new, interval=0.9)

    is_covered = new.y.between(found["y:low"], found["y:high"]).to_numpy()
    assert is_covered.reshape(5, -1).mean(axis=1) == pytest.approx([0.9] * 5, abs=0.05)
