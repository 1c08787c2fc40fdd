"""Conformal intervals cover what they say, for each element and under a transform."""

import numpy as np
import pytest

from hparam.schema.schema import Head
from hparam.scoring.elements import Elements
from hparam.scoring.intervals import Residuals


def residuals_of(head, targets, predicted, **clues):
    flat = targets.ravel()
    elements = Elements(
        head=head,
        n_rows=len(targets),
        positions=np.arange(flat.size),
        targets=flat,
        weights=np.ones(flat.size),
        legal=None,
    )
    return Residuals.of(elements, predicted.ravel(), clues)


@pytest.mark.parametrize("transform", [None, "log"])
def test_each_element_is_covered_whatever_its_size(transform):
    head = Head(kind="regression", array="y", shape=(2,), transform=transform)
    random = np.random.default_rng(0)
    centres = random.uniform(0, 9, (8000, 2))
    predicted = head.untransformed(centres)
    targets = head.untransformed(centres + random.laplace(size=(8000, 2)) * [0.01, 0.5])

    bounds = residuals_of(head, targets[:4000], predicted[:4000]).bounds(
        head, predicted[4000:], {}, 0.9
    )

    is_covered = (bounds["low"] <= targets[4000:]) & (targets[4000:] <= bounds["high"])
    np.testing.assert_allclose(is_covered.mean(axis=0), 0.9, atol=0.02)


def test_few_rows_take_a_high_rank_and_vouch_for_no_high_level():
    head = Head(kind="regression", array="y", shape=())
    found = residuals_of(head, np.arange(1.0, 61), np.zeros(60))

    assert found.bounds(head, np.zeros(1), {}, 0.9)["high"] == pytest.approx(55)
    assert found.levels[-1] == 0.95


def test_the_quantiles_do_not_change_unless_the_mean_of_five_residuals_does():
    head = Head(kind="regression", array="y", shape=())
    sizes = np.arange(1.0, 101)
    evened = sizes.reshape(-1, 5).mean(axis=1).repeat(5)

    one, other = (residuals_of(head, x, np.zeros(100)) for x in (sizes**2, evened**2 + 2))

    np.testing.assert_allclose(*(np.multiply(x.quantiles, x.scales) for x in (one, other)))


def test_no_quantile_is_of_the_elements_of_one_row():
    head = Head(kind="regression", array="y", shape=(50,))
    targets = np.random.default_rng(0).uniform(0, 1, (40, 50))
    targets[7] = 1000

    found = residuals_of(head, targets, np.zeros_like(targets))

    assert found.levels[-1] >= 0.9
    assert found.bounds(head, np.zeros((1, 50)), {}, found.levels[-1])["high"].max() < 900


def test_four_rows_leave_no_residual():
    head = Head(kind="regression", array="y", shape=(9,))
    found = residuals_of(head, np.full((4, 9), 3.0), np.zeros((4, 9)))

    assert (max(found.scales), found.quantiles) == (0, [])


NUMBER = Head(kind="regression", array="y", shape=())


def widths_and_hits(spreads, predicted, n_held_out=2000, **clues):
    """Fit intervals to the first rows. Return the others' widths, and which they cover."""
    targets = predicted + spreads * np.random.default_rng(1).normal(size=len(predicted))
    first, rest = (
        {n: x[rows] for n, x in clues.items()} for rows in np.s_[:n_held_out, n_held_out:]
    )
    found = residuals_of(NUMBER, targets[:n_held_out], predicted[:n_held_out], **first)
    low, high = found.bounds(NUMBER, predicted[n_held_out:], rest, 0.9).values()
    return high - low, (low <= targets[n_held_out:]) & (targets[n_held_out:] <= high)


def assert_covers_each_fifth(spreads, is_covered):
    for fifth in np.array_split(np.argsort(spreads[-len(is_covered) :]), 5):
        assert 0.85 < is_covered[fifth].mean() < 0.95


def test_the_width_follows_a_column_and_a_category_among_many_that_say_nothing():
    random = np.random.default_rng(0)
    clues = {f"x{i}": random.uniform(size=12_000) for i in range(20)}
    clues["kind"] = random.integers(0, 3, 12_000)
    spreads = 10 ** clues["x7"] * np.array([1, 3, 1])[clues["kind"]]

    _, is_covered = widths_and_hits(spreads, random.normal(size=12_000), **clues)

    assert_covers_each_fifth(spreads, is_covered)


def test_the_width_follows_predictions_of_very_different_sizes():
    predicted = 10 ** np.random.default_rng(0).uniform(0.7, 5, 12_000)
    assert_covers_each_fifth(predicted, widths_and_hits(predicted / 10, predicted)[1])


def test_the_width_goes_on_growing_beyond_the_held_out_sizes():
    random = np.random.default_rng(0)
    predicted = 10 ** np.append(random.uniform(0.7, 4, 2000), random.uniform(0.7, 6, 10_000))
    spreads = np.sqrt(predicted + (predicted / 10) ** 2)
    assert_covers_each_fifth(spreads, widths_and_hits(spreads, predicted)[1])


def test_rows_that_are_equally_hard_get_about_the_same_width():
    random = np.random.default_rng(0)
    clues = {f"x{i}": random.normal(size=5000) for i in range(50)}

    widths, is_covered = widths_and_hits(1, random.normal(size=5000), 600, **clues)

    assert widths.mean() == pytest.approx(2 * 1.645, rel=0.08)
    assert is_covered.mean() == pytest.approx(0.9, abs=0.03)


def test_a_count_gets_no_negative_bound_but_a_balance_does():
    counts = np.random.default_rng(0).poisson(1, 200).astype(float)
    lows = [
        residuals_of(NUMBER, targets, np.ones(200)).bounds(NUMBER, np.zeros(1), {}, 0.9)["low"]
        for targets in (counts, counts - 0.5)
    ]
    assert lows[0] == 0 > lows[1]


def test_no_factor_holds_one_rows_value_or_a_rare_category():
    random = np.random.default_rng(0)
    x, kind = random.uniform(size=1000), random.integers(0, 2, 1000)
    kind[:4] = 7
    targets = random.normal(size=1000) * 10**x * (1 + 4 * kind)

    factors = {f.clue: f for f in residuals_of(NUMBER, targets, 0 * x, x=x, kind=kind).factors}

    assert not np.isin(factors["x"].edges, x).any()
    assert (factors["kind"].categories, factors["kind"].values[-1]) == ([0, 1], 1)
