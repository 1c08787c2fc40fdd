"""The XLA step, and the switch to it."""

import math
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from hparam.training.checkpoint import Checkpointer
from hparam.training.cost import Cost
from hparam.training.step import Step
from tests import builders, sessions

SCHEDULE = {"max_epochs": 4, "batch_size": 32, "growth": "none"}


def weights_of(session):
    return np.concatenate([each.ravel() for each in session.learner.averaged.get_weights()])


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("hparam.training.learner._MIN_XLA_STEPS", 0)


@pytest.fixture
def steps_taken(monkeypatch):
    """Record whether each call of a step used XLA."""
    taken, call = [], Step.__call__

    def recording(step, *arguments):
        taken.append(step._batch_step != step._train_batch)
        return call(step, *arguments)

    monkeypatch.setattr(Step, "__call__", recording)
    return taken


@pytest.mark.parametrize(
    ("data", "options"),
    [
        pytest.param(builders.regression, {"members": 2}, id="mlp"),
        pytest.param(
            lambda folder: builders.every_head(folder)[0],
            {"width": 8, "depth": 1},
            id="every-head-and-muon",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_xla_step_trains_as_the_graph_step_does(data, options, steps_taken):
    """Only one epoch is compared, since differences in rounding grow."""
    path, found = data(Path("data.m")), {}
    schedule = SCHEDULE | {"max_epochs": 1}
    for compiler in ("graph", "xla"):
        session = sessions.Session(path, schedule, {"compiler": compiler}, **options)
        history = session.train()[0].history
        losses = [[loss for loss, _ in each.training_losses.values()] for each in history[1:]]
        found[compiler] = np.array(losses), weights_of(session)
        assert any(steps_taken) == (compiler == "xla")

    np.testing.assert_allclose(found["xla"][0], found["graph"][0], rtol=1e-4)
    np.testing.assert_allclose(found["xla"][1], found["graph"][1], atol=5e-3)


def test_a_run_resumed_before_or_after_its_switch_to_xla_equals_an_uninterrupted_one(
    monkeypatch, steps_taken
):
    monkeypatch.setattr(Cost, "rows_to_repay_xla", lambda *_: 600)
    data = builders.regression(Path("data.m"))
    first, second = (sessions.Session(data, SCHEDULE, dropout=0.2) for _ in range(2))

    def save(state):
        if state and not state.interval.is_over:
            Checkpointer(first.learner, 0, 1).save(state, Path(f"{state.rows_seen}.npz"))

    first.train(heartbeat=save)
    assert steps_taken == [False, False, True, False, True, False]

    for rows_seen, n_steps in [(900, 2), (300, 5)]:
        state = Checkpointer(second.learner, 0, 1).restore(Path(f"{rows_seen}.npz")).loop
        second.train(state=state)
        assert steps_taken[-n_steps:] == steps_taken[6 - n_steps : 6]
        np.testing.assert_array_equal(weights_of(second), weights_of(first))


@pytest.mark.parametrize("fault", [tf.errors.InternalError, tf.errors.UnimplementedError])
def test_the_graph_step_takes_over_when_xla_fails(monkeypatch, fault):
    monkeypatch.setattr(Cost, "rows_to_repay_xla", lambda *_: 0)
    session, tries = sessions.Session(builders.regression(Path("data.m")), SCHEDULE), []

    def fail(*arguments):
        tries.append(arguments)
        raise fault(None, None, "libdevice not found at ./libdevice.10.bc")

    session.learner._steps[True] = fail
    progress, _ = session.train()

    assert (len(tries), progress.history[-1].rows_seen) == (1, 1200)
    assert int(session.learner.optimizer.n_steps) == 4 * math.ceil(300 / 32)


@pytest.mark.parametrize(("width", "may_compile"), [(32, True), (256, False)])
def test_only_short_products_are_left_to_xla(tmp_path, width, may_compile):
    cost = sessions.Session(builders.regression(tmp_path), depth=3, width=width).learner.cost
    assert np.isfinite(cost.rows_to_repay_xla(256)) == may_compile
