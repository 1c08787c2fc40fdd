from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from tests import builders

ROWS = "".join(f"{i},{'ab'[i % 2]},{i * 1.5}\n" for i in range(40))
CLEAN = "x,kind,y\n" + ROWS


def prepare(text, name="rows", **options):
    path = Path(f"{name}.csv")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(hparam.prepare(path, **{"out": f"{name}.m", "target": "y", **options}))


def test_every_row_lands_in_one_split_with_its_cells_together():
    dataset = prepare(CLEAN)
    (categories,) = dataset.schema.arrays["categories"].categories

    rows = [
        (x, categories[code - 1], y)
        for split in dataset.splits.values()
        for (x,), (code,), y in zip(*split.arrays.values(), strict=True)
    ]
    assert sorted(rows) == [(i, "ab"[i % 2], i * 1.5) for i in range(40)]
    assert [split.n_rows for split in dataset.splits.values()] == [28, 6, 6]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + CLEAN, id="bom"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace(",", " , "), id="padding"),
        pytest.param(CLEAN + "\n,,\n  \n", id="blank-rows"),
        pytest.param("".join(f",{line}\n" for line in CLEAN.splitlines()), id="unnamed-column"),
    ],
)
def test_harmless_differences_give_the_same_data_set(text):
    assert prepare(text).fingerprint() == prepare(CLEAN, "clean").fingerprint()


def test_a_data_frame_gives_the_same_data_set_as_its_csv():
    frame = builders.houses()
    from_frame = open_dataset(hparam.prepare(frame, out="frame.m", target="price"))
    from_csv = prepare(frame.to_csv(index=False), target="price")
    assert (from_frame.schema, from_frame.fingerprint()) == (
        from_csv.schema,
        from_csv.fingerprint(),
    )


@pytest.mark.parametrize(
    ("values", "kind", "classes"),
    [
        (["no", "yes"], "binary", ["no", "yes"]),
        (["0", "1", "1.0", "NA"], "binary", ["0", "1"]),
        (["10", "2", "-1"], "classes", ["-1", "2", "10"]),
        (["0.5", "1", "2"], "regression", None),
        ([str(i) for i in range(11)], "regression", None),
    ],
)
def test_the_target_decides_the_head(values, kind, classes):
    text = "x,y\n" + "".join(f"{i},{values[i % len(values)]}\n" for i in range(40))
    head = prepare(text).schema.heads["y"]
    assert (head.kind, head.classes) == (kind, classes)


def test_kinds_can_be_overridden():
    kinds = {"prepare.kinds.x": "category", "prepare.kinds.y": "regression"}
    schema = prepare("x,y\n" + "1,0\n2,1\n" * 10, settings=kinds).schema
    assert (schema.inputs, schema.heads["y"].kind) == (["categories"], "regression")


def test_columns_are_dropped_by_argument_and_by_setting():
    text = "a,b,c,y\n" + "1,2,3,0.5\n" * 20
    schema = prepare(text, drop="a", settings={"prepare.drop": ["c"]}).schema
    assert schema.arrays["numbers"].columns == ["b"]


def test_a_validation_file_is_read_by_name_with_the_training_codes():
    validation = pd.DataFrame({"y": [1, 2], "kind": ["b", "new"], "x": [5, None]})
    dataset = prepare(CLEAN, validation=validation)
    arrays = dataset.splits["validation"].arrays

    assert {name: s.n_rows for name, s in dataset.splits.items()} == {
        "training": 40,
        "validation": 2,
    }
    assert arrays["categories"].tolist() == [[2], [0]]
    np.testing.assert_array_equal(arrays["numbers"], [[5], [np.nan]])
    assert dataset.schema.arrays["numbers"].missing


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "oops,a,1\n", "rows.csv: column 'x' has 'oops' in data row 41"),
        (CLEAN + "1,a,oops\n", "column 'y' has 'oops' in data row 41"),
        (CLEAN + "inf,a,1\n", "column 'x' has 'inf' in data row 41.*finite"),
        (CLEAN + "780,Total,1170\n", "the last row is a total"),
        ("x,y\n" + "".join(f"{i % 9 if i < 12 else '-'},{i}\n" for i in range(40)), "has '-'"),
        ("Report,,\n" + CLEAN, "its first line is 'Report,,'"),
        (CLEAN + "1,a\n", "rows.csv cannot be read: Row #42: Expected 3 columns, got 2"),
        ("x,y\n" + '"1,5",2\n' * 20, "has '1,5' in data row 1, which is not a plain number"),
        ("x,y\n" + "2024-01-31,2\n" * 20, "has '2024-01-31' in data row 1"),
        ("x,y\n" + "".join(f"id{i},{i}\n" for i in range(30)), "like an identifier"),
        ("x,y\n" + "1,a\n" * 20, "a target needs at least two"),
        (CLEAN.replace(",", ";"), "no column 'y'.*commas between the cells"),
        (CLEAN.replace("y", "Y"), "Did you mean 'Y'"),
        (CLEAN.replace("kind", "x"), "two columns named 'x'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((CLEAN + "1,é,1\n").encode("cp1252"), "not UTF-8"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2.5\n", "too few to split"),
        ("", "Empty CSV"),
    ],
    ids=lambda value: "" if len(value) > 70 else None,
)
def test_a_doubtful_table_is_refused_and_leaves_nothing(tmp_path, text, message):
    with pytest.raises(HparamError, match=message):
        prepare(text)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_a_label_that_only_the_test_file_has_is_named():
    test = pd.DataFrame({"x": [1], "y": [1], "kind": ["a."]})
    with pytest.raises(HparamError, match=r"has 'a\.' in data row 1.*classes to train on are a, b"):
        prepare(CLEAN, target="kind", test=test)


def test_only_force_replaces_a_data_set_and_only_when_it_succeeds():
    original = prepare(CLEAN).fingerprint()
    with pytest.raises(HparamError, match="--force"):
        prepare(CLEAN + ROWS)
    with pytest.raises(HparamError, match="oops"):
        prepare(CLEAN + "oops,a,1\n", force=True)

    assert open_dataset(Path("rows.m")).fingerprint() == original
    assert prepare(CLEAN + ROWS, force=True).splits["training"].n_rows == 56


def test_force_never_replaces_the_users_own_arrays(tmp_path):
    builders.regression(tmp_path / "rows.m")
    with pytest.raises(HparamError, match="prepare did not write it"):
        prepare(CLEAN, force=True)
