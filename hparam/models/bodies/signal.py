"""A conv net that finds what a signal holds at every scale, wherever in time that is."""

import math

import keras
import numpy as np
from keras import KerasTensor, ops

from hparam.models.bodies import Output, Site
from hparam.models.convolutions import convolved
from hparam.models.layers import ACTIVATIONS, dropped
from hparam.space.parameters import Params

_FILTER_LENGTHS = (3, 11)
_MAX_FIRST_STEPS, _MAX_FINAL_STEPS = 128, 16
_LATEST_STEPS = 8
_MIN_VARIANCE = 1e-6


def build(signal: KerasTensor, site: Site) -> Output:
    if site.schema.windows:  # Pooling forgets when things happened, and the latest matter most.
        latest = keras.layers.Flatten()(signal[:, -_LATEST_STEPS:])
        summary = keras.layers.Concatenate()([_pooled_scales(signal, site.params), latest])
    else:
        summary = _pooled_scales(signal, site.params)
    return Output(dropped(summary, site.params.dropout))


def with_changes(signal: KerasTensor, site: Site) -> Output:
    """Also read each step's change, on a scale of its own. Fine texture is lost beside a trend."""
    changes = ops.pad(signal[:, 1:] - signal[:, :-1], [(0, 0), (1, 0), (0, 0)])
    scaling = keras.layers.BatchNormalization(epsilon=_MIN_VARIANCE, center=False, scale=False)
    return build(ops.concatenate([signal, scaling(changes)], axis=2), site)


def _pooled_scales(signal: KerasTensor, params: Params) -> KerasTensor:
    """Return (rows, features): each stage's results, pooled over time.

    A long signal is first cut into patches. Each stage halves the length, so its filters see twice
    as far. The `depth` - 1 residual layers go to the stages in turn, the cheapest first.
    """
    patches = _folded(signal, math.ceil(signal.shape[1] / _MAX_FIRST_STEPS))
    n_stages = max(math.ceil(math.log2(patches.shape[1] / _MAX_FINAL_STEPS)), 1)
    n_filters = math.ceil(params.width / len(_FILTER_LENGTHS))
    filtered = [convolved(patches, n_filters, x, use_bias=False) for x in _FILTER_LENGTHS]
    hidden = _normalised(ops.concatenate(filtered, axis=2), params)

    summaries = [ops.mean(hidden, axis=1), ops.max(hidden, axis=1)]
    for stage in range(n_stages):
        channels = params.width * (2 if stage >= n_stages - 2 else 1)
        hidden = _normalised(convolved(_folded(hidden, 2), channels, 3, use_bias=False), params)
        for _ in range(n_stages - 1 - stage, params.depth - 1, n_stages):
            hidden += _normalised(convolved(hidden, channels, 3, use_bias=False), params)
        summaries += [ops.mean(hidden, axis=1), ops.max(hidden, axis=1)]
    ramp = np.linspace(-1, 1, hidden.shape[1], dtype=np.float32)[:, None]
    summaries.append(ops.mean(hidden * ramp, axis=1))  # This tells early from late.
    return keras.layers.BatchNormalization()(ops.concatenate(summaries, axis=1))


def _folded(signal: KerasTensor, n_steps: int) -> KerasTensor:
    """Make every `n_steps` steps the channels of one. On a CPU, strides are twice as slow."""
    length = math.ceil(signal.shape[1] / n_steps)
    if n_missing := length * n_steps - signal.shape[1]:
        signal = ops.pad(signal, [(0, 0), (n_missing, 0), (0, 0)])
    return ops.reshape(signal, [-1, length, n_steps * signal.shape[2]])


def _normalised(x: KerasTensor, params: Params) -> KerasTensor:
    return ACTIVATIONS[params.activation](keras.layers.BatchNormalization()(x))
