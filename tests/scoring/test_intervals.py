"""Conformal intervals cover what they say, for each element and under a transform."""

import numpy as np
import pytest

from hparam.schema.schema import Head
from hparam.scoring.elements import Elements
from hparam.scoring.intervals import Residuals


def residuals_of(head, targets, predicted):
    flat = targets.ravel()
    elements = Elements(
        head=head,
        n_rows=len(targets),
        positions=np.arange(flat.size),
        targets=flat,
        weights=np.ones(flat.size),
        legal=None,
    )
    return Residuals.of(elements, predicted.ravel())


@pytest.mark.parametrize("transform", [None, "log"])
def test_each_element_is_covered_whatever_its_size(transform):
    head = Head(kind="regression", array="y", shape=(2,), transform=transform)
    random = np.random.default_rng(0)
    centres = random.uniform(0, 9, (8000, 2))
    predicted = head.untransformed(centres)
    targets = head.untransformed(centres + random.laplace(size=(8000, 2)) * [0.01, 0.5])

    bounds = residuals_of(head, targets[:4000], predicted[:4000]).bounds(
        head, predicted[4000:], 0.9
    )

    is_covered = (bounds["low"] <= targets[4000:]) & (targets[4000:] <= bounds["high"])
    np.testing.assert_allclose(is_covered.mean(axis=0), 0.9, atol=0.02)


def test_few_rows_take_a_high_rank_and_vouch_for_no_high_level():
    head = Head(kind="regression", array="y", shape=())
    found = residuals_of(head, np.arange(1.0, 20), np.zeros(19))

    assert found.bounds(head, np.zeros(1), 0.9)["high"] == pytest.approx(18)
    assert found.levels[-1] == 0.95
