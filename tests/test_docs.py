"""The manual's examples run, and its references are complete."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from docs import write_settings
from hparam.base.records import Record
from hparam.cli.main import main
from hparam.cli.parser import build_parser
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from tests import builders
from tests.builders import ROOT, run

COMMANDS = ROOT / "docs/reference/commands.md"
SHELL_BLOCK = re.compile(r"```sh\n(.*?)```", re.DOTALL)


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def documented_settings():
    page = (ROOT / "docs/reference/settings.md").read_text()
    return set(re.findall(r"^\| `([\w.]+)` \|", page, re.MULTILINE))


def test_every_setting_is_documented():
    keys = {
        f"{name}.{inner}" if inner else name
        for name, value in Settings()
        for inner in (dict(value) if isinstance(value, Record) else [None])
    }
    assert documented_settings() == keys


def test_the_settings_reference_is_up_to_date():
    assert write_settings.PAGE.read_text() == write_settings.updated_page(), "Run: make docs"


def test_every_flag_is_documented(capsys):
    rows = re.findall(r"^\| `hparam (\w+)(.*)", COMMANDS.read_text(), re.MULTILINE)
    assert rows
    for command, row in rows:
        with pytest.raises(SystemExit):
            main([command, "--help"])
        flags = set(re.findall(r"--\w+", capsys.readouterr().out)) - {"--help"}
        assert flags == set(re.findall(r"--\w+", row))


def test_the_example_space_is_valid():
    Path("study.toml").write_text(example("docs/reference/settings.md", "toml"))
    assert Overrides.gather(Path("study.toml")).applied().space.depth == [3]


def test_the_example_manifest_opens(cli):
    Path("manifest.toml").write_text(example("docs/reference/manifests.md", "toml"))
    np.zeros((1000, 9, 9, 4), np.uint8).tofile("board.bin")
    np.save("legal.npy", np.ones((1000, 81), bool))
    np.save("visits.npy", np.full((1000, 81), 1 / 81))
    for name in ("clock", "margin", "weight"):
        np.save(f"{name}.npy", np.arange(1000))

    assert "900 training, 100 validation" in cli("inspect", "--data", ".").out


def test_the_example_manifest_of_windows_opens(cli):
    Path("manifest.toml").write_text(example("docs/reference/windows.md", "toml"))
    np.ones((1000, 7), np.float32).tofile("series.bin")
    assert "662 training, 16 validation" in cli("inspect", "--data", ".").out


@pytest.mark.slow
def test_the_demo_and_the_python_examples_run(tmp_path):
    shutil.copytree(ROOT / "data_prep", "data_prep")
    Path("studies").mkdir()
    shutil.copy(ROOT / "studies/abalone.toml", "studies")

    printed = ""
    for command in re.findall(r"\$\(BIN\)/hparam (.*)", (ROOT / "Makefile").read_text()):
        finished = run(*command.split(), cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
        printed += finished.stdout
    assert float(re.search(r"rings +r2 +(\S+)", printed)[1]) > 0.5

    for page in ("README.md", "docs/guides/serving.md", "docs/guides/code.md"):
        finished = subprocess.run(
            [sys.executable, "-c", example(page, "python")], capture_output=True
        )
        assert finished.returncode == 0, finished.stderr
        assert finished.stdout


def run_guide(name):
    """Run a guide's commands, with tiny searches for its long ones. Return what they print."""
    page = (ROOT / f"docs/guides/{name}.md").read_text()
    script = "".join(SHELL_BLOCK.findall(page))
    tiny = "--trials 1 --set folds=1 --set space.width=8 --set schedule.max_epochs=2"
    script = re.sub(r"(hparam search .*)--time 3m", rf"\1{tiny}", script)
    script = script.replace("--time 3m", "--time 20s")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    finished = subprocess.run(
        ["bash", "-ec", script], env=variables, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout + finished.stderr


def save(**arrays):
    for name, values in arrays.items():
        np.save(f"{name}.npy", values)


@pytest.mark.slow
def test_the_walkthrough_runs():
    shutil.copytree(ROOT / "data_prep", "data_prep")
    assert 7 < float(re.search(r"rings: \[(.*)\]", run_guide("walkthrough"))[1]) < 13
    assert Path("exports/walk-long/10/saved_model.pb").is_file()


@pytest.mark.slow
def test_the_guide_to_recordings_runs():
    series = np.sin(np.arange(1100)[:, None] * [0.3, 0.11])
    clips = series[np.arange(200)[:, None] + np.arange(50)]
    save(
        series=series[:1000], activity=series[:1000, 0] > 0, clips=clips, labels=clips[:, 0, 0] > 0
    )
    Path("later").mkdir()
    np.save("later/series.npy", series[1000:])
    days = pd.date_range("2025", periods=100).repeat(2)
    sales = pd.DataFrame({"day": days, "shop": ["a", "b"] * 100, "units": days.day_of_week})
    sales = sales.assign(open=days.day != 9, promo=days.day % 4 == 0)
    sales.to_csv("sales.csv", index=False)
    sales.assign(units=sales.units[:-14]).to_csv("plan.csv", index=False)

    printed = run_guide("recording")

    assert "(last value)" in printed
    assert "steps ahead" in printed
    assert "series[0]: forecast 1" in Path("studies/series/report.html").read_text()
    assert np.load("forecasts.npy").shape == (1000 - 95, 24, 2)
    assert len(pd.read_csv("next.csv")) == 24
    assert pd.read_csv("next-week.csv").iloc[-1].tolist()[:2] == ["b", "2025-04-10"]
    assert Path("exports/live/1/saved_model.pb").is_file()


@pytest.mark.slow
def test_the_guide_to_simulations_runs():
    random = np.random.default_rng(0)
    settings, material = random.normal(size=(300, 3)), random.normal(size=(60, 16, 16))
    save(settings=settings, results=settings[:, :2] * [1, 1e5], material=material)
    save(pressure=material**2)

    assert "rmse[1]" in run_guide("simulation")
    assert np.load("predicted.npy").shape == (60, 16, 16)


@pytest.mark.slow
def test_the_guide_to_games_runs():
    random = np.random.default_rng(0)
    board = random.random((400, 8, 8, 2)) < 0.2
    legal = ~board.any(axis=-1).reshape(400, 64)
    move = (legal * random.random(legal.shape)).argmax(axis=1)
    save(board=board, legal=legal, move=move, outcome=board.sum(axis=(1, 2)) @ [1, -1])
    save(game=np.arange(400) // 20)
    Path("new").mkdir()
    save(**{"new/board": board, "new/legal": legal})

    assert "The symmetries move board, legal, move" in run_guide("game")
    assert not np.load("moves.npz")["move"][~legal].any()


@pytest.mark.slow
def test_the_guides_to_imbalanced_classes_and_small_data_run():
    houses = builders.houses(300)
    houses.assign(left=houses.price > 700).to_csv("churn.csv", index=False)
    houses.rename(columns={"price": "stay"}).to_csv("clinic.csv", index=False)

    assert "is predicted above a probability" in run_guide("imbalanced")
    assert "importance" in run_guide("small-data")
    assert list(pd.read_csv("stays.csv")) == ["stay", "stay:low", "stay:high"]
    code = example("docs/guides/imbalanced.md", "python")
    assert b"left" in subprocess.check_output([sys.executable, "-c", code])


@pytest.mark.slow
def test_the_guide_to_c_runs():
    random = np.random.default_rng(0)
    for folder in ("sim", "later"):
        Path(folder).mkdir()
        state = random.normal(size=(600, 16)).astype(np.float32)
        state.tofile(f"{folder}/state.f32")
        state[:, 0].tofile(f"{folder}/reward.f32")
        (np.arange(600, dtype=np.int32) // 10).tofile(f"{folder}/episode.i32")
    Path("main.c").write_text(example("docs/guides/c.md", "c"))

    assert "engine/1, on 600 rows" in run_guide("c")
    np.testing.assert_allclose(np.loadtxt("rewards.txt"), np.load("rewards.npy"), 1e-4, 1e-6)
    assert np.loadtxt("rewards.txt").std() > 0


@pytest.mark.slow
def test_the_guide_to_retraining_runs():
    houses = builders.houses(900)
    for i, name in enumerate(["january", "february", "latest"]):
        houses[i::3].to_csv(f"{name}.csv", index=False)

    printed = " ".join(run_guide("retraining").split())

    assert printed.count("is clearly better") == 2
    assert Path("served/2").exists() == ("so B is clearly better" in printed)


def test_every_example_in_the_help_is_a_valid_command(capsys):
    for command in re.findall(r"^\| `hparam (\w+)", COMMANDS.read_text(), re.MULTILINE):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
        assert {build_parser().parse_args(x.split()[1:]).command for x in examples} == {command}


def test_every_command_in_the_manual_has_valid_flags_and_settings():
    pages = [ROOT / "README.md", *ROOT.glob("docs/guides/*.md")]
    text = "".join(page.read_text() for page in pages).replace("\\\n", "")
    commands = re.findall(r"^hparam (\w+ .*)", "".join(SHELL_BLOCK.findall(text)), re.MULTILINE)
    assert commands
    for command in commands:
        build_parser().parse_args(shlex.split(command.partition("||")[0], comments=True))

    documented = tuple(f"{key}." for key in documented_settings())
    for key in re.findall(r"--set '?([a-z][\w.]*)=", text):
        assert f"{key}.".startswith(documented), key


def test_the_development_page_names_every_folder_and_only_files_that_exist():
    page = (ROOT / "docs/development.md").read_text()
    folders = {path.parent.name for path in ROOT.glob("hparam/*/__init__.py")}
    assert set(re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)) == folders

    modules = [str(x) for top in ("hparam", "benchmarks") for x in ROOT.glob(f"{top}/**/*.py")]
    for name in re.findall(r"[\w/]+\.py\b", page):
        assert any(module.endswith(f"/{name}") for module in modules), name


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles
                ]
