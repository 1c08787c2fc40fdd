"""What importing TensorFlow does to the GPUs, with a stand-in for TensorFlow."""

import os
import sys
from unittest import mock

import pytest

from hparam.base import tensorflow_setup


@pytest.fixture
def stand_in(monkeypatch):
    tensorflow = mock.Mock()
    tensorflow.config.list_physical_devices.return_value = ["gpu"]
    monkeypatch.delitem(sys.modules, "tensorflow")
    monkeypatch.setattr(tensorflow_setup, "import_silently", lambda: tensorflow)
    monkeypatch.setattr(tensorflow_setup, "_hides_gpus", False)
    return tensorflow


def test_a_command_hides_the_gpus_from_itself_but_not_from_its_workers(stand_in):
    environment = dict(os.environ)
    tensorflow_setup.hide_gpus()
    tensorflow_setup.import_tensorflow()

    stand_in.config.set_visible_devices.assert_called_once_with([], "GPU")
    assert os.environ == environment


def test_a_host_program_keeps_its_gpus_and_their_memory(stand_in):
    tensorflow_setup.import_tensorflow()

    stand_in.config.set_visible_devices.assert_not_called()
    stand_in.config.experimental.set_memory_growth.assert_called_once_with("gpu", True)


def test_a_host_programs_own_tensorflow_is_left_as_it_is(stand_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", stand_in)
    tensorflow_setup.import_tensorflow()
    assert stand_in.mock_calls == []
