"""Decides whether a model is large enough to train faster on a GPU than on the CPU's cores.

A step is hundreds of operations, and a GPU takes some milliseconds to launch them, however small
they are. The limits here are estimates from that. They have not been measured on a GPU.
"""

from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.space.architecture import Architecture
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel

_MIN_STEP_COST = 1e9  # In multiply-adds. One core takes about ten times as long as the launches.
_MIN_GRID_VALUES = 256


def repays_gpu(
    schema: Schema, statistics: Statistics, params: Params, batch_size: int, n_folds: int
) -> bool:
    """Judge a built-in model: an MLP by the cost of its step, and any other by its rows' size."""
    if statistics.kind == "flat":
        model = FlatModel.of(Architecture(schema, statistics, params))
        return batch_size * model.cost_per_row(batch_size, n_folds) >= _MIN_STEP_COST

    dense = [name for name in schema.inputs if name not in schema.sparse_pairs]
    return sum(schema.arrays[name].size for name in dense) >= _MIN_GRID_VALUES
