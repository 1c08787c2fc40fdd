"""Fits a user's own Keras model between hparam's encoders and its heads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from hparam.base.errors import HparamError, listing
from hparam.models.encoders import Parts
from hparam.schema.schema import Schema
from hparam.settings.functions import Function
from hparam.space.parameters import Params


@dataclass(frozen=True, kw_only=True, slots=True)
class Data:
    """Describes the data to a model function. Shapes are per row, and have at least one axis."""

    inputs: dict[str, tuple[int, ...]]
    """Scaled float32 numbers, int32 codes, or `NAME_missing` flags."""
    categories: dict[str, list[int]]
    """For each input of codes, how many codes each of its columns has."""
    outputs: dict[str, tuple[int, ...]]
    kinds: dict[str, str]
    """By head. A regression head's output is standardised, and any other's is logits."""


def custom_model(
    build: Function, schema: Schema, params: Params, inputs: Mapping[str, Parts]
) -> keras.Model:
    """Return a model from the flattened `inputs` to each head's flat logits."""
    named = {}
    for name, parts in inputs.items():
        for part, x in parts.items():
            key = name if part == "values" else f"{name}_{part}"
            named[key] = x if len(x.shape) > 1 else keras.ops.expand_dims(x, -1)
    coded = {name: schema.arrays[name].categories for name in schema.inputs}
    data = Data(
        inputs={name: tuple(x.shape[1:]) for name, x in named.items()},
        categories={n: [len(each) + 1 for each in lists] for n, lists in coded.items() if lists}
        | {f"{n}_ids": [x.n_ids] for n in schema.inputs if (x := schema.arrays[n].sparse)},
        outputs={name: head.output_shape or (1,) for name, head in schema.heads.items()},
        kinds={name: head.kind for name, head in schema.heads.items()},
    )

    model = build(params.point, data)
    if not isinstance(model, keras.Model):
        raise HparamError(f"code.model returned {model!r}. Have it return a keras.Model.")
    _require_raw_outputs(model)
    outputs = _by_head(model(_arguments(model, named)), model, data)
    logits = [_flat_logits(name, outputs[name], shape) for name, shape in data.outputs.items()]
    return keras.Model(tf.nest.flatten(inputs), logits)


def _arguments(model: keras.Model, named: Parts) -> Any:
    """Match the model's inputs to the data by name. A single input needs no name."""
    declared = getattr(model, "input", None) if not isinstance(model, keras.Sequential) else None
    if isinstance(declared, dict):
        wanted: Any = {key: key for key in declared}
    elif declared is not None:
        wanted = tf.nest.map_structure(lambda x: x.name, declared)
    else:
        is_single = len(named) == 1 or isinstance(model, keras.Sequential)
        wanted = "one input without a name" if is_single else {key: key for key in named}

    names = tf.nest.flatten(wanted)
    if len(names) == len(named) == 1:
        return tf.nest.pack_sequence_as(wanted, list(named.values()))
    if not set(names) <= named.keys():
        raise HparamError(
            f"code.model's model takes {listing(names)}, but the data has {listing(named)}. "
            "Give each keras.Input the name of its key in data.inputs."
        )
    return tf.nest.map_structure(named.__getitem__, wanted)


def _by_head(outputs: Any, model: keras.Model, data: Data) -> Parts:
    flat = tf.nest.flatten(outputs)
    if len(flat) == len(data.outputs) == 1:
        return dict(zip(data.outputs, flat, strict=True))
    if not isinstance(outputs, dict):
        outputs = dict(zip(getattr(model, "output_names", []), flat, strict=False))
    if not data.outputs.keys() <= outputs.keys():
        raise HparamError(
            f"code.model's model must output the heads {listing(data.outputs)}. "
            "Have it return a dict with the keys of data.outputs."
        )
    return dict(outputs)


def _flat_logits(name: str, output: keras.KerasTensor, shape: tuple[int, ...]) -> keras.KerasTensor:
    found, size = tuple(output.shape[1:]), math.prod(shape)
    if _squeezed(found) not in (_squeezed(shape), _squeezed((size,))):
        raise HparamError(
            f"code.model's model gives rows of shape {list(found)} for {name!r}, which needs "
            f"{list(shape)}. Take the shape from data.outputs."
        )
    return keras.ops.reshape(keras.ops.cast(output, "float32"), [-1, size])


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _require_raw_outputs(model: keras.Model) -> None:
    """Refuse a final softmax or sigmoid. Applied twice, it would train badly with no error."""
    if isinstance(model, keras.Sequential):
        last_layers = model.layers[-1:]
    else:
        operations = getattr(model, "operations", [])  # A subclassed model has no graph to read.
        last_layers = [each for each in operations if each.name in model.output_names]

    for layer in last_layers:
        name = getattr(getattr(layer, "activation", None), "__name__", type(layer).__name__).lower()
        if name in ("softmax", "sigmoid"):
            raise HparamError(
                f"code.model's model ends in a {name} ({layer.name}), but hparam applies that "
                "itself, after any mask. Remove it, so that the model gives logits."
            )
