"""A model in C is clean for both compilers and both languages, and users' text stays text in it."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.c.literals import field_names, literals
from hparam.exporting.card import Card, synthetic_request
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from tests import builders
from tests.exporting import test_formats
from tests.exporting.test_formats import trained

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
BUILDS = [
    ["gcc", "-std=c99", "-O2"],
    ["g++", "-x", "c++", "-O1", *SANITIZERS],
    ["clang", "-std=c99", "-O1", *SANITIZERS],
    ["clang++", "-x", "c++", "-O2"],
]
LABELS = ['a "b" \\', "*/ x; /*", "??/", "%n%s", "Århus価", "line\nbreak", "\x011", "zebra"]


def run_example(version, build):
    sources = sorted(version.glob("*.c"))
    command = [*build, *STRICT, *sources, "-lm", "-o", "example"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:2000]
    finished = subprocess.run(["./example"], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return [np.array(line.split()[1:], float) for line in finished.stdout.splitlines()]


def assert_clean(version, builds):
    expected = ServedModel(version)(synthetic_request(Card.load(version / "card.json")))
    for build in builds:
        for found, wanted in zip(run_example(version, build), expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted.ravel(), 1e-4, 1e-5)


def awkward_table():
    random = np.random.default_rng(0)
    codes = random.integers(0, len(LABELS), 400)
    rows = {name: random.normal(size=400) for name in ("int", "int_", "NAN", "*/ x")}
    rows |= {"new": np.array(LABELS)[codes], "double": codes + rows["int"]}
    rows["when"] = pd.Timestamp("2024") + pd.to_timedelta(random.integers(0, 9999, 400), "h")
    settings = {"prepare.split": "random"}
    data = hparam.prepare(pd.DataFrame(rows), out="data.m", target="double", settings=settings)
    return trained(data, "trial")


def plain_layers():
    return trained(builders.regression(Path("data.m")), "trial", "plain")


def folds_with_ids_and_large_offsets():
    random = np.random.default_rng(0)
    shop, noise = random.integers(0, 120, 2400), random.normal(size=2400)
    rows = {"shop": [f"s{i}" for i in shop], "hertz": 9_192_631_770 + 50 * noise}
    rows["y"] = 1e9 + shop % 7 + noise
    settings = {"prepare.split": "random"}
    data = hparam.prepare(pd.DataFrame(rows), out="data.m", target="y", settings=settings)
    return trained(data, "trial", n_folds=3, members=2, category_encoding="target")


def forecast(body):
    steps = np.arange(600)
    rows = pd.DataFrame({"y": np.sin(steps / 5), "x": np.cos(steps / 7)})
    rows["shift"] = np.array(["day", "night"])[steps // 8 % 2]
    settings = {"prepare.window": 16, "prepare.horizon": 4}
    if body == "mixer":
        rows["day"] = pd.date_range("2024", periods=len(rows))
        settings["prepare.known"] = ["shift"]
    return trained(hparam.prepare(rows, out="data.m", target="y", settings=settings), "trial", body)


def test_awkward_names_and_categories_stay_data():
    bundle = awkward_table()
    version = publish(bundle, FORMATS["c"], Path("out"))
    row = synthetic_request(bundle.card)
    rows = {name: np.repeat(values, len(LABELS) + 1) for name, values in row.items()}
    rows["new"] = np.array([*LABELS, "never seen"], object)

    in_c, saved = (ServedModel(x)(rows)["double"] for x in (version, bundle.folders[0].model))
    assert len(set(in_c)) == len(LABELS) + 1
    np.testing.assert_allclose(in_c, saved, 1e-5)
    assert "float int__;" in (version / "model.h").read_text()
    assert_clean(version, BUILDS[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        awkward_table,
        plain_layers,
        folds_with_ids_and_large_offsets,
        *(partial(forecast, body) for body in ("linear", "mlp", "mixer", "conv1d")),
        test_formats.every_head,
        test_formats.an_ensemble,
        test_formats.four_bodies,
        test_formats.kernels_a_board_and_a_field,
    ],
)
def test_the_example_builds_without_a_warning_and_runs_under_the_sanitizers(make):
    assert_clean(publish(make(), FORMATS["c"], Path("out")), BUILDS)


def test_a_prefix_names_the_files_and_an_export_is_converted(searched, cli):
    saved = hparam.export(searched.study, out="saved", trial="best")
    done = cli("export", "saved", "--format", "c", "--set", "export.prefix=houses")

    version = Path(done.out.strip())
    assert version == Path("exports/saved-c/1")
    assert "bytes of files, and one row takes" in done.err
    assert "void houses_predict(const houses_inputs *in" in (version / "houses.h").read_text()
    rows = builders.houses(20)
    in_c, original = (hparam.predict(model, rows) for model in (version, saved))
    pd.testing.assert_frame_equal(in_c, original, rtol=1e-4, atol=1e-4)
    assert (version / "card.json").stat().st_size < 20_000
    with pytest.raises(HparamError, match="is not a SavedModel"):
        hparam.export(version, format="onnx")


@pytest.mark.parametrize("prefix", ["a b", "1st", "../x", "Example", "é"])
def test_a_prefix_must_be_an_identifier(searched, prefix):
    with pytest.raises(HparamError, match="cannot name the C files"):
        hparam.export(searched.study, format="c", settings={"export.prefix": prefix})


def test_without_a_compiler_the_error_says_so(searched, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(HparamError, match="C needs a compiler"):
        hparam.export(searched.study, format="c")
    assert not Path("exports").exists()


def test_sparse_rows_are_refused_with_the_reason():
    with pytest.raises(HparamError, match=r"have no fixed length.*Nothing was published"):
        publish(test_formats.sparse_rows(), FORMATS["c"], Path("out"))


def test_numbers_are_written_exactly():
    values = np.float32([0.1, -1e-45, 3e38, 1e6, np.inf, np.nan])
    assert literals(values) == ["0.1f", "-1e-45f", "3e+38f", "1e+06f", "INFINITY", "NAN"]
    assert literals(np.array([9192631770.25])) == ["9192631770.25"]


def test_only_reserved_names_are_changed():
    names = field_names(["long", "long_", "EDUCATION", "EOF", "integer"])
    assert list(names.values()) == ["long__", "long_", "EDUCATION", "EOF_", "integer"]


@pytest.mark.slow
def test_a_search_limits_the_latency_in_c():
    settings = {"latency_format": "c", "max_latency_ms": 0.002, "schedule.max_epochs": 2}
    study = hparam.search(builders.regression(Path("data.m")), trials=4, settings=settings)

    assert 0 < study.best.latency_ms <= 0.002  # No SavedModel answers in 2 µs.
    assert "max_latency_ms" in [trial.reason for trial in study.trials]
