"""Symmetries keep each row true: whatever refers to the board's cells moves with it."""

import numpy as np
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.data.symmetries import Symmetries
from hparam.settings.settings import Settings
from tests import builders

ALL = ["left_right", "up_down", "transpose"]


def one_stone(folder, shape, targets, heads):
    """Write boards with one stone. Each target is a function of the stone's cell and its board."""
    cells = np.arange(400) % np.prod(shape)
    boards = np.eye(np.prod(shape), dtype=np.int8)[cells].reshape(-1, *shape)
    arrays = {"x": boards} | {name: make(cells, boards) for name, make in targets.items()}
    return open_dataset(builders.write_dataset(folder, arrays, heads))


def moved(dataset, names, moving=None):
    rows = dataset.splits["training"].take(np.ones(300, np.intp))
    settings = Settings(symmetries=names, symmetric_arrays=moving)
    Symmetries.of(dataset.schema, settings).apply(rows, np.random.default_rng(0))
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
