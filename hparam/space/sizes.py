"""Estimates the built-in model's size and cost without building it, as a search must."""

import math
from dataclasses import dataclass
from typing import Self

from hparam.schema.statistics import Knots
from hparam.space.architecture import Architecture
from hparam.space.parameters import Params

N_WAVES = 16

_FULL_SIZE_COLUMNS = 32  # More columns than this share the features that this many would get.
_SPARSE_FEATURES = 16
_MAX_SPARSE_WEIGHTS = 2**23  # Every trial's export holds the table, so a huge one gets narrower.
_KERNEL_RESPONSES = 1024  # At each step of a signal, for the dilations that run side by side.

# What the parts of a step take, counted in the multiply-adds of a large matrix product.
_PER_VALUE = 200  # For a feature or a hidden unit, in one row.
_PER_WEIGHT = 300
_PER_STEP = 4e7


def column_size(params: Params, n_columns: int) -> int:
    """Return how many features the embedding gives each of an input's columns."""
    size = params.embedding_size
    return min(max(_FULL_SIZE_COLUMNS * size // n_columns, 2), size)


def category_size(architecture: Architecture, name: str) -> int:
    n_columns = max(len(architecture.embedded_categories(name)), 1)
    return architecture.statistics.category_size or column_size(architecture.params, n_columns)


def sparse_size(n_ids: int) -> int:
    return min(max(_MAX_SPARSE_WEIGHTS // n_ids, 4), _SPARSE_FEATURES)


def n_slots(knots: list[Knots]) -> int:
    """Return how many bin numbers each column takes up. The search needs a power of two."""
    return 1 << (max(len(column.values) for column in knots) - 1).bit_length()


def values_per_row(architecture: Architecture) -> int:
    """Return about how many numbers a row takes in the embeddings, one layer and the heads."""
    schema, params = architecture.schema, architecture.params
    n_values = params.members * params.width + schema.n_outputs
    for name in schema.inputs:
        array, numbers = schema.arrays[name], architecture.statistics.inputs.get(name)
        if array.sparse:
            n_values += array.size * sparse_size(array.sparse.n_ids)
        elif numbers is None:
            n_values += array.size * category_size(architecture, name)
        elif numbers.layout.grid:
            is_fixed = architecture.bodies[name].has_fixed_features
            per_position = _KERNEL_RESPONSES if is_fixed else params.width
            n_values += array.size + numbers.layout.n_positions * per_position
        elif numbers.knots and params.embedding != "none":
            n_waves = N_WAVES if params.embedding == "periodic" else 0  # Folds share fixed waves.
            n_values += array.size * (1 + n_waves + column_size(params, len(numbers.knots)))
        else:
            n_values += array.size
    return n_values


@dataclass(frozen=True, kw_only=True, slots=True)
class FlatModel:
    """The exact sizes of one fold's model, where the kind of the data is `flat`."""

    params: Params
    n_features: int
    n_number_weights: int
    n_category_weights: int
    n_totals: int
    """Of a target encoding. They are stored, but not trained."""
    n_outputs: int

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        schema, statistics, params = architecture.schema, architecture.binned, architecture.params
        n_features = n_number_weights = n_category_weights = n_totals = 0
        for name in schema.inputs:
            array = schema.arrays[name]
            if array.categories:
                columns = architecture.embedded_categories(name).values()
                size = category_size(architecture, name)
                n_features += size * len(columns)
                n_category_weights += size * sum(len(names) + 1 for names in columns)
                continue

            n_features += array.size * (2 if array.missing else 1)
            knots = statistics.inputs[name].knots
            if knots and params.embedding != "none":
                size = column_size(params, len(knots))
                n_features += size * len(knots)
                n_number_weights += len(knots) * _weights_per_column(params, knots, size)

        if architecture.counts_targets:
            n_features += sum(2 * len(crosses.pairs) for crosses in statistics.crosses.values())
            n_totals = sum(2 * len(crosses.keys) for crosses in statistics.crosses.values())
        return cls(
            params=params,
            n_features=n_features,
            n_number_weights=n_number_weights,
            n_category_weights=n_category_weights,
            n_totals=n_totals,
            n_outputs=schema.n_outputs,
        )

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """The shapes of the hidden layers' weights."""
        width = self.params.width
        return [(self.n_features, width), *[(width, width)] * (self.params.depth - 1)]

    @property
    def n_parameters(self) -> int:
        width, members = self.params.width, self.params.members
        n_scales = members * self.n_features if members > 1 else 0
        n_hidden = sum((n_inputs + 1) * width for n_inputs, _ in self.matrices)
        n_head = (members * width + 1) * self.n_outputs
        n_inputs = self.n_number_weights + self.n_category_weights + self.n_totals
        return n_inputs + n_scales + n_hidden + n_head

    def cost_per_row(self, batch_size: int, n_folds: int) -> float:
        """Estimate the time to train all the folds on a row, counted in multiply-adds."""
        params = self.params
        products = sum(map(math.prod, self.matrices)) + params.width * self.n_outputs
        n_values = self.n_features + params.members * params.depth * params.width
        per_row = 3 * params.members * products + _PER_VALUE * n_values
        per_step = _PER_WEIGHT * (self.n_parameters - self.n_totals)
        return n_folds * (per_row + per_step / batch_size) + _PER_STEP / batch_size


def _weights_per_column(params: Params, knots: list[Knots], size: int) -> int:
    if params.embedding == "piecewise":
        return (n_slots(knots) + 1) * size
    return N_WAVES * (size + 2 if params.embedding == "periodic" else size)
