from typing import get_args

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from hparam.schema.kinds import KINDS, HeadKind, Scale
from hparam.schema.schema import Head

CASES = [
    ("regression", None, [-3, 0.5, 40]),
    ("regression", "log", [0.1, 2, 40]),
    ("regression", "asinh", [-3, 0, 40]),
    ("probability", None, [0, 0.3, 1]),
    ("binary", None, [0, 1, 1]),
    ("classes", None, [1, 0, 1]),
    ("distribution", None, [[0.3, 0.7], [0, 1], [0.5, 0.505]]),
]


def test_every_kind_has_a_class_and_a_case():
    assert set(get_args(HeadKind)) == set(KINDS) == {kind for kind, _, _ in CASES}


@pytest.mark.parametrize(("kind", "transform", "targets"), CASES)
def test_the_training_loss_equals_the_scorers_loss(kind, transform, targets):
    rules = KINDS[kind]
    classes = ["a", "b"] if rules.has_classes else None
    head = Head(kind=kind, array="y", shape=(3,), classes=classes, transform=transform)
    spread = [0.5, 1, 2] if rules.has_units else [1, 1, 1]
    scale = Scale(mean=[1, 2, 3], spread=spread)
    logits = tf.random.stateless_normal([1, *head.output_shape], seed=[0, 0])

    encoded = rules.encode_targets(tf, head, scale, tf.constant([targets], tf.float32))
    predicted = rules.decode(ops, head, scale, logits)[0].numpy().astype(float)
    scored = rules.numpy_loss(head, np.array(targets), predicted, np.array(spread))

    np.testing.assert_allclose(rules.loss(tf, logits, encoded)[0], scored, 1e-4, 1e-6)
