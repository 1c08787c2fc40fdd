from pathlib import Path

import keras
import numpy as np
import pytest

from hparam.study.history import flatten
from hparam.training.checkpoint import Checkpointer
from tests import builders, sessions

SCHEDULE = {"max_epochs": 6, "rows_per_evaluation": 700, "max_batch_size": 32, "patience": 1}


def with_random_layers(params, data):
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(8), layers.Dropout(0.3), layers.BatchNormalization(), layers.Dense(1)]
    )


def jitter(batch, seed):
    return batch | {"x": batch["x"] + np.random.default_rng(seed).normal(0, 0.1, batch["x"].shape)}


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (builders.regression, {"dropout": 0.2, "schedule": SCHEDULE | {"detector": "slope"}}),
        (builders.regression, {"code": {"model": with_random_layers, "augment": jitter}}),
        (lambda folder: builders.every_head(folder)[0], {"width": 16, "mixing": "shared"}),
        (builders.sparse_rows, {}),
    ],
    ids=["dropout-and-slope", "own-code", "mixer-and-muon", "sparse"],
)
def test_a_run_resumes_between_any_two_blocks_as_if_uninterrupted(data, options):
    path, options = data(Path("data.m")), {"schedule": SCHEDULE} | options
    first, saved = sessions.Session(path, **options), []

    def save(state):
        if state:
            saved.append(Path(f"{len(saved)}.npz"))
            Checkpointer(first.learner, 0, 1).save(state, saved[-1])

    def outcome(session, progress, stop):
        history = [repr(flatten(each) | {"seconds": 0}) for each in progress.history]
        weights = [each.tobytes() for each in session.learner.averaged.get_weights()]
        return history, progress.best.rows_seen, stop, weights

    uninterrupted = outcome(first, *first.train(heartbeat=save))
    second = sessions.Session(path, **options)
    assert len(saved) > 9
    for checkpoint in saved:
        state = Checkpointer(second.learner, 0, 1).restore(checkpoint).loop
        assert outcome(second, *second.train(state=state)) == uninterrupted


def test_a_damaged_or_foreign_checkpoint_is_refused(tmp_path):
    data, path = builders.regression(tmp_path), Path("checkpoint.npz")
    session = sessions.Session(data, {"max_epochs": 1})
    checkpointer = Checkpointer(session.learner, 0, 1)
    session.train(heartbeat=lambda state: state and checkpointer.save(state, path))

    with pytest.raises(ValueError, match="other parameters"):
        Checkpointer(session.learner, 1, 1).restore(path)
    with pytest.raises(ValueError, match="another model"):
        Checkpointer(sessions.Session(data, width=8).learner, 0, 1).restore(path)

    whole = path.read_bytes()
    for damaged in (whole[:5000], whole[:5000] + bytes(99) + whole[5099:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="it is damaged"):
            checkpointer.restore(path)
