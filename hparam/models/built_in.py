"""Builds the built-in model: a body for each input, an MLP that joins them, and the heads."""

from collections import defaultdict
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from hparam.models import bodies
from hparam.models.embeddings import EmbeddingSum, category_features, number_features
from hparam.models.encoders import Parts
from hparam.models.heads import ItemHead, RowHead
from hparam.models.layers import dropped
from hparam.models.mlp import Stack, residual_mlp
from hparam.models.target_encoding import TargetEncoding
from hparam.schema.layout import Layout
from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.settings.space import Params

_JOINED_WIDENING = 4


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
    features, grids = _group_inputs(schema, statistics, params, inputs, stack.n_folds)
    tokens = {}
    for layout, grid in grids.items():
        tokens[layout], summary = _body(layout, grid, schema, params, stack.precision)
        features.append(summary)

    mlp_params = params
    if grids:  # The bodies are deep already, so one wider layer is enough to join their results.
        joining = {"depth": 1, "width": _JOINED_WIDENING * params.width, "members": 1}
        mlp_params = params.model_copy(update=joining)

    has_embeddings = not all(schema.arrays[name].is_dense for name in inputs)
    hidden = residual_mlp(_joined(features), mlp_params, stack, may_start_at_zero=has_embeddings)

    # Add the features of the whole row to each token.
    for layout, own in tokens.items():
        if own is not None and (len(features) > 1 or layout.body != "mixer"):
            context = bodies.to_tokens(keras.layers.Dense(own.shape[0])(hidden)[:, None])
            tokens[layout] = bodies.within_items(own + context, params)

    logits = []
    for name, head in schema.heads.items():
        prior = statistics.heads[name]
        if matching := next((layout for layout in grids if layout.matches(head)), None):
            logits += [ItemHead(head, prior)(tokens[matching])]
        else:
            logits += [RowHead(head, prior, mlp_params.members, stack.n_folds)(hidden)]
    return keras.Model(tf.nest.flatten(inputs), logits)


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
        elif (layout := statistics.inputs[name].layout).grid:
            shared = layout.model_copy(update={"channel_shape": ()})
            grids[shared] += [_channels_last(part, layout) for part in parts.values()]
        else:
            features += number_features(parts, statistics.inputs[name], params, n_folds)
    return features, {layout: _joined(parts) for layout, parts in grids.items()}


def _channels_last(x: keras.KerasTensor, layout: Layout) -> keras.KerasTensor:
    if layout.has_channels_first:
        return keras.ops.moveaxis(x, 1, -1)
    return x if layout.channel_shape else keras.ops.expand_dims(x, -1)


def _body(
    layout: Layout, grid: keras.KerasTensor, schema: Schema, params: Params, precision: str
) -> tuple[keras.KerasTensor | None, keras.KerasTensor]:
    """Return a token for each position, if the body keeps them, and a summary of the row."""
    if layout.body == "mixer":
        tokens = bodies.token_mixer(grid, params, precision)
    elif any(map(layout.matches, schema.heads.values())):
        tokens = bodies.to_tokens(bodies.full_size_convnet(grid, params))
    else:
        return None, dropped(bodies.shrinking_convnet(grid, params), params.dropout)
    return tokens, bodies.pooled(tokens)


def _joined(parts: list[keras.KerasTensor]) -> keras.KerasTensor:
    return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
