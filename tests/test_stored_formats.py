"""What any release has stored still opens. `formats/README.md` lists the samples."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.exporting.card import Card
from tests import builders

SAMPLES = builders.ROOT / "tests/formats"


def unpack(name):
    """Put a sample into the current folder, with its data set."""
    if (SAMPLES / name).is_dir():
        shutil.copytree(SAMPLES / name, ".", dirs_exist_ok=True)
    else:
        shutil.unpack_archive(SAMPLES / f"{name}.zip")
    if (data := SAMPLES / "data" / f"{Path(name).name}.zip").exists():
        shutil.unpack_archive(data)


@pytest.fixture(params=sorted(x.name for x in SAMPLES.glob("[0-9]*")))
def stored(request):
    unpack(request.param)


@pytest.mark.usefixtures("stored")
def test_a_data_set_opens_whole_and_takes_more_rows():
    rows, splits = pd.read_csv("rows.csv"), open_dataset(Path("data.m")).splits
    prices = np.concatenate([split.arrays["target_0"] for split in splits.values()])
    np.testing.assert_allclose(np.sort(prices), np.sort(rows["price"]), rtol=1e-6)

    rows["Area (m2)"] += 0.05  # A copy of a held-out row would be held out too.
    grown = open_dataset(hparam.prepare(rows, out="data.m", append=True))
    assert grown.splits["training"].n_rows == splits["training"].n_rows + len(rows)


@pytest.mark.usefixtures("stored")
def test_models_predict_as_they_did_and_a_study_exports_anew():
    expected, study = pd.read_csv("predictions.csv"), hparam.load_study("study")
    models = [("export", "price"), (study.best.model, "price"), ("trained", "price_trained")]
    for name in ("savedmodel", "keras"):
        models.append((hparam.export(study, trial="best", format=name), "price"))
    models.append((hparam.export("export", format="c"), "price"))

    for model, column in models:
        np.testing.assert_allclose(
            hparam.predict(model, "rows.csv")["price"], expected[column], 1e-4
        )
    found = hparam.evaluate("export", "data.m", split="validation")
    assert found["value"] == pytest.approx(study.best.value, rel=1e-5)
    assert f"{study.best.value:.5g}" in hparam.report(study).read_text()


@pytest.mark.usefixtures("stored")
@pytest.mark.slow
def test_a_study_and_a_training_resume():
    before = hparam.load_study("study").trials

    assert hparam.search("data.m", study="study", trials=3).trials[:2] == before
    assert (
        len(optuna.load_study(study_name="study", storage="sqlite:///study/study.db").trials) == 3
    )

    hparam.train(out="trained", data="data.m", epochs=3)
    assert_history_goes_on("trained", 3)


def assert_history_goes_on(out, n_epochs):
    first, *_, last = map(pd.read_csv, sorted(Path(out).glob("[0-9]/history.csv")))
    assert last[: len(first)].equals(first)
    assert pd.read_csv(f"{out}/training/history.csv")["epoch"].iloc[-1] == n_epochs


def test_a_search_that_a_release_left_killed_resumes_from_its_checkpoint():
    unpack("killed-1")
    shutil.copytree(SAMPLES / "1/data.m", "data.m")
    assert [trial.state for trial in hparam.load_study("study").trials] == ["running"]

    study = hparam.search("data.m", study="study")

    assert [trial.state for trial in study.trials] == ["complete"]
    history = study.history(0)
    assert list(history["epoch"]) == list(range(13))
    # These times are in the checkpoint. A trial that started over would have measured its own.
    assert list(history["seconds"][:2]) == [0.285, 1.646]
    # The release reaches this value when it is not killed, with other dropout masks from here on.
    assert study.best.value == pytest.approx(134.93808, rel=0.1)
    assert_exports_as_keras(study, 0)


def assert_exports_as_keras(study, trial):
    model = hparam.export(study, trial=trial, format="keras")
    found = hparam.evaluate(model, "data.m", split="test")
    expected = hparam.evaluate(study.trials[trial].model, "data.m", split="test")
    assert found["value"] == pytest.approx(expected["value"], rel=1e-4)


def assert_predicts_as_it_did(model, trial):
    (rows,) = Path().glob("rows.*")
    expected = pd.read_csv(f"predictions-{trial}.csv")
    pd.testing.assert_frame_equal(
        hparam.predict(model, rows), expected, check_dtype=False, rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "trial"),
    [
        pytest.param("mixer-1", 0, id="mixer-1"),
        pytest.param("convnets-1", 0, id="convnets-1"),
        pytest.param("carried-1", 0, id="carried-1-first"),
        pytest.param("carried-1", 2, id="carried-1-added", marks=pytest.mark.slow),
        pytest.param("networks-4/table", 0, id="piecewise"),
        pytest.param("networks-4/table", 1, id="fourier", marks=pytest.mark.slow),
        pytest.param("networks-4/table", 2, id="periodic", marks=pytest.mark.slow),
        pytest.param("networks-4/encoded", 0, id="target-encoding"),
        pytest.param("networks-4/sparse", 0, id="sparse", marks=pytest.mark.slow),
        pytest.param("networks-4/items", 0, id="shared-mixer", marks=pytest.mark.slow),
        pytest.param("networks-4/items", 1, id="residual-mixer", marks=pytest.mark.slow),
        pytest.param("networks-4/signal", 0, id="kernels", marks=pytest.mark.slow),
        pytest.param("networks-4/signal", 1, id="conv1d", marks=pytest.mark.slow),
        pytest.param("networks-4/steps", 0, id="conv1d-by-step", marks=pytest.mark.slow),
        pytest.param("networks-4/planes", 0, id="conv2d-board-and-image", marks=pytest.mark.slow),
        pytest.param("networks-4/field", 0, id="conv2d-by-cell", marks=pytest.mark.slow),
        pytest.param("networks-4/forecast", 0, id="forecast-mixer", marks=pytest.mark.slow),
        pytest.param("networks-4/forecast", 1, id="forecast-linear"),
        pytest.param("networks-4/forecast", 2, id="forecast-conv1d", marks=pytest.mark.slow),
        pytest.param("networks-4/forecast", 3, id="forecast-mlp", marks=pytest.mark.slow),
    ],
)
def test_a_network_predicts_as_it_did_and_is_rebuilt_from_its_weights(name, trial):
    unpack(name)
    study = hparam.load_study("study")

    assert_predicts_as_it_did(study.trials[trial].model, trial)
    assert_predicts_as_it_did(hparam.export(study, trial=trial, format="keras"), trial)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "mixer-1",
        "convnets-1",
        *sorted(f"networks-4/{x.stem}" for x in SAMPLES.glob("networks-4/*")),
    ],
)
def test_a_study_of_each_network_takes_another_trial(name):
    unpack(name)
    before = hparam.load_study("study").trials

    study = hparam.search("data.m", study="study", trials=len(before) + 1, workers=1)

    *earlier, added = study.trials
    assert earlier == before
    assert added.value is not None
    # Its record is now of today's format, and the files beside it are not.
    assert_predicts_as_it_did(hparam.export(study, trial=0, format="keras"), 0)
    assert_exports_as_keras(study, added.number)


@pytest.mark.slow
def test_what_two_releases_have_worked_on_carries_on():
    unpack("carried-1")
    before = hparam.load_study("study").trials

    *earlier, added = hparam.search("data.m", study="study", trials=4, workers=1).trials
    hparam.train(out="trained", data="data.m", epochs=4)

    assert earlier == before
    assert added.value is not None
    assert_history_goes_on("trained", 4)


def watch(params, history):
    assert params["custom_noise"] in (2, 3)
    assert "noise" not in params


@pytest.mark.slow
def test_a_custom_parameter_with_a_built_in_name_carries_on_under_a_new_name():
    unpack("custom-1")

    study = hparam.search("data.m", study="study", trials=2, workers=1, hooks=[watch])

    assert [trial.value is not None for trial in study.trials] == [True, True]
    assert {trial.params["custom_noise"] for trial in study.trials} <= {2, 3}


@pytest.mark.parametrize("name", ["1", "4"])
def test_statistics_that_would_not_suit_the_trials_are_not_rebuilt(cli, name):
    unpack(name)
    Path("study/statistics.json").write_text("{")

    for command in ("search --study study --data data.m", "export study"):
        refused = cli(*command.split())
        assert refused.status == 2
        assert "hparam search --from study --study NEW" in " ".join(refused.err.split())
    assert Path("study/statistics.json").read_text() == "{"


def test_a_target_encoding_of_format_4_keeps_its_export_and_its_folds(cli):
    unpack("networks-4/encoded")
    study = hparam.search("data.m", study="study", trials=1)  # This tells it where its data is.

    assert_predicts_as_it_did("export", 0)
    found = hparam.explain(study, split="validation")
    assert found["is_out_of_fold"]
    assert found["value"] == pytest.approx(study.best.value, rel=1e-5)

    assert "can reveal single rows" in cli("export", "study", "--out", "export").err
    assert_predicts_as_it_did("export/2", 0)
    assert Card.load(Path("export/2/card.json")).statistics.crosses["categories"].keys == []


@pytest.mark.slow
def test_a_search_with_folds_that_was_killed_in_format_4_carries_on():
    """Its trial has a target encoding."""
    unpack("killed-4")
    (checkpoint,) = Path("study").rglob("checkpoint.npz")
    saved = json.loads(np.load(checkpoint)["outline"].tobytes())["loop"]["progress"]["history"]
    assert [trial.state for trial in hparam.load_study("study").trials] == ["running"]

    study = hparam.search("data.m", study="study", trials=2, workers=1)

    assert [trial.state for trial in study.trials] == ["complete", "complete"]
    # A trial that started over would have measured its own times.
    seconds = [each["seconds"] for each in saved]
    np.testing.assert_allclose(study.history(0)["seconds"][: len(saved)], seconds, atol=1e-3)
    # The release reaches this value when it is not killed.
    assert study.trials[0].value == pytest.approx(1.9515, rel=0.02)
    assert_exports_as_keras(study, 0)


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("data.m/manifest.toml", "inspect --data data.m"),
        ("study/study.json", "show study"),
        ("export/1/signature.json", "predict export rows.csv"),
        ("export/1/card.json", "evaluate export --data data.m"),
        ("trained/training/training.json", "train --out trained"),
    ],
)
def test_a_newer_format_is_refused(cli, file, command):
    Path(file).write_text(
        re.sub(r'(format"?[ :=]+)\d+', r"\g<1>99", Path(file).read_text(), count=1)
    )
    refused = cli(*command.split())
    assert (refused.status, f"{file} is in format 99" in refused.err) == (2, True)
    assert "Upgrade hparam" in refused.err
