"""A `.keras` file of Keras's own layers, which can be loaded and trained on without hparam."""

import os
from collections import defaultdict
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import tensorflow as tf

from hparam.base import tensorflow_setup
from hparam.export import savedmodel
from hparam.export.card import Bundle, Card, Member
from hparam.export.formats import FORMATS, Run
from hparam.export.signature import InputTensor, Signature
from hparam.models.embeddings import Symbols
from hparam.models.network import Blueprint, Network
from hparam.models.portable_keras import portable_outputs
from hparam.schema.schema import Rows
from hparam.study.folders import TrialFolder

_FILE = FORMATS["keras"].file


def write(bundle: Bundle, folder: Path) -> None:
    card, signature = bundle.card, Signature.of(bundle.card.data_schema)
    inputs = {
        t.name: keras.Input(t.shape[1:], dtype=t.dtype, name=t.name) for t in signature.inputs
    }
    rows = savedmodel.rows_from_inputs(inputs, signature, _look_up)

    terms = defaultdict(list)
    for member, source in zip(card.members, bundle.folders, strict=True):
        for head, output in _member_outputs(card, member, source, rows).items():
            terms[head].append(output if member.weight == 1 else member.weight * output)
    outputs = {t.name: sum(terms[t.head][1:], terms[t.head][0]) for t in signature.outputs}
    keras.Model(inputs, outputs).save(folder / _FILE)


def _look_up(tensor: InputTensor, names: keras.KerasTensor) -> keras.KerasTensor:
    return keras.layers.StringLookup(vocabulary=tensor.categories)(names)


def _member_outputs(card: Card, member: Member, source: TrialFolder, rows: Symbols) -> Symbols:
    blueprint = Blueprint(card.data_schema, card.statistics, member.params)
    if card.settings.code.model:
        return portable_outputs(blueprint, _users_model(source), rows, is_built_in=False)

    network = Network(blueprint)
    savedmodel.load_weights(network, source.model)
    return portable_outputs(blueprint, network.keras_model, rows, is_built_in=True)


def _users_model(source: TrialFolder) -> keras.Model:
    try:
        return keras.saving.load_model(source.keras_model, compile=False, safe_mode=True)
    except (ValueError, TypeError) as error:
        raise ValueError(
            "code.model's model has layers or functions of your own, which only your code can load"
        ) from error


def load(folder: Path) -> Run:
    with tensorflow_setup.on_cpu():
        model = keras.saving.load_model(folder / _FILE, compile=False, safe_mode=True)

    def run(inputs: Rows) -> Rows:
        with tensorflow_setup.on_cpu():
            outputs = model({name: tf.constant(values) for name, values in inputs.items()})
        return {name: output.numpy() for name, output in outputs.items()}

    return run
