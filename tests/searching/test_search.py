"""Whole searches, with real worker processes."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import hparam
from hparam import HparamError
from tests import builders, scripted
from tests.builders import TINY, wait_for_line


def start(*arguments):
    return builders.started("search", "--data", "data.m", *builders.TINY_TRIALS, *arguments)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_trials_is_the_total_across_interruptions_and_runs(tmp_path):
    builders.regression(tmp_path / "data.m")

    def finish(n_trials):
        command = ["search", "--data", "data.m", *builders.TINY_TRIALS, "--trials", n_trials]
        counts = builders.run_json(*command, cwd=tmp_path)["counts"]
        assert (counts["running"], counts["failed"]) == (0, 0)
        return counts["complete"] + counts["pruned"]

    with start("--trials", "50") as search:
        wait_for_line(search, "[20/50]")
        workers = psutil.Process(search.pid).children()
        search.send_signal(signal.SIGINT)
        assert search.wait() == 130
        assert "Resume with: hparam search --study studies/data" in search.stderr.read()
    assert not any(worker.is_running() for worker in workers)
    stopped = hparam.load_study().trials
    assert 20 <= len(stopped) < 30

    assert finish(50) == 50
    resumed = hparam.load_study().trials
    assert [t.params for t in resumed[:20]] == [t.params for t in stopped[:20]]

    after_fifty = stamps("studies/data/trials")
    assert finish(50) == 50
    assert stamps("studies/data/trials") == after_fifty

    assert finish(60) == 60
    assert len(list(Path("studies/data/trials").iterdir())) == 60


@pytest.mark.slow
def test_a_killed_worker_costs_no_trial_and_a_second_search_is_refused(tmp_path, cli):
    builders.regression(tmp_path / "data.m")
    with start("--trials", "4", "--workers", "1") as search:
        wait_for_line(search, "[1/4]")
        (worker,) = psutil.Process(search.pid).children()
        worker.kill()

        second = cli("search", "--data", "data.m")
        assert second.status == 2
        assert f"Another search is running on studies/data: process {search.pid} of" in second.err
        assert cli("show").status == 0
        assert search.wait() == 0
    assert hparam.load_study().summary()["counts"]["complete"] == 4


@pytest.mark.slow
def test_a_configuration_gives_the_same_result_alone_and_after_a_much_better_trial(tmp_path):
    data = builders.regression(tmp_path / "data.m")

    def grid(name, rates):
        settings = {"sampler": "grid", "prune": False, "schedule.max_epochs": 30}
        settings |= {"space.width": 32, "space.learning_rate": rates}
        return hparam.search(data, study=name, workers=1, settings=settings)

    alone, after = grid("alone", [1e-5]), grid("after", [1e-2, 1e-5])

    assert after.trials[0].value < after.trials[1].value / 2
    assert after.trials[1].value == alone.trials[0].value
    assert after.history(1).drop(columns="seconds").equals(alone.history(0).drop(columns="seconds"))


def test_the_paired_layout_needs_no_other_file_and_its_own_are_left_alone(tmp_path):
    builders.hearts(tmp_path)
    before = stamps("training") | stamps("validation")

    command = ["search", "--data", "xx.m", "--trials", 1, *builders.TINY_TRIALS]
    summary = builders.run_json(*command, cwd=tmp_path)

    assert list(summary["best"]["metrics"]) == ["expected_score", "win_trick_prob", "moon_prob"]
    assert (summary["study"], summary["test"]) == ("studies/xx", None)
    assert stamps("training") | stamps("validation") == before
    assert hparam.predict("studies/xx", "validation/xx.m").shape == (60, 52 * 6)


def test_a_time_limit_ends_an_endless_trial_with_its_best_exported(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    endless = TINY | {"schedule.max_epochs": 1e9, "schedule.warmup_epochs": 1e9}

    (trial,) = hparam.search(data, time="3s", workers=1, settings=endless).trials

    assert (trial.state, trial.reason) == ("complete", "time")
    assert (trial.model / "saved_model.pb").is_file()


def test_if_every_trial_diverges_there_is_one_message_and_no_best(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    with pytest.raises(HparamError, match=r"diverged.*lower space\.learning_rate"):
        hparam.search(data, trials=2, workers=1, settings=TINY | {"space.learning_rate": 1e30})

    summary = builders.strict_json(json.dumps(hparam.load_study().summary()))
    assert (summary["best"], summary["counts"]["pruned"]) == (None, 2)
    with pytest.raises(HparamError, match="no complete trial"):
        hparam.export()


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once(tmp_path):
    builders.regression(tmp_path / "data.m")
    Path("script.py").write_text(
        "import sys, hparam\n"
        f"study = hparam.search('data.m', trials=1, settings={TINY!r}, quiet=True)\n"
        "print(len(study.leaderboard()), 'tensorflow' in sys.modules)"
    )
    finished = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("1 False\n", "")


def test_resuming_accepts_moved_data_but_no_other_change(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    scripted.search("studies/data", data=data, trials=1, **TINY)
    moved = shutil.move(data, "moved.m")

    assert len(scripted.search("studies/data", data=moved).trials) == 1
    with pytest.raises(HparamError, match=r"space\.width was \[8\] and is now \[9\]"):
        hparam.search(trials=2, settings={"space.width": 9})

    with pytest.raises(HparamError, match="objective was unset and is now 'mae'"):
        hparam.search(trials=2, settings={"objective": "mae"})

    y = np.load("moved.m/y.npy")
    y[123] += 1
    np.save("moved.m/y.npy", y)
    with pytest.raises(
        HparamError, match=r"moved\.m is not the data.* in 'y' in the training split\."
    ):
        hparam.search(trials=2)
    assert len(hparam.load_study().trials) == 1
