import math
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from hparam.exporting import savedmodel
from hparam.exporting.served import ServedModel
from hparam.policy.schedule import Stop
from hparam.study.history import flatten
from hparam.training import loop
from tests import builders, sessions


def at_evaluation(n, **changes):
    def hook(progress, schedule):
        return replace(schedule, **changes) if len(progress.history) == n + 1 else schedule

    return hook


def test_every_kind_of_head_learns(tmp_path):
    builders.every_head(tmp_path, n_rows=1500)
    session = sessions.Session(tmp_path, {"max_epochs": 25}, width=64, embedding="none")
    progress, _ = session.train()

    for name, untrained in progress.history[0].scores.items():
        assert progress.best.scores[name].loss < 0.4 * untrained.loss, name


def test_the_untrained_model_comes_first_then_one_evaluation_per_interval(tmp_path):
    schedule = {"rows_per_evaluation": 125, "max_epochs": 2}
    progress, stop = sessions.Session(builders.regression(tmp_path), schedule).train()

    assert [each.rows_seen for each in progress.history] == [0, 125, 250, 375, 500, 625]
    assert math.isnan(progress.history[0].gradient_norm)
    assert stop == Stop.MAX_EPOCHS


def test_the_step_sees_the_grown_batch_and_the_optimizer_keeps_its_state(tmp_path):
    schedule = {"growth": "epoch", "batch_size": 25, "max_batch_size": 100, "max_epochs": 4}
    session = sessions.Session(builders.regression(tmp_path), schedule)
    optimizer, steps, bests = session.learner.optimizer, [], []

    def watch(_, schedule):
        steps.append(int(optimizer.n_steps))
        bests.append(schedule.best)
        return schedule

    progress, _ = session.train(hooks=[watch])

    assert [each.batch_size for each in progress.history[1:]] == [25, 50, 100, 100]
    assert np.diff(steps).tolist() == [12, 6, 3, 3]
    assert bests[1:] == [each.value for each in progress.history[1:]]

    # With no gradient, a step at yet another size can only decay the moments that it inherits.
    before = [variance.numpy() for variance in optimizer.variances]
    session.learner.step()(next(session.blocks), 300, 0.01, [0])
    assert before[0].any()
    for old, variance in zip(before, optimizer.variances, strict=True):
        np.testing.assert_allclose(variance, 0.99 * old, rtol=1e-5)


def test_a_hook_changes_the_rate_that_the_step_uses(tmp_path):
    session = sessions.Session(
        builders.regression(tmp_path), {"max_epochs": 4}, {"average_decay": 0}
    )
    progress, _ = session.train(hooks=[at_evaluation(2, learning_rate=0.0)])

    values = [each.value for each in progress.history]
    assert values[2] < values[1]
    assert values[2:] == pytest.approx([values[2]] * 3, rel=1e-6)


def test_the_slope_detector_grows_cuts_and_stops(tmp_path):
    data = builders.regression(tmp_path, n_rows=1000, noise=3)
    schedule = {"detector": "slope", "slope_window": 2}
    unsmoothed = {"average_decay": 0.0}  # A smooth curve would creep down for as long as it may.
    session = sessions.Session(data, schedule, unsmoothed, width=4, embedding="none")
    progress, stop = session.train()

    assert stop == Stop.CONVERGED
    assert progress.history[-1].batch_size > progress.history[0].batch_size
    assert progress.history[-1].learning_rate < progress.history[0].learning_rate


def test_a_maximised_objective_keeps_its_highest_evaluation(tmp_path):
    session = sessions.Session(builders.regression(tmp_path), {"max_epochs": 5}, objective="r2")
    progress, _ = session.train()
    assert progress.best.value == max(each.value for each in progress.history) > 0.2


