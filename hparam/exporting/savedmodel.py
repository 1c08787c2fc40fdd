"""Writes a SavedModel that takes raw values by name and needs only TensorFlow."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf
from keras import ops

from hparam.base import tensorflow_setup
from hparam.exporting.signature import SIGNATURE, InputTensor, Signature
from hparam.models.encoders import Tensor
from hparam.models.network import Network, Tensors
from hparam.schema.schema import Rows, date_parts
from hparam.study.folders import TrialFolder
from hparam.study.sample import save_rows


def save_trial_model(network: Network, probe_predictions: Rows, folder: TrialFolder) -> None:
    """Save a trained network with everything that a later export needs.

    Every export is checked against `probe_predictions`, the network's outputs for the probe rows.
    """
    save(network, folder.model)
    save_rows(probe_predictions, folder.probe)

    if network.is_users_own:
        # Only the Keras format needs this file, and it explains why if it cannot be loaded.
        with suppress(TypeError, ValueError, NotImplementedError), tensorflow_setup.silenced():
            network.keras_model.save(folder.keras_model)


def save(network: Network, folder: Path) -> None:
    signature = Signature.of(network.schema)
    module = tf.Module()
    module.weights = network.named_weights
    named = set(map(id, module.weights.values()))
    module.state = [x.value for x in network.keras_model.variables if id(x.value) not in named]
    tables = {t.name: _vocabulary(t.categories) for t in signature.inputs if t.categories}
    module.vocabularies = tables

    def look_up(tensor: InputTensor, names: tf.Tensor) -> tf.Tensor:
        codes = tables[tensor.name].lookup(names)
        return tf.reshape(codes, [-1])  # Converters cannot tell the shape of a lookup.

    def serve(inputs: Tensors) -> Tensors:
        outputs = network.predict(rows_from_inputs(inputs, signature, look_up))
        return {tensor.name: outputs[tensor.head] for tensor in signature.outputs}

    _write(module, serve, signature, folder)


def rows_from_inputs(
    inputs: Tensors, signature: Signature, look_up: Callable[[InputTensor, Tensor], Tensor]
) -> dict[str, Tensor]:
    """Turn an export's named inputs into the arrays that its network was trained on.

    `look_up` turns the names of one input's categories into their codes.
    """
    rows = {}
    columns: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in signature.inputs:
        values = inputs[tensor.name]
        if tensor.categories:
            values = look_up(tensor, values)

        if tensor.column is None:
            rows[tensor.array] = values
        elif tensor.reading == "date":
            columns[tensor.array] += [ops.cast(part, "float32") for part in date_parts(values)]
        else:
            columns[tensor.array].append(values)
    return rows | {array: ops.stack(values, axis=1) for array, values in columns.items()}


def save_ensemble(models: list[Path], weights: list[float], folder: Path) -> None:
    """Save the weighted mean of several SavedModels with the same signature, as one model."""
    module = tf.Module()
    module.members = [load(path) for path in models]

    def serve(inputs: Tensors) -> Tensors:
        outputs = [member.signatures["serving_default"](**inputs) for member in module.members]
        weighted = list(zip(weights, outputs, strict=True))
        return {name: tf.add_n([w * own[name] for w, own in weighted]) for name in outputs[0]}

    _write(module, serve, Signature.load(models[0] / SIGNATURE), folder)


def load(model: Path) -> Any:
    with tensorflow_setup.literal(model) as path:
        return tf.saved_model.load(str(path))


def load_weights(network: Network, model: Path) -> list[str]:
    """Load the saved weights that match by name and shape. Return the names of the others.

    None of the saved graph is run.
    """
    with tensorflow_setup.literal(model) as path:
        reader = tf.train.load_checkpoint(str(path / "variables" / "variables"))
        shapes = reader.get_variable_to_shape_map()
        unmatched = []
        for name, variable in network.named_weights.items():
            key = f"weights/{name}/.ATTRIBUTES/VARIABLE_VALUE"
            if shapes.get(key) == list(variable.shape):
                variable.assign(reader.get_tensor(key))
            else:
                unmatched.append(name)
    return unmatched


def _write(
    module: tf.Module, serve: Callable[[Tensors], Tensors], signature: Signature, folder: Path
) -> None:
    specs = {t.name: tf.TensorSpec(t.shape, t.dtype, t.name) for t in signature.inputs}
    folder.mkdir(parents=True, exist_ok=True)
    with tensorflow_setup.literal(folder) as path:
        tf.saved_model.save(
            module,
            str(path),
            signatures=tf.function(serve, autograph=False).get_concrete_function(specs),
            options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )
    signature.save(folder / SIGNATURE)


def _vocabulary(categories: list[str]) -> tf.lookup.StaticHashTable:
    codes = tf.range(1, len(categories) + 1, dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(categories, codes), 0)
