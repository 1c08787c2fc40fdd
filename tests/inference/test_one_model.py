"""Every command takes a study to mean the model that its summary recommends."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import hparam
from tests import builders


def test_every_command_uses_the_ensemble_and_says_so(searched, cli):
    study = shutil.copytree(searched.study, Path("study"))
    summary = hparam.load_study(study).summary()
    n_trials = len(summary["ensemble"]["weights"])
    name = f"the ensemble of {n_trials} trials in study"
    assert summary["ship"]["model"] == "ensemble"

    exported, evaluated = cli("export", study), cli("evaluate", study, "--json")
    explained = cli("explain", study, "--split", "validation", "--json")

    assert all(name in each.err for each in (exported, evaluated, explained))
    assert json.loads(evaluated.out)["value"] == pytest.approx(summary["ensemble"]["test"]["value"])
    out_of_fold = summary["ensemble"]["validation"]["value"]
    assert json.loads(explained.out)["value"] == pytest.approx(out_of_fold, abs=1e-3)
    assert "Input importance for the ensemble" in hparam.report(study).read_text()
    rows = builders.houses(30)
    of_study, of_export = (
        hparam.predict(x, rows, interval=0.8) for x in (study, exported.out.strip())
    )
    pd.testing.assert_frame_equal(of_study, of_export, rtol=1e-5)


def test_the_winner_is_the_model_once_a_member_has_lost_its_files(searched):
    study = hparam.load_study(shutil.copytree(searched.study, Path("study")))
    members = map(int, study.summary()["ensemble"]["weights"])
    shutil.rmtree(study.trials[next(x for x in members if x != study.best.number)].model)

    assert hparam.load_study("study").summary()["ship"]["model"] == "winner"
    assert hparam.load_model("study").path == study.best.model
