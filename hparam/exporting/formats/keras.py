"""A `.keras` file of Keras's own layers, which can be loaded and trained further without hparam."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from hparam.base import tensorflow_setup
from hparam.exporting import savedmodel
from hparam.exporting.card import Bundle, Card, Member
from hparam.exporting.formats import Runtime
from hparam.exporting.formats.savedmodel import graph_repeater
from hparam.exporting.signature import InputTensor, Signature
from hparam.models.centring import weighted_sum
from hparam.models.encoders import Parts
from hparam.models.network import Blueprint, Network
from hparam.models.portable_keras import portable_copy
from hparam.schema.schema import Rows
from hparam.study.folders import TrialFolder


@tensorflow_setup.keras_defaults()
def write(bundle: Bundle, file: Path) -> None:
    signature = Signature.of(bundle.card.data_schema)
    inputs = {
        t.name: keras.Input(t.shape[1:], dtype=t.dtype, name=t.name) for t in signature.inputs
    }
    rows = savedmodel.rows_from_inputs(inputs, signature, _look_up)

    terms = defaultdict(list)
    for member, source in zip(bundle.card.members, bundle.folders, strict=True):
        weight = member.weight / bundle.card.n_folds
        for outputs in _outputs_by_fold(bundle.card, member, source, rows):
            for head, output in outputs.items():
                terms[head].append((output, weight))
    outputs = {t.name: _weighted_mean(terms[t.head]) for t in signature.outputs}
    keras.Model(inputs, outputs).save(file)


def _weighted_mean(terms: list[tuple[keras.KerasTensor, float]]) -> keras.KerasTensor:
    outputs, weights = zip(*terms, strict=True)
    if len(outputs) == 1:
        return outputs[0]
    return keras.ops.cast(weighted_sum(outputs, weights), outputs[0].dtype)


def _look_up(tensor: InputTensor, names: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.StringLookup(vocabulary=tensor.categories)(names)


def _outputs_by_fold(
    card: Card, member: Member, source: TrialFolder, rows: Parts
) -> Iterator[Parts]:
    """Do for symbolic rows what `Network.predict_by_fold` does for real ones."""
    schema, statistics = card.data_schema, card.statistics
    build = _users_model if card.settings.code.model else None  # In place of the user's function.
    blueprint = Blueprint(schema, statistics, member.params, build)
    encoded = keras.tree.flatten(blueprint.encode(rows))

    for fold in range(card.n_folds):
        if build:
            model = build(source.keras_model(fold))
        else:
            network = Network(blueprint)
            savedmodel.load_weights(network, source.model, fold, card.n_folds)
            model = portable_copy(network.keras_models[0])
        yield blueprint.decode(keras.tree.flatten(model(encoded)), rows)


def _users_model(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError) as error:
        raise ValueError(
            "code.model's model has layers or functions of your own, which only your code can load"
        ) from error


@tensorflow_setup.keras_defaults()
def load(file: Path) -> Runtime:
    with tensorflow_setup.on_cpu():
        model = keras.saving.load_model(file, compile=False, safe_mode=True)

    # Layer by layer, each call would spend a tenth of a second in Python.
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in model.input.items()}

    @tf.function(input_signature=[specs], autograph=False)  # type: ignore[untyped-decorator]
    def traced(inputs: Parts) -> Any:
        with tensorflow_setup.keras_defaults():
            return model(inputs)

    def run(inputs: Rows) -> Rows:
        with tensorflow_setup.on_cpu():
            outputs = traced({name: tf.constant(values) for name, values in inputs.items()})
        return {name: output.numpy() for name, output in outputs.items()}

    return Runtime(run, graph_repeater(traced))
