"""Measures each window of a forecast by its own size, so that a small series counts like a large.

`ops` is numpy where the balance is fitted, and `keras.ops` in a model.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from hparam.base.records import Record
from hparam.schema.kinds import Floats, Tensor

_ROUNDING = 1e-6  # A window that varies by less than this share of its level is flat.
_FLAT_SIZE = 0.01  # As a share of the window's level, or of the whole spread if that is less.
_FLOORS = np.logspace(2, -10, 25)
_MIN_GAIN = 0.1


class Window(NamedTuple):
    """Some windows, with their gaps filled. `last` and `size` are (rows, 1, channels)."""

    scaled: Tensor
    """(rows, steps, channels): each window less its mean, over its `size`."""
    last: Tensor
    size: Tensor
    """The window's standard deviation, over that of all the training targets. 0 only for zeros."""
    height: Tensor
    """The window's mean over its standard deviation, in the shape of `size`."""
    presence: Tensor
    """In the shape of `scaled`: 1 for a value, and 0 where a gap was filled."""

    @classmethod
    def of(cls, ops: Any, values: Tensor, mean: Floats, spread: Floats) -> Self:
        """Measure (rows, steps, channels), given each channel's mean and spread in training.

        A window without any value is taken to lie at that mean.
        """
        mean, spread = mean.astype(np.float32), spread.astype(np.float32)
        is_missing = ops.isnan(values)
        values = ops.where(is_missing, mean, values)
        presence = ops.where(is_missing, 0.0, ops.ones_like(values))
        times = ops.ones_like(values) * np.arange(values.shape[1], dtype=np.float32)[:, None]

        # Distances from the window's own last value lose no digits to a larger series.
        waited = times - ops.max(times * presence, axis=1, keepdims=True, initial=0.0)
        latest = ops.sum(ops.where(ops.equal(waited, 0), values, 0.0), axis=1, keepdims=True)
        offsets = (values - latest) / spread * presence
        offsets = ops.where(is_missing, _guesses(ops, offsets, presence, waited), offsets)

        centred = offsets - ops.mean(offsets, axis=1, keepdims=True)
        deviation = ops.sqrt(ops.mean(centred * centred, axis=1, keepdims=True))
        level = ops.abs(latest) / spread
        is_flat = deviation <= _ROUNDING * level
        size = ops.where(is_flat, _FLAT_SIZE * ops.minimum(level, 1.0), deviation)
        divisor = ops.where(size > 0, size, 1.0)
        height = (latest / spread + ops.mean(offsets, axis=1, keepdims=True)) / divisor
        return cls(centred / divisor, latest + offsets[:, -1:] * spread, size, height, presence)


def _guesses(ops: Any, offsets: Tensor, presence: Tensor, waited: Tensor) -> Tensor:
    """Return a line through the values that are present. After the last, it starts from that one.

    `offsets` and `waited` are each step's distance from the last value, in size and in time.
    """

    def total(x: Tensor) -> Tensor:
        return ops.sum(x, axis=1, keepdims=True)

    n_present = ops.maximum(total(presence), 1.0)
    times = waited - total(waited * presence) / n_present
    n_missing = total(1 - presence)  # With it, a few values cannot tilt a long gap.
    slope = total(times * offsets) / (total(times * times * presence) + n_missing * n_missing + 1)
    return ops.where(waited > 0, slope * waited, total(offsets) / n_present + slope * times)


class Balance(Record):
    """How a forecast's errors grow with its window's size. Each list has a value per channel.

    Their variance is taken to be `factor * (size² + floor²)` times their overall mean square.
    Dividing by it lets every series teach the model, and leaves the mean loss as it was.
    """

    floors: list[float]
    factors: list[float]

    @classmethod
    def fit(cls, sizes: Floats, squares: Floats) -> Self | None:
        """Fit (windows, channels) of sizes and squared errors. Return None if they are unrelated.

        The floors are those of the highest likelihood. So where quiet windows are followed by
        jumps, they stay high.
        """
        floors, factors = [], []
        for own_sizes, own_squares in zip(sizes.T, squares.T, strict=True):
            floor, factor = _most_likely(own_sizes[own_sizes > 0], own_squares[own_sizes > 0])
            floors.append(floor)
            factors.append(factor)
        return cls(floors=floors, factors=factors) if min(floors) < _FLOORS[0] else None

    def units(self, ops: Any, sizes: Tensor) -> Tensor:
        """Return the error that counts as 1 after each window, in the units of `sizes`."""
        floors, factors = np.array([self.floors, self.factors], np.float32)
        return ops.where(sizes > 0, ops.sqrt((sizes * sizes + floors**2) * factors), 1.0)


def _most_likely(sizes: Floats, squares: Floats) -> tuple[float, float]:
    """Return one channel's floor and factor. The highest floor weighs all windows alike."""
    if not squares.any():
        return float(_FLOORS[0]), float(_FLOORS[0] ** -2)

    variances = sizes**2 + _FLOORS[:, None] ** 2
    factors = (squares / variances).mean(axis=1) / squares.mean()
    costs = np.log(factors) + np.log(variances).mean(axis=1)
    best = costs.argmin() if costs.min() < costs[0] - _MIN_GAIN else 0
    return float(_FLOORS[best]), float(factors[best])
