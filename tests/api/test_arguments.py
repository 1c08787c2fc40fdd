"""The Python functions check their arguments, and name them in their messages."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.api.arguments import labelled, overrides
from hparam.data.dataset import open_dataset
from tests import builders

STORED = builders.ROOT / "tests/formats/1"
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)))
VALID = {
    hparam.prepare: {"source": ROWS, "out": "d.m", "target": 3},
    hparam.search: {"data": STORED / "data.m", "trials": 1},
    hparam.train: {"data": STORED / "data.m", "epochs": 1},
    hparam.overfit: {"data": STORED / "data.m"},
    hparam.load_study: {},
    hparam.report: {"study": STORED / "study"},
    hparam.export: {"study": STORED / "study"},
    hparam.predict: {"model": STORED / "export", "source": STORED / "rows.csv"},
    hparam.evaluate: {"model": STORED / "export", "data": STORED / "rows.csv"},
}
SWITCHES = ("force", "append", "quiet", "ensemble")


@pytest.mark.parametrize("function", VALID, ids=lambda function: function.__name__)
@pytest.mark.parametrize(
    "wrong", [object(), [object()], {object(): 1}], ids=["one", "list", "dict"]
)
def test_an_argument_of_a_wrong_type_raises_our_own_error(function, wrong):
    for name in inspect.signature(function).parameters.keys() - SWITCHES:
        with pytest.raises(HparamError):
            function(**VALID[function] | {name: wrong})
    assert list(Path().iterdir()) == []


def test_columns_that_pandas_numbered_are_named_by_their_numbers():
    settings = {"prepare.time": 1, "prepare.kinds": {2: "number"}}
    out = hparam.prepare(ROWS, out="d.m", target=np.int64(3), drop=[0], settings=settings)
    schema = open_dataset(out).schema
    assert (schema.arrays["numbers"].columns, [*schema.heads]) == (["1", "2"], ["3"])


def test_numpy_numbers_set_what_pythons_do():
    given = {"space": {"depth": np.arange(2, 4), "width": [np.int32(8)]}, "prune": np.False_}
    usual = {"space": {"depth": [2, 3], "width": [8]}, "prune": False}
    settings = overrides(None, given, {"trials": np.int64(3)}).applied()
    assert settings == overrides(None, usual, {"trials": 3}).applied()


def test_a_pair_is_matched_by_position_unless_its_indexes_say_otherwise():
    inputs, y = ROWS[[0, 1]].set_axis(range(100, 140)), ROWS[3].rename("y")
    assert labelled((inputs, y), [])[0]["y"].tolist() == y.tolist()
    with pytest.raises(HparamError, match=r"different orders. Give y.loc\[X.index\]"):
        hparam.search((ROWS[[0, 1]], y.sort_values()))


def test_a_pair_of_arrays_keeps_its_text_labels_and_its_mask():
    arrays, _ = labelled((np.ma.masked_equal([[1], [2]], 2), ["a", "b"]), [])
    assert (arrays["x"].tolist(), arrays["y"].tolist()) == ([[1], [None]], ["a", "b"])


def test_a_tables_rows_may_be_dicts():
    model = hparam.load_model(STORED / "export")
    rows = [
        {"Area (m2)": 44.6, "class": "Bern", "Age": None},
        {"Area (m2)": 70.3, "class": None, "Age": 70},
    ]
    frame = pd.DataFrame(rows)
    expected = model.predict(frame)

    pd.testing.assert_frame_equal(model.predict(rows), expected)
    pd.testing.assert_frame_equal(model.predict(frame.to_dict("list")), expected)
    for i, row in enumerate(rows):
        np.testing.assert_allclose(model.predict(row), expected[i : i + 1], rtol=1e-5)

    with pytest.raises(HparamError, match="only one of rows 0 and 1 has 'Age'"):
        model.predict([rows[0], {"Area (m2)": 70.3, "class": "Bern", "age": 70}])
    with pytest.raises(HparamError, match="one value for each row"):
        model.predict({"Area (m2)": [1, 2], "class": ["Bern"], "Age": [3]})
    with pytest.raises(HparamError, match="Give a file, or a DataFrame"):
        model.predict(frame.to_numpy())


def test_a_message_names_the_arguments_or_the_flags_that_were_given(cli):
    with pytest.raises(HparamError, match=r"^trial=0 and ensemble=True each choose"):
        hparam.export(trial=0, ensemble=True)
    assert "--trial 0 and --ensemble each choose" in cli("export", "--trial", 0, "--ensemble").err


def test_the_users_own_text_is_never_taken_for_a_flag():
    with pytest.raises(HparamError, match="no study at a --out b:"):
        hparam.export("a --out b")


def test_a_log_line_names_arguments(capsys):
    rows = builders.houses(400)
    rows.loc[7, "price"] = 1e9
    hparam.prepare(rows, out="d.m", target="price")
    assert "add settings={'prepare.transforms.price': 'asinh'}" in capsys.readouterr().err


def test_a_workers_message_names_arguments():
    with pytest.raises(HparamError, match=r"time was too short.* Raise time=,"):
        hparam.train(data=STORED / "data.m", time=0.001, quiet=True)


def test_the_cure_for_a_column_works_in_python_and_in_each_command(cli):
    rows = builders.houses(60).assign(**{"it's odd": [*range(59), "x"]})
    rows.to_csv("rows.csv", index=False)

    with pytest.raises(HparamError, match=re.escape("""settings={'prepare.drop': ["it's odd"]}""")):
        hparam.prepare(rows, out="d.m", target="price")
    for command in ("search --data", "train --data", "inspect --data", "prepare"):
        arguments = [*command.split(), "rows.csv", "--target", "price"]
        cure = shlex.split(cli(*arguments).err.rpartition("or add ")[2].removesuffix(".\n"))
        assert cure == ["--set", """prepare.drop=["it's odd"]"""]
        if command.startswith(("inspect", "prepare")):
            assert "Area (m2)" in cli(*arguments, *cure).out
