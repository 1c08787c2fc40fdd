"""Finds this machine's GPUs without loading TensorFlow, and assigns them to workers."""

import ctypes.util
import importlib.util
import logging
import math
import os
import subprocess
from contextlib import suppress
from typing import NamedTuple

from hparam.base.errors import HparamError, how_to_install, listing
from hparam.settings.settings import Settings
from hparam.study.protocol import Placement

log = logging.getLogger(__name__)

_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
_INSTALL = how_to_install("gpu")


class Gpu(NamedTuple):
    name: str
    """Its name for CUDA_VISIBLE_DEVICES."""
    uuid: str
    megabytes: int | None


def for_trials(settings: Settings, n_cpu_workers: int) -> list[Placement]:
    """Return a placement for each trial that may run at once. The GPUs are used in turn."""
    gpus = _chosen(settings.devices)
    if not gpus:
        return [Placement()] * (settings.workers or n_cpu_workers)

    n_workers = settings.workers or len(gpus) * settings.gpu.trials_per_device
    return [_on([gpus[i % len(gpus)]], settings) for i in range(n_workers)]


def shared_places(settings: Settings) -> dict[str, Placement]:
    """Return the placements on this machine's GPUs, by names that are unique in a cluster."""
    gpus = _chosen(settings.devices)
    copies = range(settings.gpu.trials_per_device)
    return {f"{gpu.uuid}/{i}": _on([gpu], settings) for i in copies for gpu in gpus}


def for_one_model(settings: Settings, n_cores: int) -> Placement:
    """Return the placement of a long training, which uses all the chosen devices."""
    n_cpu_devices = int(settings.devices.partition(":")[2] or 1)
    placement = _on(_chosen(settings.devices), settings)
    return placement.model_copy(update={"n_cpu_devices": n_cpu_devices, "n_threads": n_cores})


def _on(gpus: list[Gpu], settings: Settings) -> Placement:
    smallest = min((gpu.megabytes or 0 for gpu in gpus), default=0)
    fraction = settings.gpu.memory_fraction
    if gpus and fraction and not smallest:
        raise HparamError("The GPU's memory is not known, so leave out gpu.memory_fraction.")
    megabytes = math.ceil(smallest * fraction) if gpus and fraction else None
    return Placement(gpus=[gpu.name for gpu in gpus], gpu_megabytes=megabytes)


def _chosen(devices: str) -> list[Gpu]:
    if devices.startswith("cpu"):
        return []

    gpus = _visible()
    if devices == "auto":
        if gpus and not _has_cuda():
            log.warning(f"The GPU is not used, because CUDA's libraries are missing. {_INSTALL}")
            return []
        return gpus

    numbers = list(dict.fromkeys(map(int, devices.split(","))))
    if max(numbers) >= len(gpus):
        found = f"only GPU {listing(range(len(gpus)))}" if gpus else "no GPU"
        raise HparamError(f"--devices is {devices}, but {found} can be seen. Correct it.")
    if not _has_cuda():
        raise HparamError(f"--devices is {devices}, but CUDA's libraries are missing. {_INSTALL}")
    return [gpus[number] for number in numbers]


def _visible() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, in its order."""
    by_name = {}
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        listed = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=30)
        for index, uuid, memory in (line.split(", ") for line in listed.stdout.splitlines()):
            megabytes = int(memory) if memory.isdecimal() else None
            by_name[index] = by_name[uuid] = Gpu(uuid, uuid, megabytes)

    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None or not by_name:
        return list(dict.fromkeys(by_name.values()))

    names = [name.strip() for name in allowed.split(",")]
    return [
        by_name[name]._replace(name=name) if name in by_name else Gpu(name, name, None)
        for name in names
        if name in by_name or name.startswith(("GPU-", "MIG-"))
    ]


def _has_cuda() -> bool:
    from_pip = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    return bool(from_pip or ctypes.util.find_library("cudnn"))
