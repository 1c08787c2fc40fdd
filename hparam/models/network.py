"""A whole model: fixed scaling, an ordinary Keras model, and the way back to the user's units."""

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from hparam.core.schema import Schema
from hparam.core.space import Params
from hparam.core.statistics import Statistics
from hparam.models import heads
from hparam.models.encoders import CategoryEncoder, NumberEncoder
from hparam.models.mlp import residual_mlp

Tensors = Mapping[str, tf.Tensor]


class Network:
    def __init__(self, schema: Schema, statistics: Statistics, params: Params) -> None:
        self.schema = schema
        self.statistics = statistics
        self._encoders = {name: self._encoder(name, params) for name in schema.inputs}

        inputs, features = zip(*(each.build() for each in self._encoders.values()), strict=True)
        joined = keras.layers.Concatenate()(list(features)) if len(features) > 1 else features[0]
        hidden = residual_mlp(joined, params)
        logits = [
            heads.head_layer(head, statistics.heads[name])(hidden)
            for name, head in schema.heads.items()
        ]
        self.core = keras.Model(list(inputs), logits)

    @property
    def variables(self) -> list[tf.Variable]:
        return [variable.value for variable in self.core.trainable_variables]

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(variable.shape) for variable in self.variables)

    def encode(self, rows: Tensors) -> list[tf.Tensor]:
        """Apply the part that has no weights, so that training can do so for a whole block."""
        return [encoder.encode(rows[name]) for name, encoder in self._encoders.items()]

    def logits(self, encoded: list[tf.Tensor], *, training: bool) -> list[tf.Tensor]:
        """Return flat logits, one tensor for each head."""
        return list(tf.nest.flatten(self.core(encoded, training=training)))

    def predict(self, rows: Tensors) -> dict[str, tf.Tensor]:
        """Map raw arrays to each head's output in the user's units."""
        served = {name: rows[name] for name in self.schema.served_arrays}
        all_logits = self.logits(self.encode(served), training=False)
        return {
            name: heads.decode(head, self.statistics.heads[name], logits, served)
            for (name, head), logits in zip(self.schema.heads.items(), all_logits, strict=True)
        }

    def _encoder(self, name: str, params: Params) -> NumberEncoder | CategoryEncoder:
        array = self.schema.arrays[name]
        if array.categories:
            return CategoryEncoder(array.categories)
        is_piecewise = params.embedding == "piecewise"
        return NumberEncoder(self.statistics.inputs[name], array.missing, is_piecewise)
