"""Rebuilds a trained model from Keras's own layers, so that it loads without hparam.

hparam's layers are faster on a CPU, but only hparam can load them. Every export is compared with
the trained model, so a difference between the two versions is always found.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from numpy.typing import NDArray

from hparam.models import heads
from hparam.models.dense import Dense, Members
from hparam.models.embeddings import Embedding, EmbeddingSum, Fourier, Periodic, Piecewise
from hparam.models.layers import Dropout
from hparam.models.target_encoding import TargetEncoding, features_of
from hparam.models.tokens import ItemBias, ItemDense, ItemMix


def portable_copy(model: keras.Model) -> keras.Model:
    """Copy a built-in model of one fold into Keras's own layers. The original is changed."""
    return keras.models.clone_model(model, clone_function=lambda x: x, call_function=_apply_copy)


def _apply_copy(layer: keras.Operation, *arguments: Any, **options: Any) -> KerasTensor:
    """Apply the standard layers that do what `layer` does, with its weights."""
    if not isinstance(layer, keras.Layer):
        return layer(*arguments, **options)

    (x,) = arguments
    weights = layer.get_weights()
    match layer:
        case Dropout():
            return layers.Dropout(layer.rate)(x)
        case layers.Activation():
            return layer.activation(x)
        case Dense():
            return layer.activation(_apply(weights, layers.Dense(len(weights[1])), x))
        case layers.Dense() | layers.Conv1D() | layers.Conv2D():
            activation = layer.activation  # It may be our own function, which cannot be saved.
            layer.activation = keras.activations.linear
            return activation(_apply(weights, type(layer).from_config(layer.get_config()), x))
        case Embedding():
            return _look_up(weights[0], x)
        case EmbeddingSum():
            return ops.sum(_look_up(weights[0], x[0]) * ops.expand_dims(x[1], 2), axis=1)
        case TargetEncoding():  # Adding `own`, which is 0, keeps that input part of the model.
            features = _look_up(np.asarray(features_of(weights[0])), x[0])
            return layers.Flatten()(features + ops.expand_dims(x[1], 1))
        case Piecewise():
            return _piecewise(layer, *x)
        case Fourier():
            shape = (len(layer.columns), 1)
            frequencies, phases = (
                np.tile(y, shape) for y in (layer.angular_frequencies, layer.phases)
            )
            return _waves(x, layer.columns, frequencies, phases, weights[0])
        case Periodic():
            frequencies, phases, mixtures = weights
            return _waves(x, layer.columns, 2 * math.pi * frequencies[:, 0], phases[:, 0], mixtures)
        case Members():  # In the copy, members have their own axis, after the rows.
            copies = _einsum("bf,mf->bmf", x, weights[0].reshape(-1, x.shape[1]))
            return _apply_copy(layer.first, copies)
        case heads.RowHead():
            bias, kernel = weights
            if kernel.ndim == 2:
                return _apply([kernel, bias], layers.Dense(len(bias)), x)
            return _einsum("bmw,mwo->bo", x, kernel / len(kernel), bias)
        case ItemDense():
            return _for_tokens(layer, ops.concatenate(x, 0))
        case ItemBias() | ItemMix() | heads.ItemHead():
            return _for_tokens(layer, x)
    return layer(x)


def _apply(weights: list[NDArray[Any]], layer: keras.Layer, x: KerasTensor) -> KerasTensor:
    output = layer(x)
    layer.set_weights(weights)
    return output


def _look_up(table: NDArray[Any], ids: KerasTensor) -> KerasTensor:
    rows = table.reshape(-1, table.shape[-1])
    return _apply([rows], layers.Embedding(*rows.shape), ids)


def _einsum(equation: str, x: KerasTensor, kernel: NDArray[Any], bias: Any = None) -> KerasTensor:
    """Apply an `EinsumDense` with these weights. A bias covers the last axes of the result."""
    operands, result = equation.split("->")
    sizes = dict(zip(operands.replace(",", ""), (*x.shape, *kernel.shape), strict=True))
    bias_axes = None if bias is None else result[-bias.ndim :]
    layer = layers.EinsumDense(equation, [sizes[axis] for axis in result[1:]], bias_axes=bias_axes)
    return _apply([kernel] if bias is None else [kernel, bias], layer, x)


def _piecewise(layer: Piecewise, values: KerasTensor, bins: Any, fractions: Any) -> KerasTensor:
    heights, rises = map(np.asarray, layer.heights_and_rises())
    columns = ops.take(values, np.array(layer.columns), 1)
    lines = _einsum("bc,cf->bcf", columns, layer.get_weights()[1])
    curves = _look_up(heights, bins) + _look_up(rises, bins) * ops.expand_dims(fractions, 2)
    return layers.Flatten()(lines + curves)


def _waves(values: KerasTensor, columns: list[int], *weights: NDArray[Any]) -> KerasTensor:
    angular_frequencies, phases, mixtures = weights
    chosen = ops.take(values, np.array(columns), 1)
    angles = _einsum("bc,cw->bcw", chosen, angular_frequencies, phases)
    return layers.Flatten()(_einsum("bcw,cwf->bcf", ops.cos(angles), mixtures))


def _for_tokens(layer: keras.Layer, tokens: KerasTensor) -> KerasTensor:
    weights = layer.get_weights()
    x = ops.transpose(tokens, [1, 2, 0])  # (rows, items, width)
    n_items, width = x.shape[1:]
    if isinstance(layer, heads.ItemHead):
        bias, kernel = weights
        return layers.Flatten()(_einsum("biw,ow->bio", x, kernel, bias.reshape(n_items, -1)))

    if isinstance(layer, ItemDense):
        x = _einsum("biw,ow->bio", x, *weights[::-1])
    elif isinstance(layer, ItemBias):
        x = _einsum("biw,w->biw", x, np.ones(width), weights[0][:, 0].T)
    else:
        groups = ops.reshape(x, [-1, n_items, len(weights[0]), width // len(weights[0])])
        mixtures = weights[0] + (np.eye(n_items) if layer.is_residual else 0)
        x = ops.reshape(_einsum("bigw,gij->bjgw", groups, mixtures), [-1, n_items, width])
    return ops.transpose(x, [2, 0, 1])
