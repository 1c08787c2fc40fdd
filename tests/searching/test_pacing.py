"""Finals, stale searches, serving limits and the time left."""

import time
from pathlib import Path

import numpy as np
import pytest

from hparam.policy.finals import Finals, Leader
from hparam.searching.pacing import Pacing
from hparam.space.dimensions import Range
from hparam.space.parameters import PARAMETERS, Params
from hparam.study.records import StudyRecord
from hparam.study.stored import Trial
from tests import builders
from tests.scripted import ScriptedPool, outcomes, search


def images():
    x = np.random.default_rng(0).normal(size=(4000, 16, 16))
    arrays = {"x": x, "y": x[:, 0, 0]}
    return builders.write_dataset(Path("images.m"), arrays, {"y": {"kind": "regression"}})


def test_the_leader_trains_again_for_longer_at_the_end_and_is_not_pruned():
    trials = search(data=images(), pool=ScriptedPool(stop="cost"), trials=6).trials
    leader = min((x for x in trials[:4] if x.state == "complete"), key=lambda x: x.value)

    assert {trial.params["length"] for trial in trials[:4]} == {1}
    assert trials[4].params["learning_rate"] == leader.params["learning_rate"]
    assert trials[4].params["width"] > leader.params["width"]  # Or it would train for 90 epochs.
    assert trials[5].params != trials[4].params
    assert (trials[5].params["length"], trials[5].state) == (6, "complete")


@pytest.mark.parametrize(
    ("epochs", "sizes"), [(1, [(3, 32), (4, 48)]), (7, [(4, 56), (5, 64)])], ids=["few", "many"]
)
def test_a_final_grows_by_what_it_would_spend_on_too_many_epochs(epochs, sizes):
    dimensions = {"depth": Range(low=1, high=5), "width": Range(low=8, high=64)}
    finals = Finals(dimensions=dimensions, longest_searched=1, longest=99, is_expensive=True)
    leaders, chosen = [Leader({"depth": 3, "width": 32, "length": 1}, epochs)], []
    while final := finals.next(leaders, chosen, stretch=15):
        chosen.append(final)

    assert [(final["depth"], final["width"]) for final in chosen] == sizes


@pytest.mark.parametrize(("is_expensive", "dropouts"), [(True, [0, 0.25]), (False, [0, 0])])
def test_on_expensive_data_the_second_final_is_the_default_models(is_expensive, dropouts):
    dimensions = {"depth": Range(low=1, high=5), "width": Range(low=8, high=64)}
    finals = Finals(dimensions=dimensions, longest_searched=1, longest=9, is_expensive=is_expensive)
    sizes = {"depth": 3, "width": 32, "length": 1}
    leaders = [Leader(sizes | {"dropout": x}, is_default=x == 0.25) for x in (0, 0.1, 0.25)]

    first = finals.next(leaders, [], stretch=6)
    second = finals.next(leaders, [first], stretch=6)

    assert [first["dropout"], second["dropout"]] == dropouts


def test_the_second_final_is_for_the_best_other_body_but_not_for_an_mlp():
    dimensions = {"depth": Range(low=1, high=5), "width": Range(low=8, high=64)}
    finals = Finals(dimensions=dimensions, longest_searched=1, longest=9, is_expensive=True)
    bodies = ["kernels", "kernels", "mlp", "conv1d"]
    leaders = [Leader({"depth": 3, "width": 32, "length": 1, "body": x}) for x in bodies]

    first = finals.next(leaders, [], stretch=6)

    assert [first["body"], finals.next(leaders, [first], stretch=6)["body"]] == bodies[::3]


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"y": {"r2": 0.995}}, (25, 0, 0.01)),
        ({"y": {"r2": 0.9}}, (2.5, 0.2, 0.3)),
        ({"y": {"r2": 0.9999, "nrmse": 0.4}}, (2.5, 0.2, 0.3)),
        ({"y": {"r2": 0.995}, "z": {"log_loss": 0.01}}, (2.5, 0.2, 0.3)),
    ],
    ids=["little-noise", "noisy", "a-small-output-is-noisy", "classes"],
)
def test_with_little_noise_a_final_is_long_and_hardly_regularised(metrics, expected):
    finals = Finals(
        dimensions={name: each.searched for name, each in PARAMETERS.items()},
        longest_searched=2,
        longest=99,
        is_expensive=False,
    )
    finals = finals.after(metrics)
    leader = Leader({"width": 32, "length": 1, "dropout": 0.2, "weight_decay": 0.3})

    final = finals.next([leader], [], finals.stretch(n_trials=50))

    assert (final["length"], final["dropout"], final["weight_decay"]) == expected


