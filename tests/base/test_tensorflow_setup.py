"""What importing TensorFlow does to the GPUs, and what Keras's settings do to hparam."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hparam
from hparam.base import tensorflow_setup
from tests import builders


@pytest.fixture
def stand_in(monkeypatch):
    tensorflow = mock.Mock()
    tensorflow.config.list_physical_devices.return_value = ["gpu"]
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    monkeypatch.setattr(tensorflow_setup, "import_silently", lambda: tensorflow)
    monkeypatch.setattr(tensorflow_setup, "_hides_gpus", False)
    return tensorflow


def test_a_command_hides_the_gpus_from_itself_but_not_from_its_workers(stand_in):
    environment = dict(os.environ)
    tensorflow_setup.claim_process()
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


_HOST = """
import os, numpy as np, hparam

model = hparam.export("theirs", format="keras")
np.save("found.npy", hparam.predict(model, np.load("images.m/x.npy")))

import keras
assert (keras.config.floatx(), keras.config.image_data_format()) == ("float16", "channels_first")
assert keras.layers.Dense(1).dtype == "float16"
assert "KERAS_BACKEND" not in os.environ
"""


@pytest.mark.slow
def test_keras_json_changes_no_result_and_a_host_program_keeps_its_settings(monkeypatch, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 8, 8, 3)).astype(np.float32)
    arrays = {"x": x, "y": x[:, 2:5, 2:5, 0].sum(axis=(1, 2))}
    data = builders.write_dataset(Path("images.m"), arrays, {"y": {"kind": "regression"}})
    options = {"trials": 1, "workers": 1, "settings": builders.TINY | {"body": "conv2d"}}
    usual = hparam.search(data, study="usual", **options)

    theirs = {"backend": "jax", "floatx": "float16", "image_data_format": "channels_first"}
    Path("keras.json").write_text(json.dumps(theirs | {"epsilon": 0.1}))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    study = hparam.search(data, study="theirs", **options)
    host = subprocess.run([sys.executable, "-c", _HOST], capture_output=True, text=True)

    assert host.returncode == 0, host.stderr
    assert builders.outcomes(study) == builders.outcomes(usual)
    np.testing.assert_allclose(np.load("found.npy"), hparam.predict(usual, x), atol=1e-4)
