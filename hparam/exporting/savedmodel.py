"""Writes a SavedModel that takes raw values by name and needs only TensorFlow."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from keras import layers, ops

from hparam.base import tensorflow_setup
from hparam.exporting.signature import SIGNATURE, SIGNATURE_NAME, InputTensor, Signature
from hparam.models.layers import per_fold
from hparam.models.network import Network, Tensors, name_in_fold
from hparam.models.target_encoding import TargetEncoding
from hparam.schema.kinds import Tensor
from hparam.schema.schema import DAY, Rows, date_parts, day_parts
from hparam.study.folders import TrialFolder
from hparam.study.sample import load_rows, save_rows

_VARIABLES = "variables/variables"


class ModelWriter:
    """Saves a network, as often as its weights change. Only the first save has to make a graph."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.signature = Signature.of(network.schema)
        self._graph: bytes | None = None
        self.saved_signature: Any = None
        """The function that was saved, as loading the SavedModel would give it."""

        self._module = module = tf.Module()
        module.weights = network.named_weights
        named = set(map(id, module.weights.values()))
        module.state = [x for x in network.state if id(x) not in named]
        # Saving would trace a `tf.function` once more, and store a second copy of its graph.
        module.predict_by_fold = network.traced_by_fold.get_concrete_function()

        # A table is slow to save and to load, so inputs with the same categories share one.
        table_of = cache(_vocabulary)
        inputs = [tensor for tensor in self.signature.inputs if tensor.categories]
        module.vocabularies = {x.name: table_of(tuple(x.categories or ())) for x in inputs}

    def save_trial(self, probe_predictions: Rows, folder: TrialFolder) -> None:
        """Save the network with everything that a later export needs.

        Every export is checked against `probe_predictions`, the outputs for the probe rows.
        """
        self.save(folder.model)
        save_rows(probe_predictions, folder.probe)
        if self.network.n_folds > 1 and (totals := _totals(self.network.named_weights)):
            save_rows({name: each.numpy() for name, each in totals.items()}, folder.totals)

        if self.network.blueprint.build:
            # Only the Keras format needs these files, and it explains why if they cannot be loaded.
            with suppress(TypeError, ValueError, NotImplementedError), tensorflow_setup.silenced():
                for fold, model in enumerate(self.network.keras_models):
                    model.save(folder.keras_model(fold))

    def save(self, folder: Path) -> None:
        graph_file = folder / tf.saved_model.SAVED_MODEL_FILENAME_PB
        with self.network.as_exported():
            if self._graph is None:
                self.saved_signature = _write(self._module, self._serve, self.signature, folder)
                self._graph = graph_file.read_bytes()
            else:
                (folder / "assets").mkdir(parents=True)
                with tensorflow_setup.literal(folder) as path:
                    tf.train.Checkpoint(self._module).write(str(path / _VARIABLES))
                graph_file.write_bytes(self._graph)
        self.signature.save(folder / SIGNATURE)

    def _serve(self, inputs: Tensors) -> Tensors:
        outputs = self.network.predict(rows_from_inputs(inputs, self.signature, self._look_up))
        return {tensor.name: outputs[tensor.head] for tensor in self.signature.outputs}

    def _look_up(self, tensor: InputTensor, names: tf.Tensor) -> tf.Tensor:
        codes = self._module.vocabularies[tensor.name].lookup(names)
        return tf.reshape(codes, [-1, *tensor.shape[1:]])  # Converters cannot tell that shape.


def rows_from_inputs(
    inputs: Tensors, signature: Signature, look_up: Callable[[InputTensor, Tensor], Tensor]
) -> dict[str, Tensor]:
    """Turn an export's named inputs into the arrays that its network was trained on.

    `look_up` turns the names of one input's categories into their codes.
    """
    rows, known = {}, signature.windows.known if signature.windows else []
    columns: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in signature.inputs:
        values = inputs[tensor.name]
        if tensor.categories:
            values = look_up(tensor, values)

        if tensor.column is None:
            rows[tensor.array] = values
        elif tensor.reading == "date" and tensor.array in known:
            columns[tensor.array] += _calendar_parts(values)
        elif tensor.reading == "date":
            columns[tensor.array] += [ops.cast(part, "float32") for part in date_parts(values)]
        else:
            columns[tensor.array].append(values)
    return rows | {array: ops.stack(x, axis=len(x[0].shape)) for array, x in columns.items()}


