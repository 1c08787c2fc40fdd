import math
from typing import get_args

import numpy as np
import pytest
import tensorflow as tf

from hparam.models.encoders import encode_numbers
from hparam.models.layers import ACTIVATIONS, Dropout
from hparam.schema.layout import Layout
from hparam.schema.statistics import InputStatistics, Knots
from hparam.space.parameters import Activation

X = np.linspace(-4, 4, 33, dtype=np.float32)


def test_every_activation_that_a_study_may_name_exists():
    assert set(ACTIVATIONS) == set(get_args(Activation))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gelu", X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)))),
        ("silu", X / (1 + np.exp(-X))),
        ("swish5", X / (1 + np.exp(-5 * X))),
        ("mish", X * np.tanh(np.log1p(np.exp(X)))),
    ],
)
def test_activations_match_their_formulas(name, expected):
    np.testing.assert_allclose(ACTIVATIONS[name](tf.constant(X)), expected, atol=1e-5)


def test_dropout_is_unbiased_fresh_each_call_and_off_in_evaluation():
    layer, ones = Dropout(0.25), tf.ones([4000, 33])
    first, second = (layer(ones, training=True).numpy() for _ in range(2))

    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)
    assert (layer(ones, training=False).numpy() == 1).all()


def test_numbers_are_scaled_flagged_and_placed_in_their_bins():
    statistics = InputStatistics(
        layout=Layout.flat((2,)),
        center=[10, 7],
        spread=[5, 0],
        knots=[Knots(column=0, values=[0, 10, 20])],
    )
    raw = tf.constant([[15, 7], [np.nan, 99], [-3e38, 7], [3e38, 7]])

    parts = encode_numbers(raw, statistics, 3.0, flags_missing=True, finds_bins=True)

    np.testing.assert_allclose(parts["values"], [[0.9487, 0], [0, 0], [-3, 0], [3, 0]], atol=1e-4)
    assert parts["missing"].numpy().tolist() == [[0, 0], [1, 0], [0, 0], [0, 0]]
    assert parts["bins"].numpy().ravel().tolist() == [1, 1, 0, 3]
    assert parts["fractions"].numpy().ravel().tolist() == [0.5, 0, 0, 0]
