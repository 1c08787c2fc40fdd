"""The records that `hparam show` prints, and the tables that lay them out."""

import dataclasses
import html
import re
from pathlib import Path

import hparam
from hparam.cli.printing import table
from hparam.cli.summary import details, overview
from hparam.review.advice import Advice
from hparam.review.report.page import write_report
from hparam.review.shipping import Option, Recommendation
from hparam.review.study import stored_study
from hparam.review.summary import Comparison, Summary, TrialDetails, details_of, summarise
from hparam.study.records import EnsembleRecord, Result
from tests import builders, scripted

MANUAL = (builders.ROOT / "docs/reference/commands.md").read_text()
JSON_SECTION = MANUAL.partition("## JSON")[2].partition("\n## ")[0]


def test_the_manual_lists_exactly_the_keys_of_the_summary():
    first_cells = re.findall(r"^\| (`.*?) \|", JSON_SECTION, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(Summary.model_fields)


def test_the_manual_names_every_key_within_the_summary():
    keys = {key for record in (Comparison, EnsembleRecord, Result) for key in record.model_fields}
    for record in (Advice, Option, Recommendation, TrialDetails):
        keys |= {field.name for field in dataclasses.fields(record)}
    assert keys - set(re.findall(r"`(\w+)`", JSON_SECTION)) == set()


def test_a_parameter_that_only_some_trials_have_is_shown_for_those_alone(monkeypatch):
    monkeypatch.setattr("hparam.review.report.page.history_of", lambda _: [])  # None is scripted.
    Path("hook.py").write_text("def hook(params, history): ...")
    settings = {"space.custom.tea": [1, 2, 3], "code.hooks": ["hook.py:hook"]}
    study = scripted.search(trials=20, prune=False, **settings)
    stored = stored_study(study)
    for trial in stored.complete[::2]:
        for name in ("tea", "dropout", "learning_rate"):
            del trial.params[name]

    summary, leaderboard = summarise(stored), study.leaderboard()

    assert re.search(rf"{stored.best.label} +- +\S+ ", overview(summary, n_rows=1))
    assert "dropout" not in details(details_of(stored, stored.best))
    assert leaderboard["tea"].isna().tolist() == [True, False] * 10
    assert list(leaderboard).index("tea") < list(leaderboard).index("y.rmse")
    assert "learning_rate" in study.importances()["parameter"].tolist()
    assert write_report(stored, Path("report.html")).read_text().count(">tea=") == 10


def test_lines_of_keras_can_be_pasted_from_the_terminal_and_stay_text_in_the_report(monkeypatch):
    stored = stored_study(hparam.load_study(builders.ROOT / "tests/formats/4/study"))
    code = 'model = keras.Sequential([\n    keras.layers.Dense(1, name="<b>"),\n])'
    trial = dataclasses.replace(details_of(stored, stored.best), keras=code)
    monkeypatch.setattr("hparam.review.report.page.details_of", lambda *_: trial)

    page = write_report(stored, Path("report.html")).read_text()

    assert details(trial).endswith(f"\n\n{code}")
    assert html.unescape(re.search("<pre><code>([^<]*)</code>", page)[1]) == f"{code}\n"


def test_a_table_keeps_text_whole_and_aligned_whatever_the_terminal(monkeypatch):
    for name, value in {"COLUMNS": "10", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    long = "[bold]:tea: " * 30 + "x"

    lines = table(["name", "n"], [[long, 1], ["東京\x1b\n", 22]], "<>").splitlines()

    assert lines[1] == f"{long}   1"
    assert lines[2] == "東京\\x1b\\n".ljust(len(long) - 2) + "  22"
