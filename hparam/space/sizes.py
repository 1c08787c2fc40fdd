"""The sizes of the built-in model's parts, which a search must know before it builds one."""

import math
from dataclasses import dataclass
from typing import Self

from hparam.schema.schema import Schema
from hparam.schema.statistics import Knots, Statistics
from hparam.space.parameters import Params

N_WAVES = 16

_EMBEDDING_SIZE = 8
_FULL_SIZE_COLUMNS = 32  # More columns than this share the features that this many would get.

# What the parts of a step take, counted in the multiply-adds of a large matrix product.
_PER_UNIT = {"relu": 150, "leaky_relu": 160, "elu": 170, "gelu": 330, "mish": 330}
_PER_OTHER_UNIT = 210
_PER_FEATURE = 80
_PER_NUMBER_WEIGHT = 5
_PER_WEIGHT = 120
_PER_SCALED_WEIGHT = 100
_PER_MUON_TERM = 10
_PER_STEP = 3e7


def number_size(params: Params, n_columns: int) -> int:
    """Return how many features each of an input's continuous columns gets."""
    size = params.embedding_size or _EMBEDDING_SIZE
    return min(max(_FULL_SIZE_COLUMNS * size // n_columns, 2), size)


def category_size(params: Params, n_columns: int) -> int:
    return number_size(params, n_columns) if params.embedding_size else _EMBEDDING_SIZE


def n_slots(knots: list[Knots]) -> int:
    """Return how many bin numbers each column takes up. The search needs a power of two."""
    return 1 << (max(len(column.values) for column in knots) - 1).bit_length()


def is_flat(schema: Schema, statistics: Statistics) -> bool:
    """Return whether the built-in model is only embeddings of columns and an MLP."""
    return not (statistics.has_grid or schema.sparse_pairs or schema.windows)


@dataclass(frozen=True, kw_only=True, slots=True)
class FlatModel:
    """The sizes of one fold's built-in model, for data that `is_flat`."""

    params: Params
    n_features: int
    n_number_weights: int
    n_category_weights: int
    n_totals: int
    """Of a target encoding. They are stored, but not trained."""
    n_outputs: int

    @classmethod
    def of(cls, schema: Schema, statistics: Statistics, params: Params) -> Self:
        n_features = n_number_weights = n_category_weights = n_totals = 0
        for name in schema.inputs:
            array = schema.arrays[name]
            if array.categories:
                columns = dict(enumerate(array.categories))
                if params.category_encoding == "target" and (
                    crosses := statistics.crosses.get(name)
                ):
                    columns = {
                        i: x for i, x in columns.items() if i not in crosses.replaced_columns
                    }
                    n_features += 2 * len(crosses.pairs)
                    n_totals += 2 * len(crosses.keys)
                size = category_size(params, max(len(columns), 1))
                n_features += size * len(columns)
                n_category_weights += size * sum(len(names) + 1 for names in columns.values())
                continue

            n_features += array.size * (2 if array.missing else 1)
            knots = statistics.inputs[name].knots
            if knots and params.embedding != "none":
                size = number_size(params, len(knots))
                n_features += size * len(knots)
                n_number_weights += len(knots) * _weights_per_column(params, knots, size)
        return cls(
            params=params,
            n_features=n_features,
            n_number_weights=n_number_weights,
            n_category_weights=n_category_weights,
            n_totals=n_totals,
            n_outputs=sum(math.prod(head.output_shape) for head in schema.heads.values()),
        )

    @property
    def kernels(self) -> list[tuple[int, int]]:
        """The shapes of the hidden layers' matrices."""
        width = self.params.width
        return [(self.n_features, width), *[(width, width)] * (self.params.depth - 1)]

    @property
    def n_parameters(self) -> int:
        width, members = self.params.width, self.params.members
        n_scales = members * self.n_features if members > 1 else 0
        n_hidden = sum((n_inputs + 1) * width for n_inputs, _ in self.kernels)
        n_head = (members * width + 1) * self.n_outputs
        n_inputs = self.n_number_weights + self.n_category_weights + self.n_totals
        return n_inputs + n_scales + n_hidden + n_head

    def cost_per_row(self, batch_size: int, n_folds: int) -> float:
        """Estimate the time to train all the folds on a row, counted in multiply-adds."""
        params = self.params
        products = sum(map(math.prod, self.kernels)) + params.width * self.n_outputs
        per_unit = _PER_UNIT.get(params.activation, _PER_OTHER_UNIT)
        per_member = 3 * products + per_unit * params.depth * params.width
        per_row = params.members * per_member + _PER_FEATURE * self.n_features
        per_row += _PER_NUMBER_WEIGHT * min(self.n_number_weights, 32 * self.n_features)

        per_step = _PER_WEIGHT * (self.n_parameters - self.n_totals)
        if params.members > 1:
            per_step += _PER_SCALED_WEIGHT * params.members * self.n_features * params.width
        if params.optimizer == "muon":
            per_step += _PER_MUON_TERM * sum(min(x) * math.prod(x) for x in self.kernels)
        return n_folds * (per_row + per_step / batch_size) + _PER_STEP / batch_size


def _weights_per_column(params: Params, knots: list[Knots], size: int) -> int:
    if params.embedding == "piecewise":
        coarse = [each.coarsened(params.bins) for each in knots] if params.bins else knots
        return (n_slots(coarse) + 1) * size
    return N_WAVES * (size + 2 if params.embedding == "periodic" else size)