def _calendar_parts(seconds: Tensor) -> list[Tensor]:
    """Return `date_parts` to the whole second, without the float64 arithmetic that LiteRT lacks."""
    rough = ops.cast(seconds, "float32")  # It is off by a minute or so, and may be on another day.
    day = ops.floor(rough / float(DAY))
    midnight = layers.Rescaling(DAY, dtype="int64")(ops.cast(day, "int64"))
    since = layers.Subtract(dtype="int64")([ops.cast(seconds, "int64"), midnight])
    rest = ops.where(ops.isnan(rough), rough, ops.cast(since, "float32"))
    n_days = ops.floor((rest + 0.5) / float(DAY))
    return day_parts(day + n_days, rest - n_days * float(DAY))


def save_ensemble(models: list[Path], weights: list[float], folder: Path) -> None:
    """Save the weighted mean of several SavedModels with the same signature, as one model."""
    module = tf.Module()
    module.members = [load(path) for path in models]

    def serve(inputs: Tensors) -> Tensors:
        outputs = [member.signatures[SIGNATURE_NAME](**inputs) for member in module.members]
        weighted = list(zip(weights, outputs, strict=True))
        return {name: tf.add_n([w * own[name] for w, own in weighted]) for name in outputs[0]}

    _write(module, serve, Signature.load(models[0] / SIGNATURE), folder)


def load(model: Path) -> Any:
    with tensorflow_setup.literal(model) as path:
        return tf.saved_model.load(str(path))


def load_by_fold(model: Path) -> Any:
    """Load a trial's model so that its `predict_by_fold` is out of fold."""
    loaded = load(model)
    for name, variable in _totals(loaded.weights).items():
        if not np.ptp(variable, axis=0).any():  # The folds share one table: restore their own.
            variable.assign(load_rows(TrialFolder(model.parent).totals)[name])
    return loaded


def _totals(weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    return {name: x for name, x in weights.items() if name.startswith(TargetEncoding.__name__)}


def load_weights(network: Network, model: Path, fold: int = 0, n_folds: int = 1) -> list[str]:
    """Load one fold's saved weights that match by name and shape. Return the names of the others.

    None of the saved graph is run.
    """
    n_stacked = n_folds if network.blueprint.is_stacked else 1
    with tensorflow_setup.literal(model) as path:
        reader = tf.train.load_checkpoint(str(path / _VARIABLES))
        shapes = reader.get_variable_to_shape_map()
        unmatched = []
        for name, variable in network.named_weights.items():
            key = f"weights/{name_in_fold(name, fold // n_stacked)}/.ATTRIBUTES/VARIABLE_VALUE"
            shape = tuple(variable.shape)
            if key in shapes and tuple(shapes[key]) == per_fold(shape, n_stacked):
                variable.assign(reader.get_tensor(key).reshape(n_stacked, *shape)[fold % n_stacked])
            else:
                unmatched.append(name)
    return unmatched


def _write(
    module: tf.Module, serve: Callable[[Tensors], Tensors], signature: Signature, folder: Path
) -> Any:
    """Save a SavedModel, and return the function that is its signature."""
    specs = {t.name: tf.TensorSpec(t.shape, t.dtype, t.name) for t in signature.inputs}
    traced = tf.function(lambda **inputs: serve(inputs), autograph=False)
    function = traced.get_concrete_function(**specs)
    folder.mkdir(parents=True, exist_ok=True)
    with tensorflow_setup.literal(folder) as path:
        tf.saved_model.save(
            module,
            str(path),
            signatures=function,
            options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )
    return function


def _vocabulary(categories: tuple[str, ...]) -> tf.lookup.StaticHashTable:
    codes = tf.range(1, len(categories) + 1, dtype=tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(categories, codes), 0)
