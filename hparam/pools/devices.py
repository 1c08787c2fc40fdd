"""Finds this machine's GPUs without loading TensorFlow, and assigns them to workers."""

import logging
import math
import os
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from hparam.base.errors import HparamError, how_to_install, listing, option, setting
from hparam.policy.gpu import repays_gpu
from hparam.pools.local import LocalPool
from hparam.pools.pool import run_alone
from hparam.pools.resources import Resources
from hparam.runs.protocol import GpuFeatures, GpuTask, Placement, own_rank
from hparam.schema.statistics import Statistics
from hparam.settings.settings import GpuSettings, Settings
from hparam.space.parameters import Params
from hparam.study.records import StudyRecord, TrainingRecord

log = logging.getLogger(__name__)

AnyRun = TypeVar("AnyRun", StudyRecord, TrainingRecord)

_QUERY = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
_TRYING_SECONDS = 120
_INSTALL = how_to_install("gpu")


class Gpu(NamedTuple):
    name: str
    """Its name for CUDA_VISIBLE_DEVICES."""
    uuid: str
    megabytes: int | None


def settled(record: AnyRun, statistics: Statistics, resources: Resources) -> AnyRun:
    """Return a new run's record with the precision of its devices. Refuse XLA that it can't use."""
    _require_compilable(record)
    has_bfloat16 = resources.has_bfloat16
    with suppress(HparamError):  # A cluster may have the GPUs that this machine lacks.
        gpus = _named(suited(record, statistics).devices)
        if gpus and isinstance(found := _tried(gpus), GpuFeatures):
            has_bfloat16 = found.has_bfloat16

    precision = record.settings.optimizer.precision
    if precision == "auto":  # Without instructions for it, bfloat16 is slower.
        precision = "bfloat16" if has_bfloat16 else "float32"
    return record.model_copy(update={"precision": precision})


def suited(record: StudyRecord | TrainingRecord, statistics: Statistics) -> Settings:
    """Return a run's settings, with the CPU in place of `auto` if its model is small."""
    settings = record.settings
    is_automatic = settings.devices == "auto" and settings.gpu == GpuSettings()
    if not is_automatic or settings.code.model or own_rank()[1] > 1:  # Hosts must decide alike.
        return settings

    if isinstance(record, StudyRecord):
        params = Params.at(record.search_space.default_point)
    else:
        params = record.params
    if repays_gpu(record.data_schema, statistics, params, record.plan.batch_size, record.n_folds):
        return settings
    return settings.model_copy(update={"devices": "cpu"})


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
    gpus = _chosen(settings.devices)
    n_replicas = max(len(gpus), n_cpu_devices) * own_rank()[1]
    if n_replicas > 1 and settings.optimizer.compiler == "xla":
        raise _no_xla(f"on {n_replicas} devices at once", f"Give {option('devices')} just one")
    placement = _on(gpus, settings)
    return placement.model_copy(update={"n_cpu_devices": n_cpu_devices, "n_threads": n_cores})


def _require_compilable(record: StudyRecord | TrainingRecord) -> None:
    settings = record.settings
    if settings.optimizer.compiler != "xla":
        return
    if record.n_folds > 1:
        raise _no_xla(f"{record.n_folds} folds", f"Add {setting('folds', 1)}")
    if record.data_schema.sparse_pairs and not settings.code.model:
        raise _no_xla("on sparse rows", "Give dense rows")


def _no_xla(what: str, cure: str) -> HparamError:
    return HparamError(
        f"optimizer.compiler is xla, but hparam cannot train {what} with XLA. {cure}, or start "
        f"with {setting('optimizer.compiler', 'auto')}."
    )


def _on(gpus: Sequence[Gpu], settings: Settings) -> Placement:
    megabytes = None
    if gpus and settings.gpu.memory_fraction:
        smallest = min(gpu.megabytes or 0 for gpu in gpus)
        if not smallest:
            raise HparamError("The GPU's memory is not known, so leave out gpu.memory_fraction.")
        megabytes = math.ceil(smallest * settings.gpu.memory_fraction)
    return Placement(gpus=[gpu.name for gpu in gpus], gpu_megabytes=megabytes)


def _chosen(devices: str) -> tuple[Gpu, ...]:
    """Return the GPUs to use. If they do not work, `auto` takes none, and numbers are refused."""
    gpus = _named(devices)
    if not gpus or isinstance(failure := _tried(gpus), GpuFeatures):
        return gpus
    if devices != "auto":
        raise HparamError(f"{failure} To do without it, add {option('devices', 'cpu')}. {_INSTALL}")
    log.warning(f"{failure} The CPU trains instead. {_INSTALL}")
    return ()


def _named(devices: str) -> tuple[Gpu, ...]:
    if devices.startswith("cpu"):
        return ()

    gpus = _visible()
    if devices == "auto":
        return tuple(gpus)

    numbers = list(dict.fromkeys(map(int, devices.split(","))))
    if max(numbers) >= len(gpus):
        found = f"only GPU {listing(range(len(gpus)))}" if gpus else "no GPU"
        raise HparamError(f"{option('devices')} is {devices}, but {found} can be seen. Correct it.")
    return tuple(gpus[number] for number in numbers)


@cache
def _tried(gpus: tuple[Gpu, ...]) -> GpuFeatures | str:
    """Start a worker on some GPUs. Return what they can do, or else why they cannot be used."""
    placement = Placement(gpus=[gpu.name for gpu in gpus])
    with closing(LocalPool([placement], Path(os.devnull), _TRYING_SECONDS)) as pool:
        try:
            return run_alone(pool, GpuTask(), GpuFeatures)
        except HparamError as error:
            return f"A test of the GPU failed: {str(error).rstrip('.')}."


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
