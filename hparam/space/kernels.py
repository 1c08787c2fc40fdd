"""Fixed features of a signal: how often each of many dilated kernels exceeds a threshold.

This is MiniRocket's idea (Dempster, Schmidt and Webb, 2021). Nothing is learnt, so it cannot
overfit. `ops` is numpy where the thresholds are drawn, and `keras.ops` in a model.

Stored models depend on every constant and every draw here.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.schema.statistics import KernelFeatures

_N_TAPS = 9
_N_DILATIONS = 12
_N_THRESHOLDS = 3
_MAX_POSITIONS = 384
_N_DRAWS = 2000
_N_POOLED = 20  # A threshold is the mean of so many similar responses, and so is no one row's.
_MIN_SOFTNESS = 1e-3
_MIN_SPREAD = 2e-3
_NORM = 4.0  # Of a row's features. One learning rate then suits this body and the others.

_KERNELS = np.array(
    [
        [2 if tap in peaks else -1 for tap in range(_N_TAPS)]
        for peaks in itertools.combinations(range(_N_TAPS), 3)
    ],
    np.float32,
)
"""(84, taps): every way to place three peaks. Each adds up to 0, and so ignores the level."""


def fit_kernels(signals: NDArray[np.float32]) -> KernelFeatures:
    """Draw the thresholds from the responses to some scaled (rows, steps, channels)."""
    random, thresholds, softnesses = np.random.RandomState(0), [], []
    for taps, weights in _dilations(np, signals):
        rows, positions = (random.randint(n, size=_N_DRAWS) for n in taps.shape[:2])
        responses = taps[rows, positions] @ weights
        min_softness = _MIN_SOFTNESS * (np.abs(responses).mean(axis=0) + 0.01)
        for drawn in responses[:_N_THRESHOLDS]:
            distances = np.abs(responses - drawn)
            nearest = distances.argpartition(_N_POOLED, axis=0)[:_N_POOLED]
            thresholds.append(np.take_along_axis(responses, nearest, axis=0).mean(axis=0))
            softnesses.append(min_softness + np.quantile(distances, 0.05, axis=0))

    steps = {"thresholds": np.ravel(thresholds).tolist()}
    steps["softnesses"] = np.ravel(softnesses).tolist()
    pieces = np.array_split(signals, len(signals) // 16 + 1)
    features = np.concatenate([_shares(np, piece, **steps) for piece in pieces])
    spreads = features.std(axis=0) + _MIN_SPREAD
    return KernelFeatures(**steps, means=features.mean(axis=0).tolist(), spreads=spreads.tolist())


def kernel_features(ops: Any, signals: Any, fitted: KernelFeatures) -> Any:
    """Return standardised (rows, features) for scaled (rows, steps, channels)."""
    means, spreads = np.array([fitted.means, fitted.spreads], np.float32)
    factors = np.float32(_NORM / len(means) ** 0.5) / spreads
    return (_shares(ops, signals, fitted.thresholds, fitted.softnesses) - means) * factors


def _shares(ops: Any, signals: Any, thresholds: list[float], softnesses: list[float]) -> Any:
    """Return (rows, features): -1 if a threshold is never exceeded, and 1 if it always is."""
    shape = (2, -1, _N_THRESHOLDS * len(_KERNELS))
    by_dilation = zip(*np.array([thresholds, softnesses], np.float32).reshape(shape), strict=True)

    shares = []
    for (taps, weights), (own, soft) in zip(_dilations(ops, signals), by_dilation, strict=True):
        # A tap that is always 1 subtracts the thresholds, which saves a pass over the responses.
        affine = np.vstack([np.tile(weights, _N_THRESHOLDS), -own]) / soft
        extended = ops.concatenate([taps, ops.ones_like(taps[:, :, :1])], axis=2)
        signs = ops.tanh(ops.matmul(ops.reshape(extended, [-1, len(affine)]), affine))
        shares.append(ops.mean(ops.reshape(signs, [-1, taps.shape[1], len(own)]), axis=1))
    return ops.concatenate(shares, axis=1)


def _dilations(ops: Any, signals: Any) -> Iterator[tuple[Any, NDArray[np.float32]]]:
    """Yield what the kernels read, (rows, positions, taps), and their weights, (taps, kernels).

    A long signal is read at only some of its steps.
    """
    n_steps, n_channels = signals.shape[1:]
    random = np.random.RandomState(0)
    widest = max((n_steps - 1) / (_N_TAPS - 1), 1)
    for dilation in np.unique(np.geomspace(1, widest, _N_DILATIONS).astype(int)):
        reach = int(dilation) * (_N_TAPS // 2)
        positions = np.sort(random.permutation(n_steps)[:_MAX_POSITIONS])
        taps = (positions[:, None] + dilation * np.arange(_N_TAPS)).astype(np.int32)
        padded = ops.pad(signals, [(0, 0), (reach, reach), (0, 0)])
        read = ops.take(padded, taps.ravel(), axis=1)

        # Each kernel adds up a few channels: its own, and about one more.
        is_used = random.rand(n_channels, len(_KERNELS)) < 1 / n_channels
        is_used[np.arange(len(_KERNELS)) % n_channels, np.arange(len(_KERNELS))] = True
        weights = (_KERNELS.T[:, None] * is_used).reshape(-1, len(_KERNELS))
        yield ops.reshape(read, [-1, len(positions), len(weights)]), weights
