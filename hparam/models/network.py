"""A whole network: the fixed encoders, an ordinary Keras model, and the decoder."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.models.built_in import built_in_model
from hparam.models.custom import custom_model
from hparam.models.dense import Members, Stack
from hparam.models.embeddings import ColumnEmbedding, Embedding, EmbeddingSum
from hparam.models.encoders import Parts, encode_inputs, past_of
from hparam.models.heads import decode
from hparam.models.scales import HeadScales, head_scales
from hparam.models.target_encoding import TargetEncoding, encode_crosses
from hparam.schema.kinds import Tensor
from hparam.schema.schema import FOLD, MAX_CALL_VALUES, Rows, Schema, in_pieces, n_rows_in
from hparam.settings.functions import Function
from hparam.space.architecture import Architecture

Tensors = Mapping[str, tf.Tensor]
Layer = TypeVar("Layer", bound=keras.Layer)

_KERNEL_BLOCK_ROWS = 32


@dataclass(frozen=True)
class Blueprint(Architecture):
    """Everything that defines a network, except its weights."""

    build: Function | None = None
    """The user's function, instead of the built-in model."""
    n_folds: int = 1
    precision: str = "float32"

    @property
    def is_stacked(self) -> bool:
        """Whether one Keras model holds all the folds. Otherwise each has its own."""
        return self.build is None and self.statistics.kind == "flat"

    @property
    def max_block_rows(self) -> float:
        """How many rows to encode at once. Kernels' responses are slow outside the cache."""
        has_kernels = any(body.has_fixed_features for body in self.bodies.values())
        return _KERNEL_BLOCK_ROWS if has_kernels else math.inf

    def encode(self, rows: Mapping[str, Tensor]) -> dict[str, Parts]:
        """Apply the encoders to each input."""
        encoded = encode_inputs(self, rows, is_custom=self.build is not None)
        if self.build:
            return encoded

        if self.schema.is_relative:
            for name, past in self.schema.forecasts.items():
                window = past_of(name, self, rows)
                encoded[past] = {"values": window.scaled}
                if self.schema.known:
                    encoded[past] |= {"height": window.height, "presence": window.presence}
        if self.counts_targets:
            for name in self.statistics.crosses:
                encoded[name] |= encode_crosses(name, self, rows)
        return {
            name: {part: _for_a_gpu(x) for part, x in parts.items()}
            for name, parts in encoded.items()
        }

    def scales(self, rows: Mapping[str, Tensor]) -> dict[str, HeadScales]:
        """Return what each head's logits mean in these rows."""
        is_custom = self.build is not None
        return {x: head_scales(x, self, rows, is_custom=is_custom) for x in self.schema.heads}

    def decode(self, logits: Sequence[Tensor], rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Turn each head's flat logits for these rows into outputs in the user's units."""
        scales, heads = self.scales(rows), self.schema.heads
        return {
            name: decode(heads[name], flat, scales[name], rows)
            for name, flat in zip(heads, logits, strict=True)
        }


def _for_a_gpu(x: Tensor) -> Tensor:
    """Widen int32, which TensorFlow keeps on the host. A GPU would wait for it in every step."""
    return keras.ops.cast(x, "int64") if x.dtype == "int32" else x


class Network:
    """A model for each fold. All read the same rows."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.schema = blueprint.schema
        self.statistics = blueprint.statistics
        self.n_folds = blueprint.n_folds

        n_stacked = self.n_folds if blueprint.is_stacked else 1
        self.keras_models = [self._build(n_stacked) for _ in range(self.n_folds // n_stacked)]
        self.n_members = 1 if blueprint.build else blueprint.trunk_params.members
        """In training, each fold's logits hold this many copies of the batch."""

    def _build(self, n_folds: int) -> keras.Model:
        blueprint, schema = self.blueprint, self.schema

        # Encode zero rows, to find the shapes and dtypes of the Keras model's inputs.
        empty = {n: tf.zeros([0, *schema.arrays[n].shape], tf.int32) for n in schema.served_arrays}
        inputs = blueprint.encode(empty)
        for name, parts in inputs.items():
            for part, x in parts.items():
                shape = (None,) if name in schema.sparse_pairs else x.shape[1:]
                parts[part] = keras.Input(shape, dtype=x.dtype.name)

        if blueprint.build:
            return custom_model(blueprint.build, schema, blueprint.params, inputs)
        return built_in_model(blueprint, inputs, Stack(n_folds, blueprint.precision))

    @property
    def variables(self) -> list[tf.Variable]:
        """The trainable weights."""
        return [x.value for model in self.keras_models for x in model.trainable_variables]

    @property
    def state(self) -> list[tf.Variable]:
        """Every variable, including batch statistics and random state."""
        return [x.value for model in self.keras_models for x in model.variables]

    @property
    def weights(self) -> list[keras.Variable]:
        """The variables that `get_weights` returns."""
        return [x for model in self.keras_models for x in model.weights]

    def get_weights(self) -> list[NDArray[Any]]:
        return [variable.numpy() for variable in self.weights]

    def set_weights(self, values: Sequence[NDArray[Any]]) -> None:
        for variable, value in zip(self.weights, values, strict=True):
            variable.assign(value)

    def count_targets(self, training: Split) -> None:
        """Give each target encoding the totals of the rows that its fold may learn."""
        for layer in self.layers(TargetEncoding):
            layer.count((self.blueprint.encode(x), x.get(FOLD)) for x in training.blocks())

    @contextmanager
    def as_exported(self) -> Iterator[None]:
        """Have the folds share each target encoding's totals. No prediction is then out of fold."""
        with ExitStack() as stack:
            for layer in self.layers(TargetEncoding):
                stack.enter_context(layer.pooled())
            yield

    def layers(self, *kinds: type[Layer]) -> list[Layer]:
        """Return the layers of these kinds, also from within the user's own layers and models."""
        every = [x for model in self.keras_models for x, _ in _layers_with_own_weights(model)]
        return [layer for layer in every if isinstance(layer, kinds)]

    @property
    def named_weights(self) -> dict[str, tf.Variable]:
        """The float weights by their stored names, which are the same in any process and trial.

        `Dense_2_0` is the first weight of the third Dense layer in `layers`. In the second of
        several Keras models, it is `fold_1_Dense_2_0`.
        """
        named = {}
        for fold, model in enumerate(self.keras_models):
            n_seen = Counter[str]()
            for layer, weights in _layers_with_own_weights(model):
                class_name = type(layer).__name__
                for i, variable in enumerate(x for x in weights if "float" in x.dtype):
                    name = f"{class_name}_{n_seen[class_name]}_{i}"
                    named[name_in_fold(name, fold)] = variable.value
                n_seen[class_name] += 1
        return named

    @property
    def tables(self) -> list[tf.Variable]:
        """The embedding tables of sparse ids. A step should update only the rows that it uses."""
        return [x.table.value for x in self.layers(EmbeddingSum)]

    @property
    def embeddings(self) -> list[tf.Variable]:
        """The weights that embed columns."""
        layers: list[keras.Layer] = self.layers(Embedding, ColumnEmbedding)
        return [each.value for layer in layers for each in layer.trainable_variables]

    @property
    def input_scales(self) -> list[tf.Variable]:
        """The weights with which members choose among their inputs."""
        return [x.scales.value for x in self.layers(Members)]

    @property
    def dense_variables(self) -> list[tf.Variable]:
        tables = set(map(id, self.tables))
        return [each for each in self.variables if id(each) not in tables]

    @property
    def n_parameters(self) -> int:
        """The trainable weights, and the totals of any target encoding."""
        # Not `variables`, which would allocate the weights that `count_parameters` only counts.
        weights = [x for model in self.keras_models for x in model.trainable_variables]
        weights += [x.totals for x in self.layers(TargetEncoding)]
        return sum(math.prod(each.shape) for each in weights)

    @property
    def penalties(self) -> list[tf.Tensor]:
        """What the user's regularisers add to the loss, after a call of `logits`."""
        return [loss for model in self.keras_models for loss in model.losses]

    def encode(self, rows: Tensors) -> list[tf.Tensor]:
        """Apply the encoders. They have no weights, so training runs them once per block."""
        return list(tf.nest.flatten(self.blueprint.encode(rows)))

    def logits(self, encoded: list[tf.Tensor], *, training: bool) -> list[tf.Tensor]:
        """Return each head's flat logits: all the rows from one fold, then from the next."""
        each = [tf.nest.flatten(model(encoded, training=training)) for model in self.keras_models]
        return each[0] if len(each) == 1 else [tf.concat(x, 0) for x in zip(*each, strict=True)]

    def predict_by_fold(self, rows: Tensors) -> dict[str, tf.Tensor]:
        """Map raw arrays to each head's outputs in the user's units, as (folds * rows, ...)."""
        served = {name: rows[name] for name in self.schema.served_arrays}
        all_logits = self.logits(self.encode(served), training=False)
        repeated = {name: tiled(x, self.n_folds) for name, x in served.items()}
        return self.blueprint.decode(all_logits, repeated)

    @cached_property
    def traced_by_fold(self) -> Any:
        """`predict_by_fold` as a graph. Evaluations and the SavedModel share this one trace."""
        for layer in self.layers(keras.layers.LSTM, keras.layers.GRU):
            layer.use_cudnn = False  # No CPU could run the graph.
        spec = _served_spec(self.schema)
        return tf.function(self.predict_by_fold, input_signature=[spec], autograph=False)

    def predict(self, rows: Tensors) -> dict[str, tf.Tensor]:
        """Map raw arrays to each head's output in the user's units: the mean over the folds."""
        by_fold = self.traced_by_fold(_as_served(self.schema, rows))
        if self.n_folds == 1:
            return dict(by_fold)
        means = {
            n: tf.reduce_mean(tf.reshape(x, [self.n_folds, -1]), 0) for n, x in by_fold.items()
        }
        return {
            n: tf.reshape(means[n], [-1, *x.output_shape]) for n, x in self.schema.heads.items()
        }


def predict_rows(
    by_fold: Callable[[Tensors], Tensors], schema: Schema, rows: Rows, max_rows: float = math.inf
) -> Rows:
    """Predict each pooled row by the fold that did not learn it, and any other by all the folds."""
    n_values = sum(schema.arrays[name].size for name in schema.inputs)
    piece_rows = int(min(max(MAX_CALL_VALUES // n_values, 1), max_rows))
    pieces = [_predict_piece(by_fold, schema, x) for x in in_pieces([rows], piece_rows)]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in schema.heads}


def _predict_piece(by_fold: Callable[[Tensors], Tensors], schema: Schema, rows: Rows) -> Rows:
    n_rows = n_rows_in(rows)
    outputs = by_fold(_as_served(schema, rows))
    stacks = {name: x.numpy().reshape(-1, n_rows, *x.shape[1:]) for name, x in outputs.items()}
    if FOLD in rows:
        return {name: x[rows[FOLD], np.arange(n_rows)] for name, x in stacks.items()}
    return {name: x.mean(axis=0) if len(x) > 1 else x[0] for name, x in stacks.items()}


def _served_spec(schema: Schema) -> dict[str, tf.TensorSpec]:
    """Describe the arrays that a model reads, in types that hold both stored and requested rows."""
    specs = {}
    for i, name in enumerate(schema.served_arrays):
        array = schema.arrays[name]
        shape = (None,) if array.sparse or name in schema.sparse_pairs.values() else array.shape
        dtype = tf.int64 if array.sparse or array.categories else array.float_type
        specs[name] = tf.TensorSpec([None, *shape], dtype, f"array_{i}")
    return specs


def _as_served(schema: Schema, rows: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    return {name: tf.cast(rows[name], spec.dtype) for name, spec in _served_spec(schema).items()}


def name_in_fold(name: str, fold: int) -> str:
    return f"fold_{fold}_{name}" if fold else name


def tiled(x: tf.Tensor, n_copies: int) -> tf.Tensor:
    """Repeat all the rows, one copy after another."""
    return tf.tile(x, [n_copies] + [1] * (x.shape.rank - 1)) if n_copies > 1 else x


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
