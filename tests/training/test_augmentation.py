"""Symmetries and varied signals keep each row true, and a resumed feed repeats them."""

import numpy as np
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.schema.symmetries import Symmetries
from tests import builders, sessions

ALL = ["left_right", "up_down", "transpose"]


def one_stone(folder, shape, targets, heads):
    """Write boards with one stone. Each target is a function of the stone's cell and its board."""
    cells = np.arange(400) % np.prod(shape)
    boards = np.eye(np.prod(shape), dtype=np.int8)[cells].reshape(-1, *shape)
    arrays = {"x": boards} | {name: make(cells, boards) for name, make in targets.items()}
    return open_dataset(builders.write_dataset(folder, arrays, heads))


def moved(dataset, names, moving=None):
    rows = dataset.splits["training"].take(np.ones(300, np.intp))
    Symmetries.of(dataset.schema, names, moving).apply(rows, np.random.default_rng(0))
    return rows, rows["x"].reshape(300, -1).argmax(axis=1)


@pytest.mark.parametrize(
    ("names", "n_images"), [(["left_right"], 2), (["rotate_90"], 4), (ALL, 8)], ids=str
)
def test_every_target_on_the_grid_moves_with_the_board(tmp_path, names, n_images):
    targets = {
        "field": lambda _, boards: np.stack([boards, -boards], axis=-1) * 1.5,
        "policy": lambda cells, _: np.eye(17)[cells],
        "move": lambda cells, _: cells,
        "value": lambda cells, _: cells / 2,
    }
    heads = {name: {"kind": "regression"} for name in ("field", "value")}
    heads |= {"policy": {"kind": "distribution"}, "move": {"kind": "classes", "classes": 16}}

    rows, cells = moved(one_stone(tmp_path, (4, 4), targets, heads), names)

    assert len(set(cells)) == n_images
    assert (rows["field"][..., 1] == -1.5 * rows["x"]).all()
    assert (rows["policy"].argmax(axis=1) == cells).all()
    assert (rows["move"] == cells).all()
    assert (rows["value"] == 0.5).all()


def test_a_target_that_may_name_a_column_moves_only_if_the_user_says_so(tmp_path):
    heads = {"column": {"kind": "classes", "classes": 7}}
    dataset = one_stone(tmp_path, (6, 7), {"column": lambda cells, _: cells % 7}, heads)

    with pytest.raises(HparamError, match=r"""symmetric_arrays=\["x", "column"\]"""):
        moved(dataset, ["left_right"])
    with pytest.raises(HparamError, match=r"needs a square grid, but this one is \[6, 7\]"):
        moved(dataset, ALL)

    rows, cells = moved(dataset, ["left_right", "up_down"], ["x", "column"])
    assert (rows["column"] == cells % 7).all()
    assert set(rows["column"]) == {1, 5}
    assert set(moved(dataset, ["left_right"], ["x"])[0]["column"]) == {1}


@pytest.mark.parametrize(("symmetries", "is_learnt"), [([], False), (["up_down"], True)])
def test_a_symmetry_teaches_the_positions_that_training_lacks(tmp_path, symmetries, is_learnt):
    cells = np.arange(400) % 8 + 8 * (np.arange(400) >= 300)  # Training has the upper half.
    arrays = {"x": np.eye(16)[cells].reshape(-1, 4, 4, 1), "y": cells}
    builders.write_dataset(tmp_path, arrays, {"y": {"kind": "classes", "classes": 16}})
    session = sessions.Session(tmp_path, {"max_epochs": 6}, width=8, symmetries=symmetries)

    accuracy = session.train()[0].history[-1].scores["y"].metrics["accuracy"]

    assert (accuracy > 0.9) == is_learnt


def test_signals_vary_within_their_dtype_and_the_same_way_after_resuming(tmp_path):
    x = np.tile((np.sin(np.arange(64) / 3) * 120).astype(np.int8), (200, 1))[..., None]
    builders.write_dataset(tmp_path, {"x": x, "y": np.arange(200.0)}, {"y": {"kind": "regression"}})
    session = sessions.Session(tmp_path, width=4, depth=1, shift=0.5, scaling=0.3, noise=0.01)

    first, second = (next(session.blocks)["x"].numpy() for _ in range(2))
    resumed = next(session.feed(session.splits, start=len(first)))["x"].numpy()

    np.testing.assert_array_equal(resumed, second)
    assert len(set(first[:, :16, 0].argmax(axis=1))) > 10
    assert first.max(axis=1).min() < 90
    assert np.median(np.abs(np.diff(first.astype(int), axis=1)).max(axis=1)) < 200
    assert np.quantile(np.abs(np.diff(first.astype(int), axis=1)), 0.95) < 80
