"""Builds the built-in model: a body for each input, an MLP that joins them, and the heads."""

from collections import defaultdict
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from hparam.models import bodies, convnets
from hparam.models.embeddings import EmbeddingSum, category_features, number_features
from hparam.models.encoders import Parts
from hparam.models.forecast import Past
from hparam.models.heads import ItemHead, RowHead
from hparam.models.layers import ACTIVATIONS, dropped
from hparam.models.mlp import Stack, residual_mlp
from hparam.models.target_encoding import TargetEncoding
from hparam.schema.layout import Layout
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.space.parameters import Params

_JOINED_WIDENING = 4
_LATEST_STEPS = 8


def built_in_model(
    schema: Schema,
    statistics: Statistics,
    params: Params,
    inputs: Mapping[str, Parts],
    stack: Stack,
) -> keras.Model:
    """Return a model from the flattened `inputs` to each head's flat logits, fold after fold.

    Only a flat model can hold several folds.
    """
    past = Past.of(schema, statistics, inputs) if schema.forecasts else None
    features: list[keras.KerasTensor] = []
    if schema.windows:
        grids = _window_channels(schema, statistics, params, inputs, past)
    else:
        features, grids = _group_inputs(schema, statistics, params, inputs, stack.n_folds)
    tokens = {}
    for layout, grid in grids.items():
        own, summary = _body(layout, grid, schema, params, stack.precision)
        features.append(summary)
        if own is not None:
            tokens[layout] = own

    mlp_params = params
    chosen = {each.layout.body for each in statistics.inputs.values()}
    if grids or "kernels" in chosen:  # One wider layer is enough to join the bodies' results.
        depth = params.depth if chosen == {"mlp"} else 1
        joining = {"depth": depth, "width": _JOINED_WIDENING * params.width, "members": 1}
        mlp_params = params.model_copy(update=joining)

    has_embeddings = not all(schema.arrays[name].is_dense for name in inputs)
    hidden = _joined(features)
    if has_embeddings or chosen not in ({"kernels"}, {"linear"}):
        hidden = residual_mlp(hidden, mlp_params, stack, may_start_at_zero=has_embeddings)

    # Add the features of the whole row to each token.
    for layout, own in tokens.items():
        if len(features) > 1 or layout.body != "mixer":
            context = bodies.to_tokens(keras.layers.Dense(own.shape[0])(hidden)[:, None])
            tokens[layout] = bodies.within_items(own + context, params)

    logits = {}
    if past:
        by_channel = [keras.ops.transpose(own, [1, 2, 0]) for own in tokens.values()]
        logits = past.logits(by_channel[0] if by_channel else hidden)
    for name, head in schema.heads.items():
        prior = statistics.heads[name]
        matching = [own for x, own in tokens.items() if x.matches(head) and not schema.windows]
        if matching:
            logits[name] = ItemHead(head, prior)(matching[0])
        elif name not in logits:
            logits[name] = RowHead(head, prior, mlp_params.members, stack.n_folds)(hidden)
    return keras.Model(tf.nest.flatten(inputs), [logits[name] for name in schema.heads])


def _window_channels(
    schema: Schema,
    statistics: Statistics,
    params: Params,
    inputs: Mapping[str, Parts],
    past: Past | None,
) -> dict[Layout, keras.KerasTensor]:
    """Join all the inputs as (rows, steps, channels), with those that are forecast first."""
    assert schema.windows
    n_steps = schema.windows.window
    layouts = [each.layout for each in statistics.inputs.values()]
    layout = layouts[0] if layouts else Layout(body="conv1d", grid=(n_steps,), channel_shape=())

    channels = [past.scaled] if past else []
    for name, parts in inputs.items():
        if categories := schema.arrays[name].categories:
            codes = keras.ops.reshape(parts["values"], [-1, len(categories)])
            embedded = category_features(codes, categories, params, n_folds=1)
            channels.append(keras.ops.reshape(embedded, [-1, n_steps, embedded.shape[1]]))
        elif name not in schema.forecasts.values():
            channels += [_channels_last(x, statistics.inputs[name].layout) for x in parts.values()]
    return {layout: _joined(channels)}


