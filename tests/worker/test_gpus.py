"""What a worker finds out about its GPUs, and the precision that it then uses."""

from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf

from hparam import HparamError
from hparam.worker import gpus
from tests import builders, sessions


def test_a_device_must_take_a_square_root():
    gpus.require_arithmetic(["CPU:0"])
    missing = tf.errors.UnknownError(None, None, "JIT compilation failed.")
    with (
        mock.patch("tensorflow.sqrt", side_effect=missing),
        pytest.raises(HparamError, match="JIT"),
    ):
        gpus.require_arithmetic(["CPU:0"])


@pytest.mark.parametrize(
    ("capabilities", "expected"), [([(9, 0)], True), ([(8, 0), (7, 5)], False)]
)
def test_gpus_have_bfloat16_if_the_oldest_of_them_has(monkeypatch, capabilities, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: capabilities)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu}
    )
    assert gpus.features().has_bfloat16 == expected


@pytest.mark.parametrize(("precision", "expected"), [("bfloat16", True), ("float32", False)])
def test_tf32_is_on_only_within_a_step_of_reduced_precision(precision, expected):
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    session = sessions.Session(builders.regression(Path("data.m")), precision=precision)
    session.learner._steps[False] = lambda *_: is_on()

    assert list(session.learner.train(next(session.blocks), 16, 0.1, [1.0])) == [expected]
    assert not is_on()