@pytest.mark.parametrize(
    "ending", [Stop.CONVERGED, Stop.MAX_EPOCHS, Stop.TIME, Stop.COST, Stop.PRUNED, Stop.DIVERGED]
)
def test_the_export_scores_the_early_peak_however_the_trial_ends(tmp_path, monkeypatch, ending):
    clock = SimpleNamespace(time=lambda: 0, perf_counter=time.perf_counter)
    monkeypatch.setattr(loop, "time", clock)

    def run_out_of_time(progress, schedule):
        clock.time = lambda: len(progress.history)
        return schedule

    options = {
        Stop.PRUNED: {"hooks": [at_evaluation(20, stop=Stop.PRUNED)]},
        Stop.DIVERGED: {"hooks": [at_evaluation(20, learning_rate=1e30)]},
        Stop.TIME: {"hooks": [run_out_of_time], "limits": loop.Limits(deadline=20)},
        Stop.COST: {"limits": loop.Limits(max_rows=6100)},
    }.get(ending, {})
    schedule = {"max_epochs": 20} if ending == Stop.MAX_EPOCHS else {}
    data = builders.regression(tmp_path, noise=2)
    session = sessions.Session(data, schedule, width=128, learning_rate=0.005, weight_decay=0.0)

    progress, stop = session.train(**options)
    savedmodel.ModelWriter(session.learner.averaged).save(tmp_path / "model")

    (rows,) = session.validation.blocks()
    predicted = ServedModel(tmp_path / "model")(rows)["y"]
    assert stop == ending
    assert 0 < progress.best.epoch < 15
    assert not progress.history[-1].value < 1.02 * progress.best.value
    assert np.sqrt(np.mean((predicted - rows["y"]) ** 2)) == pytest.approx(
        progress.best.value, rel=1e-6
    )


def test_the_rate_falls_and_the_batch_grows_towards_a_limit(tmp_path):
    session = sessions.Session(builders.regression(tmp_path), {"patience": 99}, learning_rate=0.03)
    progress, _ = session.train(limits=loop.Limits(max_rows=10 * session.training.n_rows))

    rates = [evaluation.learning_rate for evaluation in progress.history]
    assert rates == pytest.approx([0.03] * 3 + [0.03 * left / 8.5 for left in range(8, 0, -1)])
    assert [each.batch_size for each in progress.history] == [32] * 7 + [64] * 4


def test_one_advance_can_pause_early_and_scale_the_rate_without_changing_the_schedule(tmp_path):
    session = sessions.Session(builders.regression(tmp_path), learning_rate=0.02)
    own_loop = session.loop()
    state = own_loop.begin(session.splits, 0.02)

    own_loop.advance(state, session.splits, pause_at=100, rate_factor=0.5)
    own_loop.advance(state, session.splits)

    evaluations = [(each.rows_seen, each.learning_rate) for each in state.progress.history[1:]]
    assert evaluations == [(100, 0.01), (300, 0.02)]


def test_a_schedule_that_may_not_stop_trains_past_convergence_and_max_epochs(tmp_path):
    schedule = {"max_epochs": 8, "patience": 1, "growth": "none"}
    session = sessions.Session(builders.regression(tmp_path), schedule, learning_rate=1e-30)

    progress, stop = session.train(limits=loop.Limits(max_rows=3000, schedule_may_stop=False))

    assert (stop, progress.history[-1].epoch) == (Stop.COST, 10)
    assert session.train()[1] == Stop.CONVERGED


def test_a_watched_split_is_scored_at_each_evaluation_but_decides_nothing(tmp_path):
    def values(**options):
        session = sessions.Session(builders.regression(tmp_path), {"max_epochs": 3})
        watched = {name: getattr(session, split) for name, split in options.items()}
        progress, _ = session.train(splits=replace(session.splits, watched=watched))
        return [flatten(each) for each in progress.history]

    history = values(again="validation", seen="training")
    assert [row["value"] for row in history] == [row["value"] for row in values()]
    assert all(row["value.again"] == row["value"] != row["value.seen"] for row in history)
