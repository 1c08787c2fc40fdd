"""Estimates what a network costs from its graph, so that no decision has to read a clock."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from hparam.models.network import Network

_PROBE_ROWS = 256
_PRODUCTS = {"MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}
_FREE = {"Const", "Identity", "Placeholder", "ReadVariableOp", "Reshape", "ExpandDims", "Squeeze"}

# The unit is the time of one multiply-add in a large matrix product. See benchmarks/compilers.py.
_PER_VALUE = 20
_PER_OPERATION = 200_000
_COMPILING_PER_OPERATION = 1.5e9
_XLA_SAVING = 0.25
_LONG_PRODUCT = 100  # Terms in each sum.


@dataclass(frozen=True, kw_only=True, slots=True)
class Cost:
    """The cost of a network's forward pass. Training costs about three times as much."""

    n_operations: int
    multiply_adds_per_row: float
    values_per_row: float
    """How many numbers the operations write."""
    suits_xla: bool
    """False with convolutions or long products, which XLA runs more slowly than TensorFlow."""

    @classmethod
    def of(cls, network: Network) -> Self:
        arrays = {name: network.schema.arrays[name] for name in network.schema.served_arrays}
        specs = {
            name: tf.TensorSpec([_PROBE_ROWS, *array.shape], np.dtype(array.dtype).name)
            for name, array in arrays.items()
        }
        function = tf.function(network.predict_by_fold, autograph=False)
        graph = function.get_concrete_function(specs).graph
        operations = [each for each in graph.get_operations() if each.type not in _FREE]
        heavy = [each for each in operations if each.type in _PRODUCTS | _CONVOLUTIONS]
        written = [tensor for each in operations for tensor in each.outputs]
        multiply_adds = sum(map(_multiply_adds, heavy))
        are_long = multiply_adds > _LONG_PRODUCT * sum(_size(each.outputs[0]) for each in heavy)
        return cls(
            n_operations=len(operations),
            multiply_adds_per_row=multiply_adds / _PROBE_ROWS,
            values_per_row=sum(map(_size, written)) / _PROBE_ROWS,
            suits_xla=not (are_long or any(each.type in _CONVOLUTIONS for each in heavy)),
        )

    def per_row(self, batch_size: int) -> float:
        return self.multiply_adds_per_row + self._overhead(batch_size)

    def rows_to_repay_xla(self, batch_size: int) -> float:
        """Return after how many rows XLA's fused operations have repaid the time to compile."""
        if not self.suits_xla:
            return math.inf
        saving = 3 * _XLA_SAVING * self._overhead(batch_size)
        return _COMPILING_PER_OPERATION * self.n_operations / saving

    def _overhead(self, batch_size: int) -> float:
        return _PER_VALUE * self.values_per_row + _PER_OPERATION * self.n_operations / batch_size


def _size(tensor: tf.Tensor) -> int:
    return int(tensor.shape.num_elements() or 0)


def _multiply_adds(operation: tf.Operation) -> float:
    left, right, output = _size(operation.inputs[0]), operation.inputs[1], operation.outputs[0]
    if not (_size(output) and _size(right)):  # A user's model may hide its shapes.
        return 0
    if operation.type in _CONVOLUTIONS:
        return float(_size(output) * _size(right) / output.shape[-1])

    # For b products of (m, k) by (k, n), the three sizes multiply to b * (b m k n) squared.
    n_products = math.prod(right.shape[:-2])
    return math.sqrt(left * _size(right) * _size(output) / n_products)
