import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.manifest import Manifest
from hparam.profiling.inspection import inspect_dataset
from tests import builders

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 255, (60, 3, 2)).astype(np.uint8), RANDOM.normal(size=60)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def prepare(source, out="out.m", **options):
    return open_dataset(hparam.prepare(source, out=out, **{"target": "y", **options}))


def save(folder=".", **arrays):
    Path(folder).mkdir(exist_ok=True)
    for name, values in arrays.items():
        np.save(Path(folder, name), values)
    return [Path(folder, f"{name}.npy") for name in arrays]


def all_rows(dataset, name):
    return np.concatenate([rows[name] for x in dataset.splits.values() for rows in x.blocks()])


def test_npy_files_are_used_in_place_and_can_move_with_the_data_set():
    prepare(save("here", x=X, y=Y), out="here/out.m")
    shutil.move("here", "there")
    dataset = open_dataset(Path("there/out.m"))

    assert sum(file.stat().st_size for file in Path("there/out.m").iterdir()) < 1500
    assert list(dataset.splits) == ["training", "validation", "test"]
    assert sorted(all_rows(dataset, "y")) == sorted(Y)


def npz():
    np.savez_compressed("a.npz", x=np.asfortranarray(X), y=Y.astype(">f8"))
    return "a.npz"


def hdf5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=X, compression="gzip")
        file["y"], file["version"] = Y.astype(">f8"), 3
    return "a.h5"


def shards(pattern):
    def write():
        for i, rows in [(2, slice(25)), (10, slice(25, 60))]:
            save("s", **{pattern.format(i, "x"): X[rows], pattern.format(i, "y"): Y[rows]})
        return "s"

    return write


@pytest.mark.parametrize(
    "write", [npz, hdf5, shards("{:02}-{}"), shards("{1}-{0}"), lambda: {"x": X, "y": Y}]
)
def test_every_form_gives_the_same_data_set_in_compact_dtypes(write):
    dataset = prepare(write())

    assert dataset.fingerprint() == prepare(save(x=X, y=Y), "plain.m").fingerprint()
    training = dataset.splits["training"]
    assert training.files["x"].stat().st_size == training.n_rows * 6


def test_hearts_shards_need_no_target_and_each_goes_whole_to_one_split(tmp_path):
    paired = open_dataset(builders.hearts(tmp_path))
    for shard in range(10):
        rows = paired.splits["training"].take(np.arange(6) + 6 * shard)
        save("s", **{f"{shard}a-{name[:-5]}": values for name, values in rows.items()})
    dataset = prepare("s", target=())

    assert dataset.schema.heads == paired.schema.heads
    assert dataset.schema.inputs == paired.schema.inputs
    assert [split.n_rows % 6 for split in dataset.splits.values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("y", "kind", "n_classes"),
    [
        (Y > 0, "binary", 2),
        (np.arange(60.0) % 3, "classes", 3),
        (np.arange(60) % 12, "classes", 12),
        (np.arange(60), "regression", 0),
        (np.eye(4)[np.arange(60) % 4], "distribution", 4),
        (np.where(Y > 0, Y, np.nan), "regression", 0),
    ],
)
def test_the_target_decides_the_head(y, kind, n_classes):
    dataset = prepare({"x": X, "y": y})
    head = dataset.schema.heads["y"]

    assert (head.kind, head.n_classes) == (kind, n_classes)
    assert inspect_dataset(dataset).constant_scores["validation"]["y"].loss > 0


def test_masks_weights_and_groups_are_not_inputs():
    arrays = {"x": X, "y": Y, "counts": Y > -1, "w": np.abs(Y), "game": np.arange(60) // 6}
    options = {"masks": {"y": "counts"}, "row_weights": "w", "group": "game"}
    schema = prepare(arrays, settings={"prepare": options}).schema

    assert (schema.inputs, schema.row_weights, str(schema.heads["y"].mask)) == (
        ["x"],
        "w",
        "counts",
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y[1:]}, "x has 60, y has 59"),
        ({"x": X, "Y": Y}, "no array 'y'. Did you mean 'Y'"),
        ({"x": np.array([{}] * 60), "y": Y}, "x.npy holds object values"),
        ({"a-x": X, "a-y": Y, "b-x": X}, "b-x.npy has no file for y"),
        ({"a-x": X, "a-y": Y, "b-x": X[:, 0], "b-y": Y}, r"b-x.npy: 'x' has rows of shape \[2\]"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_and_leave_nothing(arrays, message):
    save("s", **arrays)
    with pytest.raises(HparamError, match=message):
        prepare("s")
    assert [path.name for path in Path().iterdir()] == ["s"]


def test_an_archive_is_never_unpickled():
    np.savez("a.npz", x=X, y=Y, notes=np.array([{}] * 60))
    with pytest.raises(HparamError, match=r"a\.npz: 'notes' holds object values"):
        prepare("a.npz")
    assert prepare("a.npz", drop="notes").schema.inputs == ["x"]


def test_an_append_never_touches_the_users_files_nor_changes_a_value():
    prepare(save(x=X, y=Y))
    with pytest.raises(HparamError, match="uint8 cannot hold"):
        prepare({"x": X / 2, "y": Y}, append=True)
    assert len(all_rows(prepare({"x": X, "y": Y}, append=True), "y")) == 120
    assert np.array_equal(np.load("x.npy"), X)


@SEEDED
@given(
    x=npst.arrays(
        st.one_of(npst.boolean_dtypes(), npst.integer_dtypes(), npst.floating_dtypes()),
        npst.array_shapes(max_side=4).map(lambda shape: (12, *shape[1:])),
    ),
    name=st.text(min_size=1, max_size=8).filter(lambda name: name != "y"),
)
def test_any_array_is_read_back_as_it_was_written(tmp_path_factory, x, name):
    x = np.where(np.abs(x.astype(float)) > 1e38, 0, x).astype(x.dtype)  # Those are refused.
    out = tmp_path_factory.mktemp("round") / "out.m"
    dataset = prepare({name: x, "y": np.arange(12) + 0.5}, out)

    stored = all_rows(dataset, name)[all_rows(dataset, "y").argsort()]
    np.testing.assert_array_equal(stored, x)
    assert stored.dtype.name == x.dtype.name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"prepare.split": "file"}}, "too few files"),
        ({"settings": {"prepare.window": 4}, "validation": "none"}, r"none/x\.npy.* has no rows"),
    ],
)
def test_files_in_place_that_give_no_validation_rows_are_refused(options, message):
    save("all", x=X, y=Y)
    save("none", x=X[:0], y=Y[:0])
    with pytest.raises(HparamError, match=message):
        hparam.prepare("all", target="y", out="d.m", **options)


@SEEDED
@given(
    key=st.sampled_from(["inputs", "arrays", "heads", "splits", "windows", "row_weights"]),
    value=st.recursive(
        st.integers() | st.text(max_size=3) | st.booleans(),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(
                st.sampled_from(["x", "y", "kind", "shape", "classes", "range"]), inner
            )
        ),
        max_leaves=4,
    ),
)
def test_any_manifest_is_refused_clearly_or_saved_as_it_is(tmp_path_factory, key, value):
    valid = {"inputs": ["x"], "arrays": {"x": {}, "y": {}}, "heads": {"y": {"kind": "binary"}}}
    try:
        manifest = Manifest.parse(valid | {key: value}, "here")
    except HparamError:
        return

    path = tmp_path_factory.mktemp("manifest") / "manifest.toml"
    manifest.save(path)
    assert Manifest.load(path) == manifest