@pytest.mark.parametrize(
    ("stop", "settings"),
    [("converged", {}), ("cost", {"space.length": 1}), ("cost", {"schedule.max_epochs": 30})],
    ids=["needs-no-more", "length-is-set", "epochs-are-set"],
)
def test_there_is_no_final_where_it_is_not_wanted(stop, settings):
    study = search(data=images(), pool=ScriptedPool(stop=stop), trials=4, **settings)
    assert {trial.params["length"] for trial in study.trials} == {1}


def test_a_search_with_finals_can_be_rebuilt_extended_and_summarised():
    data = images()
    before = search(data=data, pool=ScriptedPool(stop="cost"), trials=10)
    Path("study/study.db").unlink()
    after = search(data=data, pool=ScriptedPool(stop="cost"), trials=14)

    assert outcomes(after)[:10] == outcomes(before)
    assert "length" in set(after.importances()["parameter"])


def test_most_later_trials_on_a_table_retune_a_leaders_architecture():
    trials = search(trials=19).trials
    architectures = [Params.at(trial.params).graph_key for trial in trials]

    assert [n for n in range(10, 19) if architectures[n] not in architectures[:n]] == [12, 16]
    assert len({str(trial.params) for trial in trials}) == 19


def test_a_search_stops_after_stale_trials_and_goes_on_if_the_limit_is_raised():
    grid = {"sampler": "grid", "prune": False, "space.width": [30, 40, 20, 50, 60, 70, 10]}

    assert len(search(stop_after_stale_trials=2, **grid).trials) == 5
    assert len(search(**grid).trials) == 5
    assert search(stop_after_stale_trials=4, **grid).best.value == 10


def pacing(seconds_left=None, evaluates_on_sample=False, **settings):
    """Return the pacing of a search whose first two trials took 10 seconds, and trial 1 leads."""
    first = search(data=images(), **settings | {"trials": 1}).trials[0].params
    record = StudyRecord.load(Path("study/study.json"))
    limits = record.settings.model_copy(update={"trials": settings.get("trials")})
    trials = {
        n: Trial(
            number=n,
            state="complete",
            value=2 - n,
            params=first | {"depth": 1 + n},
            reason="cost",
            seconds=10,
        )
        for n in range(2)
    }
    deadline = seconds_left and time.time() + seconds_left
    changes = {"settings": limits, "evaluates_on_sample": evaluates_on_sample}
    return Pacing(record.model_copy(update=changes), trials, deadline)


@pytest.mark.parametrize(("seconds_left", "is_over"), [(18, False), (10.5, True)])
def test_the_time_to_test_the_winner_on_many_rows_is_kept_free(seconds_left, is_over):
    paced = pacing(seconds_left, evaluates_on_sample=True, time=200)
    for number, seconds in [(0, 1), (1, 10), (2, 1)]:
        paced.note_overhead(number, seconds)

    assert paced.is_over(3) == is_over
    assert paced.max_seconds(0) <= seconds_left - 10


def test_with_a_time_limit_exploring_is_brief_and_the_finals_get_the_rest():
    early, late = pacing(180, time=200), pacing(100, time=200)

    assert early.final(2) is None
    assert early.max_seconds(1) == 20
    assert late.final(2)["depth"] == 2
    assert late.final(2)["length"] == pytest.approx(13, abs=1)


def test_the_time_left_counts_pruning_and_the_finals():
    left = pacing(trials=50).expected_end({}, n_workers=2) - time.time()

    usual = (10 + 4 * 4) / 5  # One sampled trial has ended. Four more count as pruned early.
    assert left == pytest.approx((46 * usual + 2 * 100) / 2, abs=5)
