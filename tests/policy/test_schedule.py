import math

import numpy as np
import pytest

from hparam.policy.schedule import (
    Observation,
    SchedulePlan,
    ScheduleState,
    Stop,
    advance,
    is_flat,
    steps_without_decrease,
)
from hparam.schema.schema import Head
from hparam.scoring.objective import Objective
from hparam.settings.settings import ScheduleSettings

HEADS = {"y": Head(kind="regression", array="y", shape=())}
N_ROWS = 1000


def follow(values, step_losses=None, objective=None, unit_rows=None, course=math.inf, **settings):
    """Return (batch, rate) after each evaluation, and why the schedule stopped."""
    defaults = {"batch_size": 8, "max_batch_size": 32, "patience": 2, "cut_factor": 0.5}
    schedule = ScheduleSettings(**defaults | settings)
    plan = SchedulePlan.fit(schedule, N_ROWS, 100, unit_rows=unit_rows)
    state, followed = ScheduleState(batch_size=plan.batch_size, learning_rate=8), []
    for i, value in enumerate(values):
        losses = np.ones((10, 1)) if step_losses is None else step_losses[i]
        seen = Observation(
            (i + 1) * plan.rows_per_evaluation, value, losses, [1.0], (i + 1) / course
        )
        state = advance(state, seen, plan, Objective.choose(HEADS, objective))
        if state.stop:
            break
        followed.append((state.batch_size, state.learning_rate))
    return followed, state.stop


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        pytest.param([3, 2, 1], {}, [(8, 8)] * 3, id="improving"),
        pytest.param([3, 3, 2, 2], {}, [(8, 8)] * 4, id="a-gain-restarts-the-wait"),
        pytest.param([3, math.nan, math.nan], {}, [(8, 8), (8, 8), (16, 8)], id="nan-is-no-gain"),
        pytest.param([3, 2.9, 2.8], {"min_gain": 0.1}, [(8, 8), (8, 8), (16, 8)], id="small-gains"),
        pytest.param([3, 2.8, 2.6], {"min_gain": 0.1}, [(8, 8)] * 3, id="small-gains-add-up"),
        pytest.param(
            [3] * 7,
            {},
            [(8, 8), (8, 8), (16, 8), (16, 8), (32, 8), (32, 8), (32, 4)],
            id="grows-to-the-cap-then-cuts",
        ),
        pytest.param(
            range(9, 1, -1),
            {"course": 8},
            [(8, 8)] * 4 + [(16, 8)] * 2 + [(32, 8)] * 2,
            id="grows-over-its-course-without-a-plateau",
        ),
        pytest.param(
            [3, 2, 1], {"course": 3, "growth": "none"}, [(8, 8)] * 3, id="unless-it-is-off"
        ),
        pytest.param([3] * 3, {"growth": "none"}, [(8, 8), (8, 8), (8, 4)], id="no-growth"),
        pytest.param([3, 2, 1], {"growth": "epoch"}, [(16, 8), (32, 8), (32, 8)], id="each-epoch"),
        pytest.param(
            [4, 3, 2, 1],
            {"growth": "epoch", "rows_per_evaluation": 500},
            [(8, 8), (16, 8), (16, 8), (32, 8)],
            id="each-epoch-not-each-evaluation",
        ),
    ],
)
def test_batch_and_rate(values, settings, expected):
    assert follow(values, **settings) == (expected, None)


@pytest.mark.parametrize(
    ("values", "settings", "n_evaluations", "stop"),
    [
        pytest.param([3] * 20, {}, 5, Stop.CONVERGED, id="a-cut-brought-nothing"),
        pytest.param(
            [3] * 3 + [2] * 3 + [1] * 9, {"max_cuts": 1}, 6, Stop.CONVERGED, id="cuts-spent"
        ),
        pytest.param(
            [3, 2.9999, 2.9998, 2.9997, 2.9996, 2.9995, 3],
            {},
            7,
            Stop.CONVERGED,
            id="not-while-falling",
        ),
        pytest.param([3, 3.1, 3.2, 3.3], {"unit_rows": 10**5}, 3, Stop.CONVERGED, id="overfitting"),
        pytest.param([3] * 20, {"warmup_epochs": 9}, 9, Stop.CONVERGED, id="warm-up"),
        pytest.param(range(20, 0, -1), {"max_epochs": 4}, 4, Stop.MAX_EPOCHS, id="cap"),
    ],
)
def test_stopping(values, settings, n_evaluations, stop):
    course, reason = follow(values, growth="none", **settings)
    assert (len(course) + 1, reason) == (n_evaluations, stop)


