"""Commands whose output is closed, full or unread, and a system on which none can run."""

import os
import shlex
import subprocess
from pathlib import Path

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


@pytest.mark.parametrize(
    ("variables", "printed"),
    [
        ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, "Köln, Łeba".encode()),
        ({"PYTHONIOENCODING": "latin-1"}, r"Köln, \u0141eba".encode("latin-1")),
    ],
    ids=["no-locale", "latin-1"],
)
def test_text_is_printed_whatever_the_locale_can_encode(variables, printed):
    rows = "".join(f"{('Köln', 'Łeba')[i % 2]},{i / 3}\n" for i in range(40))
    Path("towns.csv").write_text(f"town,y\n{rows}", encoding="utf-8")

    command = [*builders.HPARAM, "prepare", "towns.csv", "--target", "y"]
    assert printed in subprocess.check_output(command, env=os.environ | variables)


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
