"""Writes a SavedModel that takes raw values by name and needs only TensorFlow."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from hparam.core.dates import date_parts
from hparam.models.network import Network, Tensors
from hparam.serving.signature import SIGNATURE, Signature


def save(network: Network, folder: Path) -> None:
    signature = Signature.of(network.schema)
    module = tf.Module()
    module.weights = [variable.value for variable in network.core.variables]
    module.vocabularies = {
        tensor.name: _vocabulary(tensor.categories)
        for tensor in signature.inputs
        if tensor.categories
    }

    def serve(inputs: Tensors) -> Tensors:
        rows = {}
        columns: dict[str, list[tf.Tensor]] = defaultdict(list)
        for tensor in signature.inputs:
            values = inputs[tensor.name]
            if tensor.categories:
                values = module.vocabularies[tensor.name].lookup(values)
            if tensor.column is None:
                rows[tensor.array] = values
            elif tensor.reading == "date":
                columns[tensor.array] += [tf.cast(part, tf.float32) for part in date_parts(values)]
            else:
                columns[tensor.array].append(values)
        rows |= {array: tf.stack(values, axis=1) for array, values in columns.items()}

        outputs = network.predict(rows)
        return {tensor.name: outputs[tensor.head] for tensor in signature.outputs}

    _write(module, serve, signature, folder)


def save_ensemble(models: Sequence[tuple[Path, float]], folder: Path) -> None:
    """Save the weighted mean of exports as one, with the signature that they share."""
    module = tf.Module()
    module.members = [tf.saved_model.load(str(path)) for path, _ in models]

    def serve(inputs: Tensors) -> Tensors:
        each = [member.signatures["serving_default"](**inputs) for member in module.members]
        return {
            name: tf.add_n([w * own[name] for (_, w), own in zip(models, each, strict=True)])
            for name in each[0]
        }

    _write(module, serve, Signature.load(models[0][0] / SIGNATURE), folder)


def read_weights(model: Path) -> list[NDArray[Any]]:
    """Return the values of a saved network's `core.variables`, without running any of its graph."""
    reader = tf.train.load_checkpoint(str(model / "variables" / "variables"))
    keys = (f"weights/{i}/.ATTRIBUTES/VARIABLE_VALUE" for i in itertools.count())
    return [reader.get_tensor(key) for key in itertools.takewhile(reader.has_tensor, keys)]


def _write(
    module: tf.Module, serve: Callable[[Tensors], Tensors], signature: Signature, folder: Path
) -> None:
    specs = {
        tensor.name: tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name)
        for tensor in signature.inputs
    }
    tf.saved_model.save(
        module,
        str(folder),
        signatures=tf.function(serve, autograph=False).get_concrete_function(specs),
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    signature.save(folder / SIGNATURE)


def _vocabulary(categories: list[str]) -> tf.lookup.StaticHashTable:
    codes = tf.range(1, len(categories) + 1, dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(categories, codes), 0)