def _group_inputs(
    schema: Schema,
    statistics: Statistics,
    params: Params,
    inputs: Mapping[str, Parts],
    n_folds: int,
) -> tuple[list[keras.KerasTensor], dict[Layout, keras.KerasTensor]]:
    """Return flat features, and (rows, *grid, channels). Inputs on one grid share a body."""
    features = []
    grids: dict[Layout, list[keras.KerasTensor]] = defaultdict(list)
    for name, parts in inputs.items():
        if categories := schema.arrays[name].categories:
            codes = parts["values"]
            if "slots" in parts:
                crosses = statistics.crosses[name]
                encode = TargetEncoding(name, crosses, n_folds)
                features.append(encode([parts["slots"], parts["own"]]))
                kept = [i for i in range(len(categories)) if i not in crosses.replaced_columns]
                codes = keras.ops.take(codes, np.array(kept, np.int32), axis=1)
                categories = [categories[i] for i in kept]
            if categories:
                features.append(category_features(codes, categories, params, n_folds))
        elif sparse := schema.arrays[name].sparse:
            features.append(EmbeddingSum(sparse.n_ids)([parts["ids"], parts["values"]]))
        elif "features" in parts:
            features.append(dropped(parts["features"], params.dropout))
        elif (layout := statistics.inputs[name].layout).grid:
            shared = layout.model_copy(update={"channel_shape": ()})
            grids[shared] += [_channels_last(part, layout) for part in parts.values()]
        else:
            features += number_features(parts, statistics.inputs[name], params, n_folds)
    return features, {layout: _joined(parts) for layout, parts in grids.items()}


def _channels_last(x: keras.KerasTensor, layout: Layout) -> keras.KerasTensor:
    if layout.has_channels_first:
        return keras.ops.moveaxis(x, 1, -1)
    if len(layout.channel_shape) == 1:
        return x
    return keras.ops.reshape(x, [-1, *layout.grid, layout.n_channels])


def _body(
    layout: Layout, grid: keras.KerasTensor, schema: Schema, params: Params, precision: str
) -> tuple[keras.KerasTensor | None, keras.KerasTensor]:
    """Return a token for each position, if the body keeps them, and a summary of the row."""
    if layout.body == "linear":  # The other channels' latest values may lead the targets.
        return None, grid[:, -1]
    if layout.body == "mlp":
        return None, keras.layers.Flatten()(grid)
    if layout.body == "mixer":
        tokens = bodies.token_mixer(_as_items(grid, schema), params, precision)
        return tokens, bodies.pooled(tokens)

    if not schema.windows and any(map(layout.matches, schema.heads.values())):
        net = convnets.residual_net if layout.candidates else convnets.full_size_convnet
        items = keras.ops.reshape(net(grid, params), [-1, layout.n_positions, params.width])
        tokens = bodies.to_tokens(items)
        return tokens, bodies.pooled(tokens)
    return None, dropped(_summary(layout, grid, schema, params), params.dropout)


def _summary(
    layout: Layout, grid: keras.KerasTensor, schema: Schema, params: Params
) -> keras.KerasTensor:
    if schema.windows:  # Pooling forgets when things happened, and the latest steps matter most.
        latest = keras.layers.Flatten()(grid[:, -_LATEST_STEPS:])
        return _joined([convnets.signal_net(grid, params), latest])
    if not layout.candidates:
        return convnets.shrinking_convnet(grid, params)
    if layout.body == "conv1d":
        return convnets.signal_net(grid, params)
    activation = ACTIVATIONS[params.activation]
    return convnets.flat_with_maxima(activation(convnets.residual_net(grid, params)))


def _as_items(grid: keras.KerasTensor, schema: Schema) -> keras.KerasTensor:
    """Return (rows, items, features). A forecast's items are channels, and a board's are rows."""
    if schema.forecasts:
        return keras.ops.transpose(grid, [0, 2, 1])
    if len(grid.shape) == 3:
        return grid
    return keras.ops.reshape(grid, [-1, grid.shape[1], grid.shape[2] * grid.shape[3]])


def _joined(parts: list[keras.KerasTensor]) -> keras.KerasTensor:
    return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
