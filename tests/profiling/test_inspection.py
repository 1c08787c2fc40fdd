import tracemalloc

import numpy as np
import pytest

from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from tests import builders


def inspected(folder, x, y, head=None, **options):
    heads = {"y": head or {"kind": "regression"}}
    return inspect_dataset(
        open_dataset(builders.write_dataset(folder, {"x": x, "y": y}, heads, **options))
    )


@pytest.mark.parametrize(
    ("array", "index", "value", "message"),
    [
        ("x", (7, 2, 1), np.nan, r"x.npy: row 7 .*position \[2, 1\] has nan.*arrays.x.missing"),
        ("x", (590, 0, 2), -np.inf, r"x.npy: row 590 .* has -inf"),
        ("w", 3, -1, "w.npy: row 3 .*A weight must be 0 or more"),
        ("price", 9, 1e300, r"price.npy: row 9 .* has 1e\+300.*float32"),
        ("price", 9, 0, "price.npy: row 9 .*needs values above 0"),
        ("chance", (5, 1), 1.5, r"chance.npy: row 5 .*position \[1\] has 1.5"),
        ("chance", (5, 1), np.nan, "chance.npy: row 5 .* has nan"),
        ("move", 1, 4, "move.npy: row 1 .*whole labels from 0 to 3"),
        ("move", 1, 0.5, "move.npy: row 1 .*whole labels"),
        ("policy", 1, 0.0, "policy.npy: row 1 .*add up to 1"),
        ("legal", 0, True, "move.npy: row 0 .* has nan"),
    ],
)
def test_a_bad_value_is_named_by_file_and_row(tmp_path, array, index, value, message):
    _, arrays = builders.every_head(tmp_path)
    arrays[array][index] = value
    np.save(tmp_path / f"{array}.npy", arrays[array])

    with pytest.raises(HparamError, match=message):
        inspect_dataset(open_dataset(tmp_path))


def test_a_label_must_be_legal(tmp_path):
    head = {"kind": "classes", "classes": 2, "mask": "x"}
    with pytest.raises(HparamError, match=r"row 1 .*makes that class illegal"):
        inspected(tmp_path, np.tile([1, 0], (8, 1)), np.arange(8) % 2, head)


def test_rows_are_counted_across_blocks(tmp_path):
    x = np.zeros(60_000)
    x[40_000] = np.inf
    with pytest.raises(HparamError, match="row 40,000 "):
        inspected(tmp_path, x, np.zeros(60_000))


def test_a_split_with_nothing_unmasked_is_refused(tmp_path):
    head = {"kind": "regression", "mask": "x"}
    with pytest.raises(HparamError, match="every target of the head 'y' is masked"):
        inspected(tmp_path, np.arange(8) < 6, np.arange(8), head)


def test_statistics_come_from_the_training_split_alone(tmp_path):
    x = np.concatenate([np.arange(101.0), np.full(50, 1e6)])
    found = inspected(tmp_path, x, 2 * x, n_validation=50).statistics

    # The median lies in the group of rows from 46 to 50, whose mean stands for it.
    assert (found.inputs["x"].center, found.inputs["x"].spread) == ([48], [50])
    assert found.heads["y"].mean == pytest.approx([100])
    assert found.heads["y"].spread == pytest.approx([np.std(2 * x[:101])])


def test_target_statistics_honour_masks_and_weights(tmp_path):
    _, arrays = builders.every_head(tmp_path, n_validation=100)
    found = inspect_dataset(open_dataset(tmp_path)).statistics.heads["amount"]

    weights = arrays["w"][:500, None] * arrays["x"][:500, :, 0]
    expected = np.average(np.nan_to_num(arrays["amount"][:500]), axis=0, weights=weights)
    assert found.mean == pytest.approx(expected)
    assert found.weight_per_row == pytest.approx(weights.sum() / 500)


def test_the_constant_prediction_is_the_training_mean(tmp_path):
    found = inspected(tmp_path, np.arange(4), np.array([1.0, 2, 3, 9]))
    assert found.constant_scores["validation"]["y"].metrics["rmse"] == pytest.approx(7)


def test_the_files_are_never_loaded_whole(tmp_path):
    def peak_bytes(n_rows):
        arrays = {"x": np.ones((n_rows, 256), np.float32), "y": np.arange(n_rows)}
        folder = builders.write_dataset(
            tmp_path / str(n_rows), arrays, {"y": {"kind": "regression"}}
        )
        tracemalloc.start()
        inspect_dataset(open_dataset(folder))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert peak_bytes(200_000) < 1.2 * peak_bytes(40_000)
