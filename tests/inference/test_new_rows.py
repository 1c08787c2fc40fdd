"""`predict` reads new rows as training read its own, and gives labels back as they came."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting import served as serving
from hparam.exporting.publishing import publish
from tests import builders, sessions

N = 200
STEPS = np.arange(N)
LABELS = ["=HYPERLINK(1)", "\x1b[2Jred", "-1", "+", "@a"]
ROWS = pd.DataFrame(
    {
        0: STEPS / 2,
        "wait": pd.to_timedelta(STEPS % 23, unit="h").as_unit("us"),
        "when": pd.date_range("2024-01-01", periods=N).strftime("%d/%m/%Y"),
        "label": LABELS * 40,
        "code": ["1", "2"] * 100,
        3: 2**62 + STEPS % 3,
    }
)
TARGETS = ["label", "code", 3]


def model_of(source, folder, **options):
    data = hparam.prepare(source, out=folder / "d.m", **options)
    session = sessions.Session(data, {"max_epochs": 1})
    session.train()
    publish(sessions.bundled(session, folder / "trial"), FORMATS["savedmodel"], folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_of(
        ROWS, tmp_path_factory.mktemp("model"), target=TARGETS, settings={"prepare.split": "random"}
    )


def test_one_row_in_any_form_is_read_as_training_read_it(model, capsys):
    row = ROWS.iloc[[100]].drop(columns=TARGETS)  # 10 April.
    row.to_csv("row.csv", index=False)
    row.assign(wait=row.wait.dt.as_unit("s")).rename(columns=str).to_parquet("row.parquet")

    expected = hparam.predict(model, ROWS)["code:2"][100]
    found = hparam.predict(model, ["row.csv", Path("row.parquet"), row])["code:2"]
    np.testing.assert_allclose(found, [expected] * 3, rtol=1e-5)
    assert capsys.readouterr().err == ""


def test_labels_come_back_exact_but_run_nothing_in_csv(model, cli):
    ROWS.assign(key=LABELS * 40).to_csv("rows.csv", index=False)
    found = hparam.predict(model, "rows.csv")
    assert {*found["label"]} <= {*LABELS}
    assert {*found["code"]} <= {"1", "2"}
    assert {*found["3"]} <= {*ROWS[3]}

    printed = cli("predict", model, "rows.csv", "--id", "key").out
    cells = pd.read_csv(io.StringIO(printed), dtype=str)
    assert "\x1b" not in printed
    assert cells["key"][:5].tolist() == ["'=HYPERLINK(1)", "\\x1b[2Jred", "-1", "+", "'@a"]
    assert {*cells["label"]} <= {*cells["key"]}

    cli("predict", model, "rows.csv", "--id", "key", "--out", "out.parquet")
    assert pd.read_parquet("out.parquet")["key"][:5].tolist() == LABELS


def test_rows_far_outside_the_training_range_are_counted_by_column(model, capsys):
    rows = ROWS[:4].drop(columns=TARGETS).assign(when=["15/01/2024"] * 3 + ["15/01/2031"])
    rows[0] = [105, 200, np.nan, -80]
    assert len(hparam.predict(model, rows)) == 4
    assert "range of training: 2, in '0' (2), 'when' (1)." in capsys.readouterr().err


def test_rows_are_predicted_and_scored_in_blocks_sized_by_the_outputs(model, monkeypatch):
    rows = ROWS.copy()
    rows[0] += 0.25  # The model has not learnt these.
    whole, scores = hparam.predict(model, rows, id="when"), hparam.evaluate(model, rows)
    sizes, call = [], serving.ServedModel.__call__
    monkeypatch.setattr(serving, "_BLOCK_OUTPUTS", 9 * 64)
    monkeypatch.setattr(
        serving.ServedModel,
        "__call__",
        lambda self, x: sizes.append(len(x["when"])) or call(self, x),
    )

    pd.testing.assert_frame_equal(hparam.predict(model, rows, id="when"), whole, atol=1e-6)
    assert hparam.evaluate(model, rows)["value"] == pytest.approx(scores["value"], abs=1e-6)
    assert sizes == [64, 64, 64, 8] * 2


def test_numbered_columns_are_a_header_and_a_headerless_file_may_lack_its_target(tmp_path):
    rows = pd.DataFrame({"y": STEPS / 3, 10: STEPS % 7, 20: STEPS % 5})
    rows.to_csv("rows.csv", index=False, header=False)
    Path("bare.csv").write_text("3,4\n")
    Path("named.csv").write_text("20,10\n4,3\n")
    model = model_of("rows.csv", tmp_path, target="y", settings={"read.names": ["y", 10, 20]})

    expected = hparam.predict(model, pd.DataFrame({10: [3], 20: [4]}))
    for name in ("bare.csv", "named.csv"):
        pd.testing.assert_frame_equal(hparam.predict(model, name), expected)


def test_an_arrays_own_labels_are_predicted_and_scored(tmp_path, capsys):
    x, y = np.stack([STEPS % 3, STEPS], axis=1), np.array([40, -5, 9])[STEPS % 3]
    model = model_of({"x": x, "y": y}, tmp_path, target="y")
    x = np.add(x, [0, 1])  # The model has not learnt these.
    np.save("a.npy", x[:150])
    np.save("b.npy", x[150:])
    predicted = hparam.predict(model, ["a.npy", "b.npy"])

    assert list(predicted) == ["y", "y:-5", "y:9", "y:40"]
    accuracy = hparam.evaluate(model, {"x": x, "y": y})["metrics"]["y"]["accuracy"]
    assert accuracy == np.mean(predicted["y"] == y)
    hparam.predict(model, [[1, 900]])
    assert "in x[:, 1] (1)" in capsys.readouterr().err
    with pytest.raises(HparamError, match="has the label 0, but the classes are -5, 9, 40"):
        hparam.evaluate(model, {"x": x, "y": y * 0})


def test_a_model_of_format_1_reads_a_duration_as_it_did_and_says_so(capsys):
    stored = builders.ROOT / "tests/formats/1"
    rows = pd.read_csv(stored / "rows.csv")
    name = rows.select_dtypes("number").columns[0]
    ticks = rows.assign(**{name: rows[name].fillna(0).astype(int)})

    found = hparam.predict(stored / "export", ticks.astype({name: "timedelta64[ms]"}))
    pd.testing.assert_frame_equal(found, hparam.predict(stored / "export", ticks))
    assert "reads as a count of ms" in capsys.readouterr().err
