import math
from dataclasses import replace

import pytest

from hparam.policy.strategy import Prune, Standing, Strategy, Train


def play(strategy, losses, trials=(), *, bodies=None, n_from_recipe=0, used=lambda number: 1.0):
    """Do all the work with one worker. Return the work in order, and the trials at the end."""
    trials, done = list(trials), []
    while work := strategy.next_work(trials):
        done.append(work)
        if isinstance(work, Prune):
            trials[work.number] = replace(trials[work.number], state="pruned")
            continue
        trials[work.number : work.number + 1] = [
            Standing(
                number=work.number,
                state="complete" if work.length else "paused",
                is_from_recipe=work.number < n_from_recipe,
                body=bodies and bodies[work.number],
                loss=losses[work.number],
                length=work.length and work.length * used(work.number),
                is_finalist=work.is_finalist,
            )
        ]
    return done, trials


def finalists(done):
    return [(x.number, x.length) for x in done if isinstance(x, Train) and x.is_finalist]


def paused(number, loss):
    return Standing(number=number, state="paused", loss=loss)


def test_the_first_trials_run_whole_and_the_best_two_of_the_rest_go_on():
    strategy = Strategy(n_trials=9, initial_lengths=[1.0, 1.0])
    done, trials = play(strategy, [0, 0, 5, 3, 9, 1, 7, 8, 6])

    assert done[:3] == [Train(number=n, length=x) for n, x in enumerate([1, 1, None])]
    assert finalists(done) == [(5, 3), (3, 3)]
    assert [x.number for x in trials if x.state == "complete"] == [0, 1, 3, 5]
    assert {x.state for x in trials} == {"complete", "pruned"}


def test_a_finalist_that_converges_early_leaves_its_budget_to_the_next():
    strategy = Strategy(n_trials=16, initial_lengths=[1.0])
    done, _ = play(strategy, range(16), n_from_recipe=3, used=lambda n: 0.5 if n == 1 else 1)
    assert finalists(done) == [(1, 4), (2, 4), (3, 2)]


@pytest.mark.parametrize("n_trials", [20, 50, 400])
def test_few_trials_are_paused_at_once_and_more_trials_buy_longer_finalists(n_trials):
    done, _ = play(Strategy(n_trials=n_trials), range(n_trials, 0, -1))
    n_paused = most_paused = 0
    for work in done:
        n_paused += 1 if isinstance(work, Train) and not work.length else -1
        most_paused = max(most_paused, n_paused)

    assert most_paused <= 1 + max(2, n_trials // 25)
    assert finalists(done)[0] == (n_trials - 1, math.sqrt(n_trials))


def test_the_recipes_models_follow_the_best_however_slowly_they_start():
    bodies = ["kernels", "conv1d", "mlp", *["kernels"] * 13]
    losses = [20, 30, 40, *range(13)]
    done, _ = play(
        Strategy(n_trials=16), losses, bodies=bodies, n_from_recipe=3, used=lambda _: 0.4
    )
    assert [number for number, _ in finalists(done)][:5] == [3, 1, 2, 0, 4]


@pytest.mark.parametrize("n_trials", [1, 2])
def test_with_nothing_to_choose_between_no_trial_is_screened(n_trials):
    done, _ = play(Strategy(n_trials=n_trials), [1, 2])
    assert finalists(done) == [(n, math.sqrt(n_trials)) for n in range(n_trials)]
    assert len(done) == n_trials


def test_without_screening_every_trial_runs_whole():
    done, _ = play(Strategy(n_trials=5, screens=False), range(5))
    assert done == [Train(number=n, length=1) for n in range(5)]


def test_an_extended_search_has_new_finalists_only_if_they_are_promising():
    _, first = play(Strategy(n_trials=9), range(9))
    better, _ = play(Strategy(n_trials=36), [*range(9), *range(-1, -28, -1)], first)

    assert finalists(better) == [(35, 6)]
    assert play(Strategy(n_trials=9), range(9), first)[0] == []


def test_finalists_are_chosen_only_once_every_screening_has_ended():
    trials = [paused(0, 1), paused(1, 2), Standing(number=2, state="running")]
    assert Strategy(n_trials=3).next_work(trials) is None
    screened = [paused(0, 1), Standing(number=1, state="pruned", loss=2), paused(2, 0)]
    assert Strategy(n_trials=3).next_work(screened).number == 2


def test_a_search_with_stale_trials_goes_on_to_its_finalists():
    done, trials = play(Strategy(n_trials=16, max_stale_trials=2), [3, 1, 2, 2, 0])
    assert (len(trials), finalists(done)) == (4, [(1, 4), (2, 4)])


WINNER = Standing(number=0, state="complete", loss=1, length=1)


@pytest.mark.parametrize(
    ("trials", "time_used", "expected"),
    [
        pytest.param([paused(0, 1)], 0.2, Train(number=1, length=None), id="explores"),
        pytest.param(
            [WINNER, paused(1, 3), paused(2, 2)],
            0.4,
            Train(number=2, length=99, is_finalist=True),
            id="then-the-best-gets-the-rest",
        ),
        pytest.param(
            [WINNER], 0.4, Train(number=1, length=99, is_finalist=True), id="too-late-to-screen"
        ),
        pytest.param([WINNER, paused(1, 0)], 1, Prune(1), id="time-is-up"),
        pytest.param([WINNER], 1, None, id="over"),
        pytest.param([], 1, Train(number=0, length=99, is_finalist=True), id="never-no-trial"),
        pytest.param(
            [paused(0, 1)], 1, Train(number=0, length=99, is_finalist=True), id="never-no-winner"
        ),
    ],
)
def test_a_time_limit_is_shared_between_exploring_and_the_finalists(trials, time_used, expected):
    assert Strategy(n_trials=None, max_length=99).next_work(trials, time_used) == expected
