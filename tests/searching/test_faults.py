"""Real searches, with real signals, crashes and shortages."""

import json
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import psutil
import pytest

import hparam
from hparam import HparamError
from tests import builders
from tests.builders import TINY, benchmark, is_gone, outcomes, started, wait_for_line, wait_until

pytestmark = pytest.mark.slow

# Its hook notes each evaluation. It pauses once the rate has been cut, after the epoch in `armed`.
WITNESS = """
import os, pathlib, time

def note(params, history):
    with open("evaluations", "a") as file:
        print(int(history[-1]["epoch"]), file=file)
    is_cut = history[-1]["learning_rate"] < history[0]["learning_rate"]
    armed = pathlib.Path("armed")
    if is_cut and armed.exists() and history[-1]["epoch"] > int(armed.read_text() or 0):
        while not list(pathlib.Path().glob("*/attempts/*/*/checkpoint.npz")):
            return time.sleep(0.5)
        os.rename("armed", "waiting")
        while os.path.exists("waiting"):
            time.sleep(0.01)
"""
STUDY = """
trials = 1
checkpoint_interval = 0.01
code.hooks = ["witness.py:note"]
space = { width = 64, learning_rate = 0.01, weight_decay = 0 }
schedule = { patience = 3, max_batch_size = 32, warmup_epochs = 40 }
"""


def write_study(folder):
    builders.regression(folder / "data.m", noise=2)
    (folder / "witness.py").write_text(WITNESS)
    (folder / "study.toml").write_text(STUDY)
    return ["search", "--data", "data.m", "--config", "study.toml", "--study", "study"]


