import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.records import FORMAT
from hparam.exporting import savedmodel
from hparam.exporting.served import ServedModel
from tests import builders, sessions

WITHOUT_HPARAM = """
import json, sys
sys.modules["hparam"] = None
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
serve = model.signatures["serving_default"]
outputs = serve(
    Area_m2=tf.constant([40.0, 180.0, 100.0]),
    Age=tf.constant([10.0, 50.0, float("nan")]),
    class_=tf.constant(["Århus", "Bern", "never seen"]),
)
described = lambda specs: {n: [s.dtype.name, s.shape.as_list()] for n, s in specs.items()}
print(json.dumps({
    "inputs": described(serve.structured_input_signature[1]),
    "outputs": described(serve.structured_outputs),
    "values": {name: values.numpy().tolist() for name, values in outputs.items()},
}))
"""


def test_serving_default_takes_raw_columns_by_name_without_hparam(searched):
    version = hparam.export(searched.study, out="served")
    printed = subprocess.run(
        [sys.executable, "-c", WITHOUT_HPARAM, version], capture_output=True, check=True
    )
    found = json.loads(printed.stdout)

    number, text = ["float32", [None]], ["string", [None]]
    assert found["inputs"] == {"Area_m2": number, "Age": number, "class_": text}
    assert found["outputs"] == {"price": number, "size": number}
    assert found["values"]["price"][:2] == pytest.approx([120, 900], abs=90)
    assert np.isfinite(found["values"]["price"][2])
    assert found["values"]["size"][0] > 0.9 > 0.1 > found["values"]["size"][1]

    documented = json.loads((version / "signature.json").read_text())
    assert documented["format"] == FORMAT
    for side in ("inputs", "outputs"):
        assert {t["name"]: [t["dtype"], t["shape"]] for t in documented[side]} == found[side]
    assert [tensor["column"] for tensor in documented["inputs"]] == ["Area (m2)", "Age", "class"]
    assert documented["outputs"][1]["classes"] == ["large", "small"]


def test_any_column_names_can_be_served(tmp_path):
    names = ["a", "A", "self", "1st", "é", "価格", "重さ", "_x", "a b", "a_b", "name", "inputs"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, len(names))), columns=names)
    data = hparam.prepare(frame.assign(**{"y/z": frame["A"]}), out="data.m", target="y/z")
    session = sessions.Session(data, {"max_epochs": 3})
    session.train()
    savedmodel.ModelWriter(session.learner.averaged).save(tmp_path / "model")

    expected = session.learner.averaged.predict({"numbers": frame.to_numpy()})["y/z"]
    predicted = hparam.predict("model", frame[names[::-1]])["y/z"]
    np.testing.assert_allclose(predicted, expected, atol=1e-6)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, arrays = builders.every_head(tmp_path_factory.mktemp("every_head"))
    # With embeddings it grows so sure that a legal class's probability can round to 0.
    session = sessions.Session(folder, {"max_epochs": 3}, embedding="none")
    progress, _ = session.train()
    savedmodel.ModelWriter(session.learner.averaged).save(folder / "model")
    return folder, arrays, session, progress.best


def test_illegal_and_masked_entries_are_exactly_zero(exported):
    folder, arrays, *_ = exported
    outputs = ServedModel(folder / "model")(arrays)

    for head in ("move", "policy"):
        assert ((outputs[head] != 0) == arrays["legal"]).all()
        np.testing.assert_allclose(
            outputs[head].sum(axis=1), arrays["legal"].any(axis=1), rtol=1e-5
        )
    assert ((outputs["amount"] != 0) == arrays["x"][:, :, 0]).all()


def test_the_export_reproduces_every_heads_scores(exported):
    folder, _, session, best = exported
    scores = ServedModel(folder / "model").score(
        session.validation, session.schema, session.statistics
    )
    for name, score in scores.items():
        assert score.metrics == pytest.approx(best.scores[name].metrics, rel=1e-5)


def test_arrays_predict_the_same_from_a_folder_an_archive_and_memory(exported):
    folder, arrays, *_ = exported
    np.savez("rows.npz", **arrays)
    predicted = hparam.predict(folder / "model", arrays)

    assert predicted.equals(hparam.predict(folder / "model", folder))
    assert predicted.equals(hparam.predict(folder / "model", "rows.npz"))
    assert list(predicted)[3:10] == [
        *["amount[3]", "price", "chance[0]", "chance[1]"],
        *["flag", "flag:no", "flag:yes"],
    ]
    assert pd.isna(predicted["move"][0])
    assert (predicted["move"] == arrays["move"]).mean() > 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.zeros((600, 3, 4))}, r"'x' has rows of shape \[3, 4\], but \[4, 3\] is"),
        ({"x": np.zeros((5, 4, 3))}, "must match row for row"),
        ({"x": np.full((600, 4, 3), 1e300)}, "row 0 .* infinite"),
        ({"legal": None}, "has no array 'legal'"),
    ],
)
def test_wrong_arrays_are_refused(exported, changes, message):
    folder, arrays, *_ = exported
    given = {name: values for name, values in (arrays | changes).items() if values is not None}
    with pytest.raises(HparamError, match=message):
        hparam.predict(folder / "model", given)


def test_an_empty_line_of_a_single_column_keeps_its_row(tmp_path, capsys):
    data = hparam.prepare(builders.houses()[["Age", "price"]], out="data.m", target="price")
    savedmodel.ModelWriter(sessions.Session(data).learner.averaged).save(tmp_path / "model")
    (tmp_path / "rows.csv").write_text("Age\n1\n\n3\n")

    assert len(hparam.predict("model", "rows.csv")) == 3
    assert "in data row 2, where every input is empty" in capsys.readouterr().err


def test_dates_and_booleans_go_in_raw_and_any_format_predicts_the_same(tmp_path):
    when = pd.Series(pd.date_range("2024-01-01", periods=600, freq="7h"))
    frame = pd.DataFrame({"when": when, "open": np.arange(600) % 3 == 0})
    frame = frame.assign(gauge=-999 * (np.arange(600) % 5 == 0) + np.arange(600) % 5)
    y = 10 * (when.dt.day_of_week > 4) + 5 * frame["open"] + np.arange(600) % 2 / 10
    data = hparam.prepare(
        frame.assign(y=y), out="d.m", target="y", settings={"read.missing": [-999]}
    )
    session = sessions.Session(data, {"max_epochs": 30}, learning_rate=0.01)
    progress, _ = session.train()
    served = sessions.exported(session, tmp_path / "model")

    frame.to_csv("new.csv", sep=";", date_format="%d.%m.%Y %H:%M", index=False, encoding="utf-16")
    raw = frame.assign(
        when=when.map(pd.Timestamp.timestamp), gauge=frame["gauge"].replace(-999, np.nan)
    )
    direct = served({name: raw[name].to_numpy(float) for name in raw})["y"]
    scores = served.score(session.validation, session.schema, session.statistics)

    assert progress.best.scores["y"].metrics["r2"] > 0.95
    assert scores["y"].loss == pytest.approx(progress.best.scores["y"].loss, rel=1e-4)
    np.testing.assert_allclose(hparam.predict("model", "new.csv")["y"], direct, atol=1e-5)
