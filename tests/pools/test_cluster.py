"""Searches on a real Dask scheduler and its worker processes, all on loopback."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from distributed import Client

import hparam
from hparam import HparamError
from tests import builders
from tests.builders import is_gone, started, wait_for_line, wait_until

pytestmark = pytest.mark.slow

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# The second trial waits, with a checkpoint made, for as long as the file `hold` is there.
HOLD = """
import os, pathlib, time
HERE = pathlib.Path(__file__).parent

def hold(params, history):
    time.sleep(0.1)
    if params["width"] == 9 and list(HERE.glob("study/attempts/0001/1/checkpoint.npz")):
        while (HERE / "hold").exists():
            (HERE / f"held-{os.getppid()}").touch()
            time.sleep(0.1)
    return {"learning_rate": 0} if params["width"] == 13 else None
"""


class Cluster(ExitStack):
    def __init__(self, protocol="tcp"):
        super().__init__()
        self._protocol, self._port = protocol, builders.free_port()
        self.address = f"{protocol}://127.0.0.1:{self._port}"
        Path("elsewhere").mkdir()

    def __enter__(self):
        self._run("scheduler", "--port", str(self._port), "--protocol", self._protocol)
        wait_until(lambda: builders.is_listening(self._port))
        return self

    def add_worker(self, name, *options):
        worker = self._run(
            "worker", self.address, "--name", name, "--nthreads=1", "--no-nanny", *options
        )
        wait_until(lambda: "Registered to" in Path(f"elsewhere/{worker.pid}").read_text())
        return worker

    def _run(self, *arguments):
        with Path("elsewhere/log").open("w") as log:
            process = psutil.Popen([DASK, *arguments, *LOOPBACK], cwd="elsewhere", stderr=log)
        Path("elsewhere/log").rename(f"elsewhere/{process.pid}")
        self.callback(process.wait)
        self.callback(lambda: is_gone(process) or process.kill())
        return process


def test_a_search_finishes_though_a_worker_is_killed_and_another_joins(tmp_path):
    builders.regression(tmp_path / "data.m")
    Path("hold.py").write_text(HOLD)
    Path("hold").touch()
    Path("study.toml").write_text(
        """
        sampler = "grid"
        checkpoint_interval = 0.01
        code.hooks = ["hold.py:hold"]
        space.width = [8, 9, 10, 11, 12, 13]
        schedule.max_epochs = 15
        """
    )
    command = ["search", "--data", "data.m", "--study", "study", "--config", "study.toml"]
    with Cluster() as cluster:
        workers = {each.pid: each for each in map(cluster.add_worker, ["one", "two"])}
        with started(
            *command, "--cluster", cluster.address, "--set", "schedule.warmup_epochs=9"
        ) as search:
            wait_for_line(search, "2 at a time")
            (held,) = wait_until(lambda: list(Path().glob("held-*")))
            doomed = workers[int(held.name.removeprefix("held-"))]
            (trainer,) = doomed.children()
            doomed.kill()
            wait_until(lambda: is_gone(trainer))
            Path("hold").unlink()

            newcomer = cluster.add_worker("three")
            wait_until(newcomer.children)
            said = search.stderr.read()
            assert search.wait() == 0, said
        assert newcomer.children() == []

    study = hparam.load_study("study")
    assert "Trial 1 d3w9_gelu resumes from its checkpoint" in said
    assert [trial.number for trial in study.trials] == [*range(6)]
    assert {trial.state for trial in study.trials} == {"complete", "pruned"}
    assert study.trials[5].reason == "pruned"
    assert not Path("study/attempts").exists()


def test_a_trial_on_a_cluster_ends_with_a_killed_coordinator(tmp_path):
    builders.regression(tmp_path / "data.m")
    endless = ["--set", "schedule.max_epochs=1e9", "--set", "schedule.warmup_epochs=1e9"]
    with Cluster() as cluster:
        worker = cluster.add_worker("one")
        with started(
            "search", "--data", "data.m", *endless, "--cluster", cluster.address
        ) as search:
            (trainer,) = wait_until(worker.children)
            search.kill()
        assert wait_until(lambda: is_gone(trainer))
        assert not is_gone(worker)


def test_a_worker_that_cannot_see_the_data_is_named_before_any_trial(tmp_path):
    builders.regression(tmp_path / "data.m")
    only_here = "/proc/self/cwd/data.m"  # The worker runs in another folder.
    with Cluster() as cluster:
        cluster.add_worker("far-away")
        with (
            Client(cluster.address) as client,
            pytest.raises(HparamError, match=r"far-away at tcp://.*: it cannot read /proc"),
        ):
            hparam.search(only_here, study="study", cluster=client)
    assert hparam.load_study("study").trials == []


def test_dasks_tls_settings_are_honoured(tmp_path, monkeypatch):
    builders.regression(tmp_path / "data.m")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), capture_output=True, check=True)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "true")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(tmp_path / "cert.pem"))
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        for part in ("KEY", "CERT"):
            path = tmp_path / f"{part.lower()}.pem"
            monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part}", str(path))

    with Cluster("tls") as cluster:
        cluster.add_worker("one")
        command = ["search", "--data", "data.m", "--trials", 1, *builders.TINY_TRIALS]
        found = builders.run_json(*command, "--cluster", cluster.address, cwd=tmp_path)
    assert found["counts"]["complete"] == 1


def test_many_simulated_workers_get_exactly_the_trials_asked_for():
    found = builders.benchmark("coordinator", "--trials", 280)
    assert (found["n_workers"], sum(found["counts"].values()), found["counts"]["running"]) == (
        256,
        280,
        0,
    )
