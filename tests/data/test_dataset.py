import re
import shutil

import numpy as np
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from tests import builders, sessions

X, Y = np.arange(120).reshape(20, 2, 3), np.arange(20.0)
REGRESSION = {"y": {"kind": "regression"}}


def dataset(tmp_path, x=X, y=Y, heads=REGRESSION, **manifest):
    return open_dataset(builders.write_dataset(tmp_path, {"x": x, "y": y}, heads, **manifest))


@pytest.mark.parametrize("dtype", ["bool", "u1", ">i2", "<u4", "i8", "f2", ">f4", "f8"])
def test_raw_files_of_any_dtype_are_read_and_trained_on_in_place(tmp_path, dtype):
    X.astype(dtype).tofile(tmp_path / "x.raw")
    arrays = {"x": {"file": "x.raw", "dtype": dtype, "shape": [2, 3]}, "y": {"file": "y.npy"}}
    builders.write_dataset(tmp_path, {"x": X, "y": Y}, REGRESSION)
    builders.write_manifest(
        tmp_path,
        inputs=["x"],
        arrays=arrays,
        heads=REGRESSION,
        splits={"training": {"range": [0, 15]}, "validation": {"range": [15, 20]}},
    )
    session = sessions.Session(tmp_path)

    rows = session.validation.take(np.array([4, 0]))
    np.testing.assert_array_equal(rows["x"], X.astype(dtype)[[19, 15]])
    assert np.isfinite(session.learner.step()(next(session.blocks), 8, 0.01, [1]).row_losses).all()


def test_fortran_order_gives_the_same_rows(tmp_path):
    split = dataset(tmp_path, x=np.asfortranarray(X)).splits["training"]
    np.testing.assert_array_equal(split.take(np.array([3, 1]))["x"], X[[3, 1]])


def test_an_index_file_picks_rows_in_its_own_order(tmp_path):
    np.save(tmp_path / "rows.npy", [17, 12, 19])
    splits = {"training": {"range": [0, 10]}, "validation": {"index": "rows.npy"}}
    (block,) = dataset(tmp_path, splits=splits).splits["validation"].blocks()
    assert block["y"].tolist() == [17, 12, 19]


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ({"range": [15, 15]}, "splits.validation is empty"),
        ({"range": [15, 21]}, r"range is \[15, 21\], but the files have 20 rows"),
        ({"range": [9, 20]}, "training and validation splits both use row 9"),
        ({}, "both use row 0"),
        ({"index": "overlap.npy"}, "both use row 3"),
        ({"index": "outside.npy"}, "outside.npy lists rows from -1 to 12"),
        ({"index": "y.npy"}, "an index is a flat list of row numbers"),
        ({"rows": 10}, "splits.validation.rows is 10, but .*x.npy has 20 rows"),
        ({"files": {"x": "flat.npy"}}, r"flat.npy has rows of shape \[6\], but \[2, 3\]"),
        ({"files": {"y": "gone.npy"}}, "Cannot read .*gone.npy"),
        ({"files": {"y": "outside.npy"}}, "outside.npy holds int64 values, but float64"),
        ({"range": [15, 20], "index": "overlap.npy"}, "only one of range, index and runs"),
        ({"rnage": [1, 2]}, "Did you mean 'splits.validation.range'"),
    ],
)
def test_a_bad_split_is_named(tmp_path, validation, message):
    np.save(tmp_path / "overlap.npy", [12, 3])
    np.save(tmp_path / "outside.npy", [12, -1])
    np.save(tmp_path / "flat.npy", X.reshape(20, 6))
    with pytest.raises(HparamError, match=message):
        dataset(tmp_path, splits={"training": {"range": [0, 10]}, "validation": validation})


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"kind": "regresion"}, "heads.y.kind is 'regresion'"),
        ({"kind": "regression", "array": "yy"}, "refers to 'yy'.*Did you mean 'y'"),
        ({"kind": "classes"}, "say what the classes are"),
        ({"kind": "binary", "classes": 3}, "lists 3 classes, but this binary head has 2"),
        ({"kind": "binary", "transform": "log"}, "only a regression head takes a transform"),
        ({"kind": "distribution"}, "needs a last axis of two or more classes"),
        ({"kind": "regression", "mask": "x[:, 0]"}, r"mask has rows of shape \[3\]"),
        ({"kind": "regression", "mask": "x[0]"}, "keeping every row"),
        ({"kind": "regression", "mask": "x[..., 0, 0, 0]"}, "leaves rows out"),
        ({"kind": "regression", "mask": "x[:, 5, 0]"}, "out of bounds"),
        ({"kind": "regression", "weight": 0}, "Every head has weight 0"),
    ],
)
def test_a_bad_head_is_named(tmp_path, head, message):
    with pytest.raises(HparamError, match=message):
        dataset(tmp_path, heads={"y": head})


