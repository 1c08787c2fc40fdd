"""`predict` and `evaluate`, on files of any kind."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from tests import builders, sessions


@pytest.fixture(scope="module")
def served(searched, tmp_path_factory):
    return hparam.export(searched.study, out=tmp_path_factory.mktemp("served")).parent


def test_predictions_go_to_any_file_with_their_ids_as_they_were_written(served, cli):
    rows = builders.houses(200_000)  # Several pieces, whose ids grow longer.
    rows.insert(0, "key", [f"0{i}" for i in range(len(rows))])
    rows.to_csv("rows.csv", index=False)
    for suffix in ("csv", "parquet", "npz"):
        assert (
            cli("predict", served, "rows.csv", "--id", "key", "--out", f"out.{suffix}").status == 0
        )

    text, typed, arrays = (
        pd.read_csv("out.csv", dtype={"key": str}),
        pd.read_parquet("out.parquet"),
        np.load("out.npz"),
    )
    assert list(text) == list(typed) == ["key", "price", "size", "size:large", "size:small"]
    assert list(text["key"]) == list(typed["key"]) == list(arrays["key"]) == list(rows["key"])
    np.testing.assert_allclose(text["price"], arrays["price"], rtol=1e-6)
    np.testing.assert_array_equal(typed["size:small"], arrays["size"])
    assert list(text["size"]) == list(typed["size"])


def test_several_ids_are_copied_in_the_order_given(served, cli):
    rows = builders.houses(3).assign(shop=["a", "b", "c"], day=[7, 8, 9])
    rows.to_csv("rows.csv", index=False)

    printed = cli("predict", served, "rows.csv", "--id", "day", "--id", "shop").out
    returned = hparam.predict(served, rows, id=["day", "shop"])

    for found in (pd.read_csv(io.StringIO(printed)), returned):
        assert found.iloc[:, :2].to_dict("list") == {"day": [7, 8, 9], "shop": ["a", "b", "c"]}
        assert list(found)[:3] == ["day", "shop", "price"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "out.npy"], "cannot hold price, size. End --out in .npz"),
        (["--out", "out.txt"], "must end in one of .csv, .parquet, .npy, .npz"),
        (["--id", "agee"], "has no column 'agee' (named by --id). Did you mean 'Age'?"),
        (["--id", "price"], "which is the name of a target"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused(searched, served, cli, arguments, message):
    refused = cli("predict", served, searched.root / "houses.csv", *arguments)
    assert (refused.status, message in refused.err, list(Path().iterdir())) == (2, True, [])


def test_arrays_predict_to_npy_and_are_scored_from_any_source(cli):
    data = builders.regression(Path("data.m"))
    session = sessions.Session(data, {"max_epochs": 2})
    progress, _ = session.train()
    publish(sessions.bundled(session, Path("trial")), FORMATS["savedmodel"], Path("out"))
    x, y = np.load("data.m/x.npy")[300:], np.load("data.m/y.npy")[300:]  # It has not learnt these.
    np.save("rows.npy", x)

    assert cli("predict", "out", "rows.npy", "--out", "y.npy").status == 0
    rmse = np.sqrt(np.mean((np.load("y.npy") - y) ** 2))
    assert hparam.evaluate("out", {"x": x, "y": y})["value"] == pytest.approx(rmse, rel=1e-6)
    assert hparam.evaluate("out", data)["value"] == pytest.approx(progress.best.value, rel=1e-6)
    assert list(hparam.predict("out", {"x": x, "n": np.arange(100)}, id="n")["n"]) == [*range(100)]

    y[7] = np.inf
    with pytest.raises(HparamError, match=r"row 7 .* has inf"):
        hparam.evaluate("out", {"x": x, "y": y})
    with pytest.raises(HparamError, match="does not suit the model: it has no head 'y'"):
        hparam.evaluate("out", builders.every_head(Path("other.m"))[0])


def test_evaluate_reproduces_a_trials_value_and_the_test_score(searched, served, cli):
    study = hparam.load_study(searched.study)
    for trial in study.trials[:2]:
        found = hparam.evaluate(trial.model.parent, split="validation")
        assert found["value"] == pytest.approx(trial.value, abs=1e-5)

    printed = cli("evaluate", served, "--data", searched.study / "data.m", "--json").out
    found = builders.strict_json(printed)
    tested = study.summary()["ensemble"]["test"]
    own = {"model", "n_trials", "split", "is_out_of_fold", "objective", "errors_by_series"}
    assert {*found} == {*own, *tested}
    n_rows = tested["n_rows"]
    assert (found["split"], found["n_rows"]) == ("test", n_rows)
    assert found["value"] == pytest.approx(tested["value"], abs=1e-5)
    assert f"on {n_rows} test rows" in " ".join(cli("evaluate", searched.study).out.split())
    assert "Give --data" in cli("evaluate", served).err
    assert (
        "Did you mean 'validation'?" in cli("evaluate", searched.study, "--split", "validate").err
    )


def test_a_table_prepared_with_other_codes_scores_as_its_raw_rows_do(served):
    rows = builders.houses(700).replace({"Bern": "Aarau"})
    rows = rows[rows.columns[::-1]]
    options = {"target": ["size", "price"], "settings": {"prepare.positive.size": "large"}}
    other = hparam.prepare(rows[200:], validation=rows[:200], out="other.m", **options)

    from_set, from_rows = (
        hparam.evaluate(served, other, split="validation"),
        hparam.evaluate(served, rows[:200]),
    )
    predicted = hparam.predict(served, rows[:200])

    assert from_set["metrics"] == from_rows["metrics"]
    assert from_set["metrics"]["size"]["accuracy"] == np.mean(
        predicted["size"] == rows["size"][:200]
    )
    assert from_set["metrics"]["price"]["mae"] == pytest.approx(
        np.mean(np.abs(predicted["price"] - rows["price"][:200])), rel=1e-5
    )
    with pytest.raises(HparamError, match="it has no column 'Age'"):
        hparam.evaluate(served, hparam.prepare(rows, out="less.m", drop="Age", **options))


def test_rows_without_a_target_are_pointed_out_and_a_total_row_is_refused(served, capsys):
    rows = builders.houses(50)
    gapped = hparam.evaluate(served, rows.assign(price=rows["price"].where(rows.index < 40)))
    assert "10 rows of the input lack a value of 'price'" in capsys.readouterr().err
    assert gapped["metrics"]["price"] == hparam.evaluate(served, rows[:40])["metrics"]["price"]

    with pytest.raises(HparamError, match="has no values of 'price'"):
        hparam.evaluate(served, rows.assign(price=np.nan))
    with pytest.raises(HparamError, match="the last row is a total"):
        hparam.evaluate(served, pd.concat([rows, rows.sum(numeric_only=True).to_frame().T]))