def test_a_maximised_metric_gains_by_rising():
    assert follow([0.1, 0.2, 0.3], objective="r2")[0][-1] == (8, 8)
    assert follow([0.3, 0.2, 0.1], objective="r2")[0][-1] == (16, 8)


def test_the_slope_detector_reads_training_losses_and_restarts_after_growth():
    falling = np.linspace(9, 1, 60).reshape(6, 10, 1)
    options = {"detector": "slope", "slope_window": 2}

    assert follow([3] * 6, falling, **options)[0] == [(8, 8)] * 6
    batches = [batch for batch, _ in follow([6, 5, 4, 3], np.ones((4, 10, 1)), **options)[0]]
    assert batches == [8, 16, 16, 32]


@pytest.mark.parametrize("seed", range(5))
def test_the_slope_count_matches_one_fit_at_a_time(seed):
    losses = np.exp(-np.arange(120) / 15) + np.random.default_rng(seed).normal(0, 0.05, 120)

    def is_likely_falling(j):
        (slope, _), (rss,), *_ = np.polyfit(np.arange(j), losses[-j:], 1, full=True)
        z = -slope / math.sqrt(rss / (j - 2) * 12 / (j**3 - j))
        return (1 + math.erf(z / math.sqrt(2))) / 2 >= 0.51

    expected = max((j for j in range(3, 121) if not is_likely_falling(j)), default=0)
    assert steps_without_decrease(losses) == expected


def test_a_late_spike_does_not_hide_a_fall():
    losses = np.linspace(2, 1, 100)
    losses[-2] = 500

    assert steps_without_decrease(losses) == 100
    assert not is_flat(losses, window=50)


@pytest.mark.parametrize("n_rows", [3, 200, 13_000, 10**9])
def test_the_default_plan_suits_any_size(n_rows):
    plan = SchedulePlan.fit(ScheduleSettings(), n_rows, 1000)

    assert 1 <= plan.batch_size <= plan.max_batch_size <= n_rows
    assert plan.batch_size < plan.max_batch_size or n_rows < 32
    assert plan.rows_per_evaluation == min(n_rows, 500_000)


def test_wide_rows_get_smaller_batches():
    plan = SchedulePlan.fit(ScheduleSettings(), 10**6, 1000, row_values=50_000)
    assert (plan.batch_size, plan.max_batch_size) == (32, 64)


def test_a_trial_that_overfits_tries_a_larger_batch_before_it_ends():
    followed, stop = follow([3, 3.1, 3.2, 3.3, 3.4, 3.5], unit_rows=10**5)
    assert (followed, stop) == ([(8, 8), (8, 8), (16, 8), (16, 8)], Stop.CONVERGED)


@pytest.mark.parametrize(
    ("settings", "unit_rows", "last_epochs"),
    [
        pytest.param({}, 30_000, [11, 12, 14, 16, 18, 20, 22, 24, 28, 32], id="a-trial"),
        pytest.param({}, None, [*range(11, 21)], id="a-long-training"),
        pytest.param({"rows_per_evaluation": N_ROWS}, 30_000, [*range(11, 21)], id="as-it-is-set"),
    ],
)
def test_only_a_trial_is_scored_ever_less_often(settings, unit_rows, last_epochs):
    plan = SchedulePlan.fit(ScheduleSettings(**settings), N_ROWS, 100, unit_rows=unit_rows)
    rows = [0]
    for _ in range(20):
        rows.append(plan.next_evaluation(rows[-1]))
        assert plan.next_evaluation(rows[-1] - 1) == rows[-1]

    assert [each / N_ROWS for each in rows[-10:]] == last_epochs


def test_a_plateau_takes_fewer_evaluations_once_they_are_far_apart():
    plan, chosen = (
        SchedulePlan.fit(ScheduleSettings(patience=x), 100, 30, unit_rows=10**4) for x in (None, 9)
    )
    assert [plan.patience_after(100 * epochs) for epochs in (1, 12, 24, 500)] == [12, 6, 3, 2]
    assert chosen.patience_after(50_000) == 9


def test_an_evaluation_comes_by_the_last_epoch_however_rare_they_are_set_to_be():
    plan = SchedulePlan.fit(ScheduleSettings(rows_per_evaluation=10**12, max_epochs=3), N_ROWS, 100)
    assert plan.rows_per_evaluation == 3 * N_ROWS
