"""Places a program's working buffers on the stack. Those that are never in use at once overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hparam.exporting.c.program import Step
from hparam.exporting.c.tensors import Buffer


@dataclass(frozen=True)
class Memory:
    starts: dict[Buffer, int]
    """Where each buffer is in the array for its dtype."""
    sizes: dict[np.dtype[Any], int]
    """The length of each of those arrays."""

    @property
    def n_bytes(self) -> int:
        return sum(dtype.itemsize * size for dtype, size in self.sizes.items())


def plan_memory(steps: Sequence[Step]) -> Memory:
    """Give each buffer, at its first use, the first gap that it fits."""
    last_use = {view.buffer: i for i, step in enumerate(steps) for view in step.views}
    memory, in_use = Memory({}, {}), list[Buffer]()
    for i, step in enumerate(steps):
        buffer = step.views[0].buffer
        if buffer.address or buffer in memory.starts:
            continue

        in_use = [each for each in in_use if last_use[each] >= i]
        start = 0
        for other in sorted(in_use, key=memory.starts.__getitem__):
            if other.dtype == buffer.dtype and memory.starts[other] < start + buffer.size:
                start = memory.starts[other] + other.size
        in_use.append(buffer)
        memory.starts[buffer] = start
        memory.sizes[buffer.dtype] = max(memory.sizes.get(buffer.dtype, 0), start + buffer.size)
    return memory
