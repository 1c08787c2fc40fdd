import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.data.joined import with_validation_joined
from hparam.data.split import shuffled_blocks


@pytest.mark.parametrize("settings", [{}, {"prepare.window": 3}], ids=["rows", "windows"])
@pytest.mark.parametrize("buffer_bytes", [None, 2000])
def test_an_epoch_has_each_training_and_validation_row_once(settings, buffer_bytes):
    arrays = {"x": np.arange(400.0), "y": np.arange(400) + 0.5}
    dataset = open_dataset(hparam.prepare(arrays, out="d.m", target="y", settings=settings))
    parts = [dataset.splits[name] for name in ("training", "validation")]
    expected = np.concatenate([rows["y"] for split in parts for rows in split.blocks()])

    joined = with_validation_joined(dataset).splits
    options = {"seed": 0, "block_rows": 1, "next_pause": lambda n: n + 1}
    blocks = shuffled_blocks(joined["training"], buffer_bytes=buffer_bytes, **options)
    epoch = [next(blocks) for _ in expected]

    assert list(joined) == ["training", "test"]
    assert sorted(rows["y"].item() for rows in epoch) == sorted(expected)
    order = np.random.default_rng(0).permutation(len(expected))
    np.testing.assert_array_equal(joined["training"].take(order)["y"], expected[order])
