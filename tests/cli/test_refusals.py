"""What the user can fix gets status 2 and one message, and leaves nothing behind."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import builders


def assert_refused(finished, *words):
    assert (finished.status, finished.out) == (2, "")
    assert finished.err.startswith("Error: ")
    assert finished.err.count("\n") == 1
    for word in words:
        assert word in finished.err


def with_value(value):
    def change(x):
        x[123, 4] = value
        return x

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[:-1], ["data.m/y.npy has 400 rows", "data.m/x.npy has 399"]),
        (with_value(np.nan), ["data.m/x.npy: row 123", "position [4] has nan"]),
        (with_value(np.inf), ["data.m/x.npy: row 123", "has inf"]),
    ],
)
def test_bad_data_stops_a_search_before_it_starts(tmp_path, cli, change, words):
    builders.regression(tmp_path / "data.m")
    np.save("data.m/x.npy", change(np.load("data.m/x.npy")))

    assert_refused(cli("search", "--data", "data.m"), *words)
    assert not Path("studies").exists()


def test_an_empty_split_stops_a_search_before_it_starts(tmp_path, cli):
    builders.hearts(tmp_path)
    for file in Path("validation/xx.m").iterdir():
        file.write_bytes(b"")

    assert_refused(cli("search", "--data", "xx.m"), "splits.validation is empty", "validation/xx.m")
    assert not Path("studies").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "space.widht=8"], ["'space.widht'", "Did you mean 'space.width'?"]),
        (["--set", "objective=auc"], ["objective is 'auc'", "rmse, mae, r2"]),
        (["--set", "head_weights.z=0"], ["head_weights names 'z'"]),
        (["--trials", "many"], ["--trials", "'many'"]),
        (["--workers", "0"], ["workers is 0"]),
        (["--time", "ten"], ["'ten' is not a duration"]),
        (["--config", "gone.toml"], ["Cannot read gone.toml"]),
        (["--target", "y"], ["Omit --target"]),
        (["--study", "data.m"], ["data.m holds other files, and no study.json"]),
        (["--data", "gone.m"], ["There is no data at gone.m"]),
        (["--data", "data.m/x.npy"], ["is a file, not a data set"]),
    ],
)
def test_a_bad_argument_stops_a_search_before_it_starts(tmp_path, cli, arguments, words):
    builders.regression(tmp_path / "data.m")

    assert_refused(cli("search", "--data", "data.m", *arguments), *words)
    assert [path.name for path in tmp_path.iterdir()] == ["data.m"]


@pytest.mark.parametrize("path", [[], ["gone"], ["empty"]])
@pytest.mark.parametrize(
    "command", ["show", "dashboard", "report", "export", "search --study", "predict", "evaluate"]
)
def test_a_wrong_study_path_is_an_error_and_creates_no_database(tmp_path, cli, command, path):
    Path("empty").mkdir()
    rest = ["rows.csv"] if command == "predict" else []

    assert_refused(cli(*command.split(), *path, *rest), *path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]


def test_a_study_whose_database_is_gone_gets_no_empty_one(searched, cli):
    Path("study").mkdir()
    Path("study/study.json").write_bytes((searched.study / "study.json").read_bytes())

    assert_refused(cli("dashboard", "study"), "study.db is missing")
    assert not Path("study/study.db").exists()


def test_a_study_that_has_lost_its_record_is_not_started_over(searched, cli):
    shutil.copytree(searched.study, "study")
    Path("study/study.json").unlink()
    database = Path("study/study.db").read_bytes()

    assert_refused(cli("search", "--data", "study/data.m", "--study", "study"), "no study.json")
    assert Path("study/study.db").read_bytes() == database


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Age,class\n1,Bern\n", ["rows.csv has no column 'Area (m2)'"]),
        ("Area (m2),Age,class\n1,old,Bern\n", ["column 'Age' has 'old' in data row 1"]),
        ("Area (m2),Age,class\n", ["rows.csv has no rows"]),
    ],
)
def test_a_failed_prediction_keeps_the_previous_output(searched, cli, text, words):
    Path("rows.csv").write_text(text)
    Path("out.csv").write_text("earlier")

    assert_refused(cli("predict", searched.study, "rows.csv", "--out", "out.csv"), *words)
    assert Path("out.csv").read_text() == "earlier"


def test_commands_that_run_no_model_never_import_tensorflow(searched):
    commands = [
        ["prepare", str(searched.root / "houses.csv"), "--target", "price"],
        ["inspect", "--data", "houses.m"],
        ["show", str(searched.study), "--trial", "0"],
        ["report", str(searched.study), "--out", "report.html"],
        ["search", "--data", "houses.m", "--trials", "0"],
        ["predict", str(searched.study), "gone.csv"],
        [],
    ]
    script = (
        "import sys; from hparam.cli.main import main\n"
        f"print([main(command) for command in {commands!r}], 'tensorflow' in sys.modules)"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stdout.splitlines()[-1] == "[0, 0, 0, 0, 2, 2, 0] False"