@pytest.mark.parametrize("key", ["row_weights", "units"])
def test_weights_and_units_need_one_number_a_row(tmp_path, key):
    with pytest.raises(HparamError, match=rf"{key} needs one number per row.*shape \[2, 3\]"):
        dataset(tmp_path, **{key: "x"})


def test_a_newer_format_is_refused_before_its_keys_are(tmp_path):
    with pytest.raises(HparamError, match=r"is in format 99.*Upgrade hparam"):
        dataset(tmp_path, format=99, novelty=True)


def test_a_head_of_weight_zero_is_switched_off(tmp_path):
    opened = open_dataset(builders.hearts(tmp_path), {"moon_prob": 0})
    assert list(opened.schema.heads) == ["expected_score", "win_trick_prob"]
    assert "moon_data" not in opened.splits["training"].arrays


@pytest.mark.parametrize("name", ["xx.m", "training/xx.m"])
def test_the_paired_layout_finds_the_hearts_preset(tmp_path, name):
    builders.hearts(tmp_path)
    opened = open_dataset(tmp_path / name)

    assert opened.splits["validation"].arrays["moon_data"].shape == (60, 52, 3)
    assert opened.schema.heads["expected_score"].scale == 13
    assert {str(head.mask) for head in opened.schema.heads.values()} == {"main_data[:, :, 0]"}


def test_unknown_raw_files_get_a_manifest_that_works_once_filled_in(tmp_path):
    for split in ("training", "validation"):
        (tmp_path / split / "sim.m").mkdir(parents=True)
        for name in ("a", "b"):
            Y.tofile(tmp_path / split / "sim.m" / f"{name}.np.mmap")

    with pytest.raises(HparamError, match="does not guess their shapes") as refusal:
        open_dataset(tmp_path / "sim.m")

    path, text = re.search(r"save this as (.*?):\n\n(.*)", str(refusal.value), re.DOTALL).groups()
    answers = {'inputs = ["?"]': 'inputs = ["a"]', 'array = "?"': 'array = "b"', '["?"]': "[2]"}
    for blank, answer in (answers | {'"?"': '"float64"'}).items():
        text = text.replace(blank, answer)
    (tmp_path / path).write_text(text)
    assert open_dataset(tmp_path / "sim.m").splits["validation"].n_rows == 10


def test_the_fingerprint_follows_the_values_not_the_place(tmp_path):
    original = dataset(tmp_path / "a").fingerprint()
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    assert open_dataset(tmp_path / "b").fingerprint() == original
    assert dataset(tmp_path / "c", y=Y + 1).fingerprint() != original


def test_blocks_are_sized_by_a_rows_outputs_too(tmp_path):
    arrays = {"x": np.arange(400.0), "y": np.arange(400)}
    builders.write_dataset(tmp_path, arrays, {"y": {"kind": "classes", "classes": 20_000}})
    dataset = open_dataset(tmp_path)

    for split in (*dataset.splits.values(), dataset.validation_sample()):
        assert len(next(split.blocks())["y"]) == 2**20 // 20_000


def test_splits_of_one_file_share_its_map(tmp_path):
    training, validation = open_dataset(builders.regression(tmp_path)).splits.values()
    assert np.shares_memory(training.arrays["x"], validation.arrays["x"])
