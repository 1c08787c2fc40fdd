"""A whole network: the fixed encoders, an ordinary Keras model, and the decoder."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from hparam.models.built_in import built_in_model
from hparam.models.custom import custom_model
from hparam.models.embeddings import EmbeddingSum
from hparam.models.encoders import Parts, encode_inputs
from hparam.models.heads import decode_heads
from hparam.schema.schema import COUNTS, Schema
from hparam.schema.statistics import Statistics
from hparam.settings.functions import Function
from hparam.settings.space import Params

Tensors = Mapping[str, tf.Tensor]


def block_spec(
    schema: Schema, names: Iterable[str], *, is_padded: bool = False
) -> dict[str, tf.TensorSpec]:
    """Describe any number of rows of the named arrays, in their stored dtypes."""
    arrays = {name: schema.arrays[name] for name in names}
    counts = {COUNTS: tf.TensorSpec([None], tf.float32, "counts")} if is_padded else {}
    return counts | {
        name: tf.TensorSpec([None, *array.shape], np.dtype(array.dtype).name, name=f"array_{i}")
        for i, (name, array) in enumerate(arrays.items())
    }


@dataclass(frozen=True, slots=True)
class Blueprint:
    """Everything that defines a network, except its weights."""

    schema: Schema
    statistics: Statistics
    params: Params
    build: Function | None = None
    """The user's function, instead of the built-in model."""


class Network:
    def __init__(self, blueprint: Blueprint) -> None:
        self.schema = schema = blueprint.schema
        self.statistics = statistics = blueprint.statistics
        self.is_users_own = blueprint.build is not None
        self._finds_bins = blueprint.params.embedding == "piecewise" and not self.is_users_own

        # Encode zero rows, to find the shapes and dtypes of the Keras model's inputs.
        empty = {n: tf.zeros([0, *schema.arrays[n].shape], tf.int32) for n in schema.served_arrays}
        inputs = self._encode(empty)
        for name, parts in inputs.items():
            for part, x in parts.items():
                shape = (None,) if name in schema.sparse_pairs else x.shape[1:]
                parts[part] = keras.Input(shape, dtype=x.dtype.name)
        if blueprint.build:
            self.keras_model = custom_model(blueprint.build, schema, blueprint.params, inputs)
        else:
            self.keras_model = built_in_model(schema, statistics, blueprint.params, inputs)

        is_flat = not (blueprint.build or statistics.has_grid)
        self.n_members = blueprint.params.members if is_flat else 1
        """In training, the logits hold this many copies of the batch, one after another."""

    @property
    def variables(self) -> list[tf.Variable]:
        return [variable.value for variable in self.keras_model.trainable_variables]

    @property
    def layers(self) -> list[keras.Layer]:
        """Every layer, including those within the user's own layers and models."""
        return [layer for layer, _ in _layers_with_own_weights(self.keras_model)]

    @property
    def named_weights(self) -> dict[str, tf.Variable]:
        """The float weights by their stored names, which are the same in any process and trial.

        `Dense_2_0` is the first weight of the third Dense layer in `layers`.
        """
        named = {}
        n_seen = Counter[str]()
        for layer, weights in _layers_with_own_weights(self.keras_model):
            class_name = type(layer).__name__
            for i, variable in enumerate(x for x in weights if "float" in x.dtype):
                named[f"{class_name}_{n_seen[class_name]}_{i}"] = variable.value
            n_seen[class_name] += 1
        return named

    @property
    def tables(self) -> list[tf.Variable]:
        """The embedding tables of sparse ids. A step should update only the rows that it uses."""
        return [x.table.value for x in self.keras_model.layers if isinstance(x, EmbeddingSum)]

    @property
    def dense_variables(self) -> list[tf.Variable]:
        return [each for each in self.variables if all(each is not table for table in self.tables)]

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(each.shape) for each in self.keras_model.trainable_variables)

    def encode(self, rows: Tensors) -> list[tf.Tensor]:
        """Apply the encoders. They have no weights, so training runs them once per block."""
        return list(tf.nest.flatten(self._encode(rows)))

    def logits(self, encoded: list[tf.Tensor], *, training: bool) -> list[tf.Tensor]:
        """Return flat logits, one tensor for each head."""
        return list(tf.nest.flatten(self.keras_model(encoded, training=training)))

    def predict(self, rows: Tensors) -> dict[str, tf.Tensor]:
        """Map raw arrays to each head's output in the user's units."""
        served = {name: rows[name] for name in self.schema.served_arrays}
        all_logits = self.logits(self.encode(served), training=False)
        return decode_heads(self.schema, self.statistics, all_logits, served)

    def _encode(self, rows: Tensors) -> dict[str, Parts]:
        return encode_inputs(self.schema, self.statistics, rows, finds_bins=self._finds_bins)


def count_parameters(blueprint: Blueprint) -> int:
    """Count a network's trainable weights, without allocating them."""
    with keras.StatelessScope(initialize_variables=False):
        n_parameters = Network(blueprint).n_parameters
    keras.backend.clear_session(free_memory=False)  # Else the next model initialises them.
    return n_parameters


def _layers_with_own_weights(model: keras.Model) -> list[tuple[keras.Layer, list[keras.Variable]]]:
    """Return each layer at any depth, with the weights that it holds itself.

    This is the only use of Keras's private parts. Keras has no public way to list the layers
    within a plain layer, or to tell their weights from its own. Both orders decide stored names.
    """
    return [
        (layer, layer._trainable_variables + layer._non_trainable_variables)
        for layer in model._flatten_layers()
    ]
