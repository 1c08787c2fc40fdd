"""What Optuna's own tools read from the database that a search has written."""

import os
from pathlib import Path
from unittest import mock

import optuna
import pytest
import sqlalchemy

import hparam
from hparam.study.database import server_url
from hparam.study.records import StudyRecord
from tests import builders, scripted

EPOCH = 10**9
SETTINGS = {"sampler": "grid", "space.width": [20, 10, 30, 15, 5], "trials": 5}


@pytest.fixture
def huge_epochs(monkeypatch):
    monkeypatch.setattr(scripted, "ROWS_PER_EPOCH", EPOCH)


def search(storage, n_trials):
    data = builders.regression(Path("data.m"))
    with (
        mock.patch("hparam.searching.run.LocalPool", return_value=scripted.ScriptedPool()),
        mock.patch("hparam.searching.run.conclude"),
    ):
        settings = SETTINGS | {"trials": n_trials}
        return hparam.search(data, study="study", storage=storage, settings=settings)


@pytest.mark.usefixtures("huge_epochs")
@pytest.mark.parametrize("storage", ["local", pytest.param("server", marks=pytest.mark.slow)])
def test_a_search_goes_on_past_a_32_bit_step_and_after_a_resume(storage):
    if storage == "server" and not (storage := os.environ.get("HPARAM_TEST_POSTGRES")):
        pytest.skip("There is no PostgreSQL server: HPARAM_TEST_POSTGRES is not set.")

    search(storage, 2)
    study = search(storage, 5)

    assert [trial.epochs for trial in study.trials] == [15, 15, 1, 1, 15]
    server = StudyRecord.load(Path("study/study.json")).server
    url = server_url(storage) if server else sqlalchemy.make_url("sqlite:///study/study.db")
    stored = optuna.load_study(
        study_name=server.study_name if server else "study",
        storage=url.render_as_string(hide_password=False),
    )
    assert sorted(stored.trials[0].intermediate_values) == [0, EPOCH, 2 * EPOCH]


# Each of these depends on a key that Optuna does not document, and fails if Optuna changes it.


def in_optuna():
    return optuna.load_study(study_name="study", storage="sqlite:///study/study.db")


def test_a_trial_that_is_enqueued_through_optuna_is_the_next():
    scripted.search(trials=1)
    stored = in_optuna()
    stored.enqueue_trial({"width": 33})

    assert scripted.search(trials=3).trials[1].params["width"] == 33
    assert stored.trials[1].params["width"] == 33
    assert [trial.state.is_finished() for trial in stored.trials] == [True] * 3


def test_a_trial_that_is_enqueued_with_every_parameter_has_that_role():
    params = scripted.search(trials=1).trials[0].params
    in_optuna().enqueue_trial(params | {"width": 33})

    assert scripted.search(trials=2).trials[1].role == "enqueued"


def test_optuna_reads_a_serving_limit_as_a_constraint():
    scripted.search(trials=1, max_parameters=1000)

    constraints = in_optuna().trials[0].constraints
    assert list(constraints) == ["max_parameters"]
    assert constraints["max_parameters"] < 0


def test_optuna_lists_a_trials_chart_as_an_artifact():
    scripted.search(trials=1)
    storage = optuna.storages.get_storage("sqlite:///study/study.db")

    (chart,) = optuna.artifacts.get_all_artifact_meta(in_optuna().trials[0], storage=storage)
    assert chart.artifact_id == f"{StudyRecord.load(Path('study/study.json')).id}-0"
    assert chart.mimetype == "image/svg+xml"
