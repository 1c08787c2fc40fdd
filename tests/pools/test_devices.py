"""Assigning GPUs to workers, with a stand-in for nvidia-smi."""

import os
from pathlib import Path

import pytest

import hparam
from hparam import HparamError
from hparam.pools import devices
from hparam.settings.settings import Settings
from tests import builders


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch, in_scratch_folder):
    tool = Path("bin/nvidia-smi").absolute()
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\nprintf '0, GPU-a, 8000\\n1, GPU-b, 16000\\n2, GPU-c, [N/A]\\n'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "_has_cuda", lambda: True)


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


def test_without_cuda_the_cpu_is_used_unless_a_gpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(devices, "_has_cuda", lambda: False)
    assert dealt() == "- -"
    with pytest.raises(HparamError, match=r"pip install '\.\[gpu\]'"):
        dealt(devices="0")
    with pytest.raises(HparamError, match="only GPU 0, 1, 2 can be seen"):
        dealt(devices="3")


def test_a_gpu_that_tensorflow_cannot_use_is_not_silently_ignored():
    with pytest.raises(HparamError, match=r"TensorFlow cannot use the GPU.*devices='cpu'"):
        hparam.search(builders.regression(Path("data.m")), devices="0")


def test_a_gpu_has_one_name_in_a_cluster_however_a_worker_sees_it(monkeypatch):
    settings = Settings.parse({"gpu": {"trials_per_device": 2}}, "test")
    everywhere = devices.shared_places(settings)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    here = devices.shared_places(settings)

    assert list(here) == ["GPU-b/0", "GPU-b/1"] == list(everywhere)[1::3]
    assert [each.gpus for each in here.values()] == [["1"], ["1"]]
