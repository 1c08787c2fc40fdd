"""The report and the dashboard of a study with every state of trial, and with hostile names."""

import csv
import io
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hparam
from hparam.review.study import stored_study
from tests import builders

NUMBER = "=1+1 <img src=/nowhere onerror=alert(1)> $x^$"
LABEL = "![a](/nowhere) `\x1b[2J"
CLASS = "</text></svg><script>alert(2)</script>"

FATES = """
import os, signal

def decide(params, history):
    fate = params["fate"]
    if len(history) == 2 and fate == "@fail":
        raise ValueError("<b>no tea</b>")
    if len(history) == 2 and fate == "run":
        os.kill(os.getppid(), signal.SIGKILL)
    if len(history) == 3 and fate == "complete":
        return {"stop": True}
    rates = {"diverge": 1e30, "lag": 0}
    return {"learning_rate": rates[fate]} if fate in rates else None
"""
STUDY = """
sampler = "grid"
workers = 1
folds = 1
tensorboard = true
code.hooks = ["fates.py:decide"]
space.custom.fate = ["complete", "lag", "diverge", "@fail", "run"]
schedule = { max_epochs = 18, growth = "epoch", max_batch_size = 32 }
"""


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    root = tmp_path_factory.mktemp("varied")
    rows = builders.houses().replace({"small": CLASS})
    rows.rename(columns={"price": NUMBER, "size": LABEL}).to_csv(root / "rows.csv", index=False)
    (root / "fates.py").write_text(FATES)
    (root / "study.toml").write_text(STUDY)

    targets = ["--target", NUMBER, "--target", LABEL]
    command = ["search", "--data", "rows.csv", *targets, "--config", "study.toml"]
    finished = builders.run(*command, "--study", "<i>study", cwd=root)
    study = hparam.load_study(root / "<i>study")
    assert [(trial.state, (trial.reason or "")[:10]) for trial in study.trials] == [
        ("complete", "hook"),
        ("paused", "paused"),
        ("pruned", "diverged"),
        ("failed", "ValueError"),
        ("running", ""),
    ]
    return SimpleNamespace(study=study, path=study.path, err=finished.stderr)


def test_names_stay_text_in_the_terminal_and_in_csv(varied, cli):
    shown = [cli("show", varied.path, *flags).out for flags in ([], ["--trial", 0], ["--trial", 3])]
    assert "\x1b" not in "".join(shown) + varied.err + cli("evaluate", varied.path).out
    assert "No search is running" in shown[0]
    assert len(builders.strict_json(cli("show", varied.path, "--json").out)["trials"]) == 5

    for flags in ([], ["--trial", 0]):
        cells = [
            x
            for row in csv.reader(io.StringIO(cli("show", varied.path, "--csv", *flags).out))
            for x in row
        ]
        assert f"'{NUMBER}.rmse" in cells
        assert not [cell for cell in cells if re.match(r"[=+@]|-\D|.*\x1b", cell)]


def test_tensorboard_gets_each_trials_history(varied):
    run = varied.path / "tensorboard" / varied.study.best.model.parent.name
    events, history = EventAccumulator(str(run)).Reload().Scalars("value"), varied.study.history(0)

    assert [event.step for event in events] == history["rows_seen"].tolist()
    assert [event.value for event in events] == pytest.approx(history["value"].tolist(), rel=1e-6)


@pytest.mark.slow
def test_the_reports_command_trains_the_best_trial_again(searched, cli):
    shutil.copytree(searched.study, "study")
    page = Path(cli("report", "study").out.strip()).read_text()

    assert (
        cli(*re.search(r"hparam (search --from study --study again.*)", page)[1].split()).status
        == 0
    )
    assert hparam.load_study("again").best.value == hparam.load_study("study").best.value


@contextmanager
def browser(allowed):
    """Yield a page. Afterwards, it must have had no error, and have asked for nothing elsewhere."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    faults = []

    def guard(route):
        if route.request.url.startswith(allowed):
            return route.continue_()
        faults.append(route.request.url)
        return route.abort()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.route("**/*", guard)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        yield page
    assert faults == []


@contextmanager
def serving(*command):
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            yield next(
                filter(None, (re.search(r"http://127.0.0.1:\d+/", x) for x in server.stdout))
            )[0]
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_report_opens_offline_and_its_names_stay_text(varied):
    address = hparam.report(varied.study, out="report.html").absolute().as_uri()
    with browser(address) as page:
        page.goto(address)
        text = page.inner_text("body")

        assert page.locator("figure > svg").count() == 11
        assert page.locator("script, img, i, td b").count() == 0
        assert all(name in text for name in ("<i>study", NUMBER, "<b>no tea</b>", CLASS[:15]))
        assert all(
            state in text for state in ("complete", "pruned", "diverged", "failed", "running")
        )


@pytest.mark.slow
def test_the_dashboard_shows_every_state_and_draws_each_trials_training(varied, cli):
    with (
        serving(*builders.HPARAM, "dashboard", varied.path, "--port", "0") as address,
        browser(address) as page,
    ):
        page.goto(f"{address}dashboard/studies/1")
        page.wait_for_selector(".js-plotly-plot .point")
        page.goto(f"{address}dashboard/studies/1/analytics")
        page.wait_for_selector(".js-plotly-plot .main-svg")
        page.goto(f"{address}dashboard/studies/1/note")
        page.wait_for_selector(f"code >> text={NUMBER[:9]}")

        for number, text in enumerate(["hook", "Running", "diverged", "no tea", "Running"]):
            page.goto(f"{address}dashboard/studies/1/trials?numbers={number}")
            page.wait_for_selector(f"text={text}")
            if number in (0, 2):
                page.wait_for_function(
                    "() => document.querySelector('img[src*=artifacts]')?.naturalWidth"
                )

        picture = page.request.get(
            f"{address}artifacts/1/1/{stored_study(varied.study).record.id}-0"
        ).text()
        assert (">batch<" in picture, ">rate<" in picture) == (True, True)
        details = builders.strict_json(page.request.get(f"{address}api/studies/1").text())
        assert details["objective_names"] == ["objective"]
        assert (
            "Choose another --port" in cli("dashboard", varied.path, "--port", address[17:-1]).err
        )


@pytest.mark.slow
def test_the_plain_dashboard_opens_the_database_too(varied):
    plain = Path(sys.executable).with_name("optuna-dashboard")
    port = str(builders.free_port())
    command = [plain, f"sqlite:///{varied.path}/study.db", "--host", "127.0.0.1", "--port", port]
    with serving(*command, "--server", "wsgiref") as address, browser(address) as page:
        builders.wait_until(lambda: builders.is_listening(int(port)))
        page.goto(f"{address}dashboard/studies/1/trials?numbers=0")
        page.wait_for_selector("text=hook")
        assert "trials/0000-" in page.inner_text("body")
