"""What a finished search prints and stores, and what the reading commands make of it."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from rich.console import Console

import hparam
from hparam.cli.live import render
from hparam.data.dataset import open_dataset
from hparam.exporting.locate import find_model
from hparam.runs.protocol import Evaluated
from hparam.searching.status import Running, Status
from hparam.study.records import TrialRecord
from tests import builders


@pytest.fixture
def study(searched):
    return hparam.load_study(searched.study)


def test_piped_progress_is_plain_lines_that_the_log_has_too(searched):
    warning, first, *lines = searched.err.splitlines()

    assert warning.startswith("Warning: 'size' can be read almost exactly from Area (m2)")
    assert first.startswith("Starting studies/houses")
    results = [line for line in lines if not line.endswith("goes on, as a finalist.")]
    counts = [re.match(r"\[(\d)/6\] Trial \d d\d+w\d+_", line)[1] for line in results]
    assert counts == list("12345666")  # The last two trials are screened, and then go on.
    assert "\x1b" not in searched.err + searched.out
    assert all(line in (searched.study / "search.log").read_text() for line in lines)


def test_the_search_closes_with_scores_a_baseline_and_next_steps(searched, study):
    assert f"Best: trial {study.best.number}," in searched.out
    assert re.search(r"(?s)metric +validation +\(constant\).* test +\(constant\)", searched.out)
    assert re.search(rf"price +rmse +{study.best.metrics['price']['rmse']:.5g} ", searched.out)
    assert "hparam export studies/houses" in searched.out
    assert max(map(len, searched.out.splitlines())) <= 80


def test_the_live_display_shows_count_time_running_trials_and_best(study):
    latest = Evaluated(rows_seen=9, best=1.5, batch_size=64, learning_rate=0.003)
    running = [Running(7, "d3w192_relu", 12, latest), Running(8, "d1w32_elu", 0, None)]
    status = Status(
        objective="rmse", n_done=6, n_trials=50, best=study.best, running=running, expected_end=0
    )
    console = Console(file=io.StringIO(), width=80)
    console.print(render(status))

    text = " ".join(console.file.getvalue().split())
    assert f"6/50 trials 0s left best rmse {study.best.value:.5g}" in text
    assert (
        "trial 7 d3w192_relu epoch 12 batch 64 rate 0.003 best 1.5 trial 8 d1w32_elu starting"
        in text
    )


def test_the_rate_falls_and_the_batch_never_does_in_a_default_search(study):
    histories = [study.history(trial.number) for trial in study.trials]

    assert all(each["batch_size"].is_monotonic_increasing for each in histories)
    assert all(each["learning_rate"].is_monotonic_decreasing for each in histories)
    assert any(each["learning_rate"].nunique() > 1 for each in histories)


@pytest.mark.slow
def test_the_batch_grows_in_a_default_search_that_soon_has_only_noise_to_learn():
    random = np.random.default_rng(0)
    x = random.integers(2, size=2000)
    rows = pd.DataFrame({"x": x, "y": x + random.normal(size=2000)})
    study = hparam.search(rows, target="y", trials=2, workers=1, study="noise")

    sizes = [study.history(trial.number)["batch_size"] for trial in study.trials]
    assert all(each.is_monotonic_increasing for each in sizes)
    assert any(each.nunique() > 1 for each in sizes)


def test_every_trial_has_its_folder_settings_history_and_model(study):
    for trial in study.trials:
        folder, history = trial.model.parent, study.history(trial.number)
        assert folder.name == "{:04}-d{depth}w{width}_{activation}".format(
            trial.number, **trial.params
        )
        assert TrialRecord.load(folder / "trial.json").params.point == pytest.approx(trial.params)
        assert (trial.model / "saved_model.pb").is_file()
        assert trial.value == pytest.approx(history["value"].min(), rel=1e-12)
        assert history["rows_seen"][0] == 0
        assert history[1:].notna().all(axis=None)

    losses = ["training_loss", "training_loss_se", "validation_loss", "validation_loss_se"]
    expected = [f"price.{name}" for name in (*losses, "rmse", "mae", "r2")]
    expected += [f"size.{name}" for name in (*losses, "log_loss", "accuracy", "auc")]
    assert {*expected, "size.average_precision", "gradient_norm"} <= set(history)


def test_the_test_score_is_the_exports_and_only_the_winner_has_one(searched, study):
    dataset = open_dataset(searched.study / "data.m")
    arrays = dataset.splits["test"].arrays
    rows = pd.DataFrame(arrays["numbers"], columns=["Area (m2)", "Age"])
    rows["class"] = np.array(["Bern", "Cork", "Århus"])[arrays["categories"][:, 0] - 1]

    predicted = hparam.predict(study.best.model, rows)["price"]
    rmse = np.sqrt(np.mean((predicted - arrays["target_0"]) ** 2))

    assert study.summary()["test"]["metrics"]["price"]["rmse"] == pytest.approx(rmse, rel=1e-5)
    assert list(searched.study.rglob("test.json")) == [study.best.model.with_name("test.json")]


def test_show_json_keeps_its_contract(searched, cli):
    shown = builders.strict_json(cli("show", searched.study, "--json").out)

    assert list(shown["counts"]) == ["complete", "pruned", "failed", "running", "paused"]
    assert sum(shown["counts"].values()) == len(shown["trials"]) == 6
    assert {"number", "value", "params", "metrics", "model", "state"} <= set(shown["best"])
    assert {"depth", "width", "activation"} <= set(shown["best"]["params"])
    assert shown["best"]["value"] == min(
        t["value"] for t in shown["trials"] if t["state"] == "complete"
    )


def test_show_finds_the_only_study_even_after_a_move(searched, study, cli):
    shutil.copytree(searched.study, "studies/moved")

    leaderboard = pd.read_csv(io.StringIO(cli("show", "--csv").out))
    assert (len(leaderboard), leaderboard["number"][0]) == (6, study.best.number)
    assert "studies/moved/trials/0002-" in cli("show", "--trial", 2).out
    assert "has no trial 9" in cli("show", "--trial", 9).err


def test_plain_optuna_reads_the_study(searched, study):
    loaded = optuna.load_study(study_name="houses", storage=f"sqlite:///{searched.study}/study.db")
    assert (loaded.best_trial.number, loaded.best_value) == (study.best.number, study.best.value)


def test_predict_writes_a_row_for_each_row_in_the_users_units_and_labels(searched, cli):
    rows = builders.houses()
    rows.loc[5, "class"] = "Lyon"
    rows[rows.columns[::-1]].to_csv("rows.csv", index=False)

    finished = cli("predict", hparam.export(searched.study).parent, "rows.csv", "--out", "out.csv")

    predicted = pd.read_csv("out.csv")
    assert list(predicted) == ["price", "size", "size:large", "size:small"]
    assert np.mean(np.abs(predicted["price"] - rows["price"])) < 0.15 * rows["price"].mean()
    assert np.mean(predicted["size"] == rows["size"]) > 0.95
    assert "'Lyon' in data row 6, a category that is new or was rare" in finished.err
    assert cli("predict", searched.study, "rows.csv").out == Path("out.csv").read_text()


@pytest.mark.slow
def test_predict_prints_no_tensorflow_noise(searched, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    finished = builders.run("predict", searched.study, "houses.csv", cwd=searched.root)
    assert finished.stdout.count("\n") == 601
    assert finished.stderr == f"The model is {find_model(searched.study).name}.\n"


def test_inspect_shows_splits_inputs_and_heads(searched, cli):
    data = searched.study / "data.m"
    found = builders.strict_json(cli("inspect", "--data", data, "--json").out)

    assert found["splits"] == {"training": 416, "validation": 104, "test": 80}
    assert [(head["name"], head["kind"]) for head in found["heads"]] == [
        ("price", "regression"),
        ("size", "binary"),
    ]
    assert re.search(r"Age +number +- +0 to 89; missing \d+", cli("inspect", "--data", data).out)