def evaluations():
    return [int(epoch) for epoch in Path("evaluations").read_text().split()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    builders.run_json(*write_study(folder), cwd=folder)
    return hparam.load_study(folder / "study")


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGTERM to all", "SIGKILL"])
def test_after_a_signal_the_same_command_resumes_as_if_uninterrupted(tmp_path, unbroken, ending):
    command, best_epoch = write_study(tmp_path), unbroken.history(0)["value"].argmin()
    Path("armed").write_text(str(best_epoch))
    with started(*command) as search:
        wait_until(Path("waiting").exists)
        (worker,) = psutil.Process(search.pid).children()
        search.send_signal(getattr(signal, ending.split()[0]))
        if ending == "SIGTERM to all":
            worker.terminate()
        if ending != "SIGKILL":
            wait_for_line(search, "Saving the running trials")
            Path("waiting").unlink()
            wait_for_line(search, "Resume with: hparam search --study study --config study.toml")
            assert search.wait() == 130
    wait_until(lambda: is_gone(worker))
    before = evaluations()

    counts = builders.run_json(*command, cwd=tmp_path)["counts"]

    first_again = evaluations()[len(before)]
    assert first_again > (0 if ending == "SIGKILL" else before[-1])
    assert before[-1] > best_epoch
    assert (counts["complete"], counts["running"]) == (1, 0)
    assert outcomes(hparam.load_study("study")) == outcomes(unbroken)
    assert sorted(path.name for path in Path("study/trials").glob("*/*")) == [
        "history.csv",
        "model",
        "predictions.npz",
        "probe.npz",
        "trial.json",
    ]
    assert not Path("study/attempts").exists()


def test_a_second_ctrl_c_stops_at_once_though_a_worker_is_stuck(tmp_path):
    command = write_study(tmp_path)
    Path("armed").touch()
    with started(*command) as search:
        wait_until(Path("waiting").exists)
        (worker,) = psutil.Process(search.pid).children()
        search.send_signal(signal.SIGINT)
        wait_for_line(search, "Interrupt again")
        search.send_signal(signal.SIGINT)
        assert search.wait() == 130
    assert is_gone(worker)


def test_each_kind_of_failure_costs_one_trial_and_gives_its_reason(tmp_path, cli):
    Path("faults.py").write_text(
        "import ctypes, os, time, numpy\n"
        "def strike(params, history):\n"
        "    if len(history) == 2:\n"
        "        return {\n"
        "            'raise': lambda: 1 / 0,\n"
        "            'crash': lambda: ctypes.string_at(0),\n"
        "            'hang': lambda: [ctypes.PyDLL(None).sleep(999) for _ in range(9)],\n"
        "            'killed': lambda: os.kill(os.getpid(), 9),\n"
        "            'memory': lambda: numpy.ones(2**58, bool),\n"
        "            'diverge': lambda: {'learning_rate': 1e30},\n"
        "        }.get(params['fault'], dict)()\n"
    )
    reasons = {
        "raise": "ZeroDivisionError: division by zero (at faults.py:5)",
        "crash": "its worker crashed (Segmentation fault)",
        "hang": "it hung for 20s (hang_timeout)",
        "killed": "its worker was killed, perhaps for lack of memory",
        "memory": "it ran out of memory",
        "diverge": "diverged",
        "none": "max_epochs",
    }
    settings = TINY | {"sampler": "grid", "prune": False, "hang_timeout": 20}
    settings["space.custom.fault"] = list(reasons)
    data = builders.regression(tmp_path / "data.m")

    study = hparam.search(data, workers=2, settings=settings, hooks=["faults.py:strike"])

    in_optuna = optuna.load_study(study_name="data", storage="sqlite:///studies/data/study.db")
    assert [trial.user_attrs["reason"] for trial in in_optuna.trials] == list(reasons.values())
    assert study.best.number == 6
    assert "its worker crashed (Segmentation fault)" in cli("show").out
    assert 'faults.py", line 7' in Path("studies/data/search.log").read_text()


def test_a_worker_that_grows_is_replaced(tmp_path):
    Path("leak.py").write_text(
        "import os, sys\n"
        "def leak(params, history):\n"
        "    if len(history) == 1:\n"
        "        vars(sys).setdefault('leaked', []).append(b'x' * 400_000_000)\n"
        "        print(os.getpid(), file=open('workers', 'a'), flush=True)\n"
    )
    data = builders.regression(tmp_path / "data.m")
    study = hparam.search(data, trials=3, workers=1, settings=TINY, hooks=["leak.py:leak"])

    first, second, third = Path("workers").read_text().split()
    assert first == second != third
    assert study.summary()["counts"]["failed"] == 0


def test_a_full_disk_stops_the_search_once_and_it_resumes(tmp_path):
    builders.regression(tmp_path / "data.m")
    command = ["search", "--data", "data.m", "--trials", "2", "--workers", "1"]
    command += ["--set", "sampler=grid", "--set", "space.width=[8,1000]", "--set", "prune=false"]
    command += ["--set", "schedule.max_epochs=1"]

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    full = subprocess.run(
        [*builders.HPARAM, *command], preexec_fn=fill_the_disk, capture_output=True, text=True
    )

    assert (full.returncode, full.stderr.count("Error"), "Traceback" in full.stderr) == (
        2,
        1,
        False,
    )
    assert "There is no room to write to" in full.stderr
    assert [trial.state for trial in hparam.load_study().trials] == ["complete", "running"]
    assert builders.run_json(*command, cwd=tmp_path)["counts"]["complete"] == 2


def test_disk_use_does_not_grow_with_epochs(tmp_path):
    Path("measure.py").write_text(
        "import pathlib, time\n"
        "def measure(params, history):\n"
        "    time.sleep(0.05)\n"
        "    files = pathlib.Path('studies/data/attempts').rglob('*.npz')\n"
        "    print(*(file.stat().st_size for file in files), file=open('sizes', 'a'), flush=True)\n"
    )
    settings = {"checkpoint_interval": 0.01, "schedule": {"max_epochs": 80, "warmup_epochs": 80}}
    settings |= {"space.width": 256, "schedule.rows_per_evaluation": 400}
    data = builders.regression(tmp_path / "data.m")
    hparam.search(data, trials=1, settings=settings, hooks=["measure.py:measure"])

    sizes = [int(line) for line in Path("sizes").read_text().splitlines() if line]
    assert len(sizes) > 40
    assert sizes[-1] < 1.05 * sizes[0]


def test_a_polling_dashboard_and_a_held_transaction_never_fail_a_search(tmp_path, cli):
    builders.regression(tmp_path / "data.m")
    fetch, n_seen = urllib.request.build_opener(urllib.request.ProxyHandler({})).open, set()
    with started("search", "--data", "data.m", "--trials", 12, *builders.TINY_TRIALS) as search:
        wait_for_line(search, "Starting")
        with (
            closing(sqlite3.connect("studies/data/study.db")) as reader,
            started("dashboard", "--port", 0) as dashboard,
        ):
            reader.execute("BEGIN").execute("SELECT * FROM trials")
            address = re.search(r"http\S+", dashboard.stdout.readline())[0]
            while search.poll() is None:
                with fetch(f"{address}api/studies/1") as page:
                    n_seen.add(len(builders.strict_json(page.read())["trials"]))
                assert builders.strict_json(cli("show", "--json").out)["counts"]["failed"] == 0
                time.sleep(0.1)
        assert search.returncode == 0
    assert len(n_seen) > 1


def test_any_trial_exports_from_a_moved_study_with_the_data_gone(searched):
    shutil.copytree(searched.study, "elsewhere", ignore=shutil.ignore_patterns("data.m"))
    number = hparam.load_study("elsewhere").summary()["ranking"][-1]

    finished = builders.run("export", "elsewhere", "--trial", number, "--out", "out", cwd=Path())
    assert finished.returncode == 0, finished.stderr

    shutil.rmtree("elsewhere")
    original, rows = hparam.load_study(searched.study).trials[number].model, builders.houses(9)
    assert hparam.predict("out", rows).equals(hparam.predict(original, rows))


def test_overfit_tells_a_sound_model_from_a_blind_one_and_from_contradictory_rows(tmp_path, cli):
    builders.regression(tmp_path / "data.m", noise=100)
    assert (
        "The default model memorised 32 rows" in cli("search", "--data", "data.m", "--overfit").out
    )
    assert not Path("studies").exists()

    def blind(params, data):
        import keras

        return keras.Sequential([keras.layers.Rescaling(0.0), keras.layers.Dense(1)])

    with pytest.raises(HparamError, match=r"cannot memorise y .* the cause is in the model"):
        hparam.overfit("data.m", model=blind)

    np.save("data.m/x.npy", np.load("data.m/x.npy")[np.arange(400) % 2])
    refused = cli("search", "--data", "data.m", "--overfit", "--json")
    assert (refused.status, json.loads(refused.out)["memorised"]) == (2, False)
    assert "32 rows have the same inputs as another" in refused.err


def test_kills_at_every_kind_of_moment_lose_nothing():
    found = benchmark("faults", "--kills", 7, "--trials", 4)
    assert (sum(found["kills"].values()), len(found["kills"]), found["problems"]) == (7, 7, [])


def test_memory_is_flat_over_fifty_trials_of_varied_shapes():
    # The first fifty fill TensorFlow's cache of its latest 1,024 oneDNN kernels.
    megabytes = benchmark("long_search", "--trials", 100)["most_mb_by_tenth"]
    assert megabytes[-1] <= 1.08 * megabytes[4]


def test_four_trials_and_eight_more_are_twelve_and_avoid_a_region_that_diverges(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    Path("blow.py").write_text(
        "def up(params, history):\n"
        "    return {'learning_rate': 1e30} if params['risk'] > 0.5 else None\n"
    )

    def search(name, n_trials):
        settings = TINY | {"space.custom.risk": {"low": 0.0, "high": 1.0}}
        options = {"workers": 1, "settings": settings, "hooks": ["blow.py:up"]}
        return hparam.search(data, study=name, trials=n_trials, **options)

    search("twice", 4)
    assert outcomes(search("twice", 12)) == outcomes(search("once", 12))

    study = search("once", 30)
    diverged = [trial.reason == "diverged" for trial in study.trials]
    assert np.mean(diverged[10:]) < 0.25 <= np.mean(diverged[:10])
    assert study.best.reason != "diverged"
