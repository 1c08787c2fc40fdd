"""Training learns from symmetries, and a resumed feed varies signals as it did before."""

import numpy as np
import pytest

from tests import builders, sessions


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
