"""Commands whose output is closed, full or unread, and a system on which none can run."""

import os
import shlex
import subprocess

import pytest

import hparam
from tests import builders


def run_with(redirection, *arguments):
    """`{unread}` stands for a pipe whose reader has gone."""
    reading, unread = os.pipe()
    os.close(reading)
    command = shlex.join([*builders.HPARAM, *map(str, arguments)])
    with os.fdopen(unread, "w"):
        return subprocess.run(
            ["bash", "-c", f"{command} {redirection.format(unread=unread)}"],
            pass_fds=[unread],
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            capture_output=True,
            text=True,
        )


@pytest.mark.parametrize("redirection", [">&-", ">&{unread}"])
def test_output_that_nobody_wants_is_no_error(redirection):
    finished = run_with(redirection, "--version")
    assert (finished.returncode, finished.stderr) == (0, "")


def test_output_that_is_lost_is_one_error():
    finished = run_with(">/dev/full", "--version")
    assert finished.returncode == 2
    assert finished.stderr.startswith("Error: Cannot write to the standard output: No space left")
    assert finished.stderr.count("\n") == 1


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2>&{unread}"])
def test_a_refusal_keeps_its_status_without_anywhere_to_explain_it(redirection):
    finished = run_with(redirection, "--absent")
    assert (finished.returncode, finished.stdout) == (2, "")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">&{unread} 2>&1", "<&- >&- 2>&-"])
def test_a_search_outlives_its_reader(tmp_path, redirection):
    data = builders.regression(tmp_path / "data.m")
    finished = run_with(redirection, "search", "--data", data, "--trials", 1, *builders.TINY_TRIALS)
    assert (finished.returncode, hparam.load_study().best.number) == (0, 0)


def test_windows_is_told_to_use_wsl(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        refused = cli("search", "--data", "absent.m")
    assert (refused.status, "On Windows it needs WSL" in refused.err) == (2, True)
