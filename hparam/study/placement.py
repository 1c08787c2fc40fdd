"""The devices and threads that one worker process may use."""

from pydantic import Field

from hparam.base.records import Record


class Placement(Record):
    gpus: list[str] = Field(default_factory=list)
    """As CUDA_VISIBLE_DEVICES takes them."""
    gpu_megabytes: int | None = None
    """None lets the memory in use grow."""
    n_cpu_devices: int = 1
    n_threads: int = 1
