"""Builds the built-in model: a body for each input, a trunk that joins them, and the heads."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, ops

from hparam.models.bodies import Output, Site, build_body
from hparam.models.dense import Stack
from hparam.models.embeddings import EmbeddingSum, category_features, number_features
from hparam.models.encoders import Parts
from hparam.models.forecast import Past
from hparam.models.heads import ItemHead, RowHead
from hparam.models.known import Channels, Effects, Known, parts_of
from hparam.models.target_encoding import TargetEncoding
from hparam.models.tokens import to_tokens, within_items
from hparam.schema.layout import Layout
from hparam.space.architecture import Architecture
from hparam.space.bodies import BodySpec
from hparam.space.sizes import category_size


class _Grid(NamedTuple):
    """The inputs that share a body, joined as (rows, *grid, channels)."""

    body: BodySpec
    layout: Layout
    values: KerasTensor


def built_in_model(
    architecture: Architecture, inputs: Mapping[str, Parts], stack: Stack
) -> keras.Model:
    """Return a model from the flattened `inputs` to each head's flat logits, fold after fold.

    Only a flat model can hold several folds.
    """
    schema, statistics = architecture.schema, architecture.statistics
    past = Past.of(schema, statistics, inputs) if schema.forecasts else None
    features: list[KerasTensor] = []
    if schema.windows:
        channels = _channels(architecture, inputs)
        others = parts_of(channels, without=schema.known)
        if schema.known:
            known = Known.of(architecture, channels)
            others.append(known.earlier)
            features.append(known.later)
            past = past and past.without(Effects.of(architecture, known, inputs))
        grids = [_window(architecture, others, past)]
    else:
        features = _flat_features(architecture, inputs, stack)
        grids = _grids(architecture, inputs)

    outputs = [_through_body(grid, architecture, stack) for grid in grids]
    features += [output.summary for output in outputs]
    hidden = _joined(features)
    if architecture.trunk:
        layout, params = Layout.flat(hidden.shape[1:]), architecture.trunk_params
        site = Site(schema, layout, params, stack, may_start_at_zero=architecture.has_codes)
        hidden = build_body(architecture.trunk, hidden, site).summary

    tokens = []
    for grid, (_, own) in zip(grids, outputs, strict=True):
        if own is None:
            continue
        if len(features) > 1 or not grid.body.mixes_items:  # Tell each token of the whole row.
            context = to_tokens(keras.layers.Dense(own.shape[0])(hidden)[:, None])
            own = within_items(own + context, architecture.params)
        tokens.append(grid._replace(values=own))

    logits = {}
    if past:
        logits = past.logits(ops.transpose(tokens[0].values, [1, 2, 0]) if tokens else hidden)
    for name, head in schema.heads.items():
        prior = statistics.heads[name]
        matching = [each.values for each in tokens if each.layout.matches(head)]
        if matching and not schema.windows:
            logits[name] = ItemHead(head, prior)(matching[0])
        elif name not in logits:
            n_members = architecture.trunk_params.members
            logits[name] = RowHead(head, prior, n_members, stack.n_folds)(hidden)
    return keras.Model(tf.nest.flatten(inputs), [logits[name] for name in schema.heads])


def _through_body(grid: _Grid, architecture: Architecture, stack: Stack) -> Output:
    if grid.body.is_trunk:
        return Output(keras.layers.Flatten()(grid.values))
    site = Site(architecture.schema, grid.layout, architecture.params, stack)
    return build_body(grid.body, grid.values, site)


def _flat_features(
    architecture: Architecture, inputs: Mapping[str, Parts], stack: Stack
) -> list[KerasTensor]:
    """Return (folds * rows, features) for each part of the inputs that have no grid."""
    schema, params, features = architecture.schema, architecture.params, []
    for name, parts in inputs.items():
        array, body = schema.arrays[name], architecture.bodies[name]
        if array.categories:
            features += _from_categories(name, parts, architecture, stack.n_folds)
        elif array.sparse:
            features.append(EmbeddingSum(array.sparse.n_ids)([parts["ids"], parts["values"]]))
        elif body.has_fixed_features:
            site = Site(schema, architecture.statistics.inputs[name].layout, params, stack)
            features.append(build_body(body, parts["features"], site).summary)
        elif not (statistics := architecture.binned.inputs[name]).layout.grid:
            features += number_features(parts, statistics, params, stack.n_folds)
    return features


def _from_categories(
    name: str, parts: Parts, architecture: Architecture, n_folds: int
) -> list[KerasTensor]:
    features, codes = [], parts["values"]
    embedded = architecture.embedded_categories(name)
    if "slots" in parts:
        encode = TargetEncoding(name, architecture.statistics.crosses[name], n_folds)
        features.append(encode([parts["slots"], parts["own"]]))
        codes = ops.take(codes, np.array(list(embedded), np.int32), axis=1)
    if embedded:
        size, dropout = category_size(architecture, name), architecture.params.category_dropout
        features.append(category_features(codes, list(embedded.values()), size, dropout, n_folds))
    return features


def _grids(architecture: Architecture, inputs: Mapping[str, Parts]) -> list[_Grid]:
    """Join the inputs that lie on the same grid, and have the same choice of bodies."""
    statistics = architecture.statistics
    alike = defaultdict(list)
    for name, each in statistics.inputs.items():
        if each.layout.grid and not architecture.bodies[name].has_fixed_features:
            key = statistics.bodies[name], each.layout.grid, each.layout.has_steps_last
            alike[key].append(name)

    grids = []
    for names in alike.values():
        layouts = {name: statistics.inputs[name].layout for name in names}
        parts = [_channels_last(x, layouts[name]) for name in names for x in inputs[name].values()]
        grids.append(_Grid(architecture.bodies[names[0]], layouts[names[0]], _joined(parts)))
    return grids


def _channels(architecture: Architecture, inputs: Mapping[str, Parts]) -> Channels:
    """Return the parts of each input of windows, unless it is forecast."""
    schema, channels = architecture.schema, {}
    for name, parts in inputs.items():
        array = schema.arrays[name]
        if array.categories:
            codes = ops.reshape(parts["values"], [-1, len(array.categories)])
            (embedded,) = _from_categories(name, {"values": codes}, architecture, n_folds=1)
            channels[name] = [ops.reshape(embedded, [-1, array.shape[0], embedded.shape[1]])]
        elif name not in schema.forecasts.values():
            layout = architecture.statistics.inputs[name].layout
            channels[name] = [_channels_last(x, layout) for x in parts.values()]
    return channels


def _window(architecture: Architecture, others: list[KerasTensor], past: Past | None) -> _Grid:
    """Join the channels as (rows, steps, channels), with those that are forecast first."""
    schema, statistics = architecture.schema, architecture.statistics
    assert schema.windows
    channels = [past.scaled, *others] if past else others
    first = next(iter(statistics.inputs), schema.inputs[0])
    layout = Layout.along_first_axis((schema.windows.window,), "window")
    return _Grid(architecture.bodies[first], layout, _joined(channels))


def _channels_last(x: KerasTensor, layout: Layout) -> KerasTensor:
    if layout.has_channels_first:
        return ops.moveaxis(x, 1, -1)
    if len(layout.channel_shape) == 1:
        return x
    return ops.reshape(x, [-1, *layout.grid, layout.n_channels])


def _joined(parts: list[KerasTensor]) -> KerasTensor:
    return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
