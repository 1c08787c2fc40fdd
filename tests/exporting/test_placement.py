"""Work outside a worker stays on the CPU. Here any operation on the GPU fails, as there is none."""

from pathlib import Path

import pytest
import tensorflow as tf

from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from tests import builders, sessions


@pytest.fixture
def without_soft_placement():
    before = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    yield
    tf.config.set_soft_device_placement(before)


@pytest.mark.usefixtures("without_soft_placement")
def test_an_export_is_written_and_checked_on_the_cpu_though_its_caller_works_on_a_gpu():
    session = sessions.Session(builders.regression(Path("data.m")), width=4, embedding="none")
    bundle = sessions.bundled(session, Path("trial"))

    with tf.device("GPU:1"):
        versions = [publish(bundle, FORMATS[name], Path("out")) for name in ("savedmodel", "keras")]

    assert [version.name for version in versions] == ["1", "2"]
