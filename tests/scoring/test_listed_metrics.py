"""The manual and the help list the registry's metrics."""

import re
from pathlib import Path

import pytest

from hparam.cli.main import main
from hparam.schema.kinds import KINDS
from hparam.schema.schema import Head
from hparam.scoring.metrics import METRICS, metrics_of

REFERENCE = Path(__file__).parents[2] / "docs/reference"
MANIFESTS = (REFERENCE / "manifests.md").read_text()


def test_the_table_of_metrics_is_the_registry():
    rows = [
        (re.sub(r"\[\d+\]", "[i]", x.name), "Higher" if x.maximize else "Lower")
        for x in METRICS.values()
    ]
    listed = re.findall(r"^\| `(.+?)` \| (Higher|Lower) \| .+ \|$", MANIFESTS, re.MULTILINE)
    assert listed == list(dict.fromkeys(rows))


def test_the_table_of_heads_gives_each_kind_its_metrics():
    for kind in KINDS.keys() - {"classes"}:  # Its row refers to that of `binary`.
        classes = ["a", "b"] if KINDS[kind].has_classes else None
        head = Head(kind=kind, array="y", shape=(), classes=classes)
        row = re.search(rf"^\| `{kind}` \|(.*)", MANIFESTS, re.MULTILINE)[1]
        assert re.findall(r"`(\w+)`", row) == [metric.name for metric in metrics_of(head)]


def test_the_help_and_the_manual_say_which_metrics_choose_a_threshold(capsys):
    with pytest.raises(SystemExit):
        main(["search", "--help"])
    *others, last = (metric.name for metric in METRICS.values() if metric.chooses_threshold)
    pages = [(REFERENCE / name).read_text() for name in ("settings.md", "search.md")]
    for text in [capsys.readouterr().out, *pages]:
        assert f", {', '.join(others)} and {last} " in " ".join(text.replace("`", "").split())
