"""A study with a damaged file, or one that is read from another folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam import HparamError
from tests import builders
from tests.scripted import ScriptedPool, outcomes, search

WINNER, LOSER = "trials/0001-d1w4_relu", "trials/0000-d1w4_relu"
DAMAGE = {"emptied": lambda _: b"", "halved": lambda content: content[: len(content) // 2]}


@pytest.fixture
def study():
    """A copy of a small finished study of two trials."""
    shutil.copytree(builders.ROOT / "tests/formats/1", ".", dirs_exist_ok=True)
    return Path("study")


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        *("sample.npz", "statistics.json", "ensemble.json"),
        *(f"{WINNER}/predictions.npz", f"{WINNER}/test.json"),
        *(f"{LOSER}/predictions.npz", f"{LOSER}/trial.json"),
    ],
)
def test_show_names_a_damaged_file_once_and_shows_the_rest(cli, study, name, damage):
    (study / name).write_bytes(damage((study / name).read_bytes()))
    shown = cli("show", study)
    assert (shown.status, shown.err.count(name), "Best: trial 1" in shown.out) == (0, 1, True)


def test_a_report_and_a_trials_details_do_without_what_is_damaged(cli, study):
    names = [f"{WINNER}/history.csv", "sample.npz"]
    for name in names:
        (study / name).write_bytes(b"")

    reported, shown = cli("report", study), cli("show", study, "--trial", 1)

    assert (reported.status, [reported.err.count(name) for name in names]) == (0, [1, 1])
    assert "Score against size" in (study / "report.html").read_text()
    assert (shown.status, "(constant)" in shown.out) == (0, True)
    with pytest.raises(HparamError, match=r"history\.csv: it is damaged"):
        hparam.load_study(study).history(1)
    refused = cli("export", study, "--ensemble")
    assert "sample.npz: it is damaged" in refused.err
    assert "rebuild it with hparam search --study" in refused.err


@pytest.mark.slow
def test_a_search_rebuilds_what_it_can_without_training(study):
    names = ["sample.npz", "probe.npz", f"{WINNER}/predictions.npz", f"{LOSER}/predictions.npz"]
    arrays = {name: dict(np.load(study / name)) for name in names}
    before = hparam.load_study(study)
    summary = before.summary()
    for name in [*names, "ensemble.json", f"{WINNER}/test.json"]:
        (study / name).write_bytes(b"")

    after = hparam.search("data.m", study=study)

    assert after.trials == before.trials
    assert after.summary()["ensemble"]["weights"] == summary["ensemble"]["weights"]
    assert after.summary()["test"]["value"] == pytest.approx(summary["test"]["value"], rel=1e-5)
    for name, saved in arrays.items():
        for key, values in dict(np.load(study / name)).items():
            np.testing.assert_allclose(values, saved[key], rtol=1e-5)


def test_a_search_rebuilds_the_statistics():
    path = search(trials=1).path / "statistics.json"
    saved = path.read_text()
    path.write_text("")

    search(trials=1)

    assert path.read_text() == saved


def test_a_trial_whose_record_is_damaged_is_set_aside_and_trained_again():
    before = search(trials=3, prune=False)
    before.trials[1].model.with_name("trial.json").write_text("")
    before.trials[2].model.with_name("history.csv").write_text("")
    Path("study/study.db").unlink()

    pool = ScriptedPool()
    assert outcomes(search(pool=pool)) == outcomes(before)
    assert pool.attempts == [(1, 1)]
    assert len(list(Path("study/trials").glob("damaged-*-0001-*/history.csv"))) == 1


def test_a_study_is_the_same_from_another_folder(study, monkeypatch):
    loaded = hparam.load_study(study.rename("study [1]*"))
    summary, history = loaded.summary(), loaded.history(1)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    assert summary["study"] == "study [1]*"
    assert Path(loaded.summary()["best"]["model"]).samefile(loaded.best.model)
    assert loaded.summary()["test"] == summary["test"]
    assert loaded.history(1).equals(history)


def test_an_export_names_a_model_that_is_damaged(study):
    (study / WINNER / "model/variables/variables.index").write_bytes(b"")
    with pytest.raises(HparamError, match=f"Restore .*{WINNER}/model"):
        hparam.export(study)
