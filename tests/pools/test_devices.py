"""Assigning GPUs to workers, with a stand-in for nvidia-smi."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hparam
from hparam import HparamError
from hparam.pools import devices
from hparam.pools.devices import _tried
from hparam.pools.resources import Resources
from hparam.runs.protocol import GpuFeatures
from hparam.settings.settings import Settings
from hparam.study.stored import StoredStudy
from tests import builders, scripted


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch, in_scratch_folder):
    tool = Path("bin/nvidia-smi").absolute()
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\nprintf '0, GPU-a, 8000\\n1, GPU-b, 16000\\n2, GPU-c, [N/A]\\n'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "_tried", lambda _: GpuFeatures(has_bfloat16=True))


def dealt(**settings):
    placements = devices.for_trials(Settings.parse(settings, "test"), n_cpu_workers=2)
    return " ".join("".join(name[-1] for name in each.gpus) or "-" for each in placements)


@pytest.mark.parametrize(
    ("settings", "visible", "expected"),
    [
        ({}, None, "a b c"),
        ({"gpu": {"trials_per_device": 2}}, None, "a b c a b c"),
        ({"workers": 4, "devices": "2,0"}, None, "c a c a"),
        ({"devices": "cpu"}, None, "- -"),
        ({"devices": 1}, "2,0", "0"),
        ({}, "GPU-b", "b"),
        ({}, "", "- -"),
        ({}, "-1", "- -"),
    ],
)
def test_trials_get_the_gpus_that_are_visible_and_asked_for(
    monkeypatch, settings, visible, expected
):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert dealt(**settings) == expected


def test_one_model_gets_them_all_and_a_fraction_is_of_the_smallest():
    settings = Settings.parse({"devices": [0, 1], "gpu": {"memory_fraction": 0.25}}, "test")
    placement = devices.for_one_model(settings, n_cores=4)

    assert (placement.gpus, placement.gpu_megabytes) == (["GPU-a", "GPU-b"], 2000)
    assert [each.gpu_megabytes for each in devices.for_trials(settings, 1)] == [2000, 4000]


def test_a_gpu_that_fails_its_test_leaves_auto_to_the_cpu_and_is_refused_by_number(monkeypatch):
    monkeypatch.setattr(devices, "_tried", lambda _: "No libdevice.")
    with mock.patch.object(devices.log, "warning") as warning:
        assert dealt() == "- -"
    assert warning.call_args.args[0].startswith("No libdevice. The CPU trains instead.")

    with pytest.raises(HparamError, match=r"No libdevice.*pip install '\.\[gpu\]'"):
        dealt(devices="0")
    with pytest.raises(HparamError, match="only GPU 0, 1, 2 can be seen"):
        dealt(devices="3")


def test_a_gpu_that_tensorflow_cannot_use_is_not_silently_ignored(monkeypatch):
    monkeypatch.setattr(devices, "_tried", _tried)
    with pytest.raises(HparamError, match=r"TensorFlow cannot use the GPU.*devices='cpu'"):
        hparam.search(builders.regression(Path("data.m")), devices="0")


def study_of(shape, **settings):
    x = np.random.default_rng(0).normal(size=(200, *shape)).astype(np.float32)
    arrays = {"x": x, "y": x.reshape(200, -1)[:, 0]}
    data = builders.write_dataset(Path("rows.m"), arrays, {"y": {"kind": "regression"}})
    return StoredStudy.find(scripted.search(data=data, trials=1, **settings).path)


@pytest.mark.parametrize(
    ("shape", "settings", "expected"),
    [
        pytest.param([12], {"folds": 8}, "cpu", id="table"),
        pytest.param([32, 2], {}, "cpu", id="short-signal"),
        pytest.param([28, 28], {}, "auto", id="image"),
        pytest.param([12], {"space": {"width": 4096, "depth": 3}}, "auto", id="wide-mlp"),
        pytest.param([12], {"devices": "0"}, "0", id="asked-for"),
    ],
)
def test_auto_leaves_small_models_on_the_cpu(shape, settings, expected):
    study = study_of(shape, **settings)
    assert devices.suited(study.record, study.statistics).devices == expected


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_the_precision_is_that_of_the_device_that_trains(monkeypatch, has_bfloat16):
    monkeypatch.setattr(devices, "_tried", lambda _: GpuFeatures(has_bfloat16=has_bfloat16))
    cpu = Resources(2, 2**33, has_bfloat16=not has_bfloat16)
    study = study_of([3])
    on_gpu = study.record.model_copy(update={"settings": Settings(devices="0")})

    found = [devices.settled(x, study.statistics, cpu).precision for x in (on_gpu, study.record)]
    assert [x == "bfloat16" for x in found] == [has_bfloat16, not has_bfloat16]


def test_xla_is_refused_where_it_would_not_be_used():
    xla = {"optimizer.compiler": "xla"}
    with pytest.raises(HparamError, match="cannot train on sparse rows with XLA"):
        hparam.train(data=builders.sparse_rows("sparse.m"), out="out", settings=xla)
    with pytest.raises(HparamError, match="cannot train on 2 devices at once with XLA"):
        hparam.train(data=builders.regression(Path("a.m")), out="out", devices="0,1", settings=xla)
    assert not Path("out").exists()

    study = study_of([3], folds=4)
    record = study.record.model_copy(update={"settings": Settings(optimizer={"compiler": "xla"})})
    with pytest.raises(HparamError, match=r"cannot train 4 folds with XLA.*folds=1"):
        devices.settled(record, study.statistics, Resources.detect())


def test_a_gpu_has_one_name_in_a_cluster_however_a_worker_sees_it(monkeypatch):
    settings = Settings.parse({"gpu": {"trials_per_device": 2}}, "test")
    everywhere = devices.shared_places(settings)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    here = devices.shared_places(settings)

    assert list(here) == ["GPU-b/0", "GPU-b/1"] == list(everywhere)[1::3]
    assert [each.gpus for each in here.values()] == [["1"], ["1"]]
