"""A SavedModel for TensorFlow Serving, with a warm-up request."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from hparam.base import atomic, tensorflow_setup
from hparam.exporting import savedmodel
from hparam.exporting.card import Bundle, synthetic_request
from hparam.exporting.formats import Repeat, Runtime
from hparam.exporting.signature import SIGNATURE_NAME
from hparam.schema.schema import Rows


def write(bundle: Bundle, file: Path) -> None:
    _write_plain(bundle, file.parent)
    extra = file.with_name("assets.extra")
    extra.mkdir()
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as writer:
        writer.write(_prediction_log(synthetic_request(bundle.card)))


@contextmanager
def to_convert(bundle: Bundle, file: Path) -> Iterator[str]:
    """Yield a temporary SavedModel beside `file`. Converters are silent in the block."""
    with atomic.scratch_beside(file) as source, tensorflow_setup.silenced():
        _write_plain(bundle, source)
        with tensorflow_setup.literal(source) as path:
            yield str(path)


def _write_plain(bundle: Bundle, folder: Path) -> None:
    models = [each.model for each in bundle.folders]
    if len(models) == 1:
        shutil.copytree(models[0], folder, dirs_exist_ok=True)
    else:
        savedmodel.save_ensemble(models, [each.weight for each in bundle.card.members], folder)


def load(file: Path) -> Runtime:
    """Load the model on the CPU, so that latencies are comparable wherever it was trained."""
    with tensorflow_setup.on_cpu():
        model = savedmodel.load(file.parent)
    signature = model.signatures[SIGNATURE_NAME]
    return Runtime(_runner(signature, model), graph_repeater(lambda inputs: signature(**inputs)))


def graph_repeater(serve: Callable[[Any], Any]) -> Callable[[Rows], Repeat]:
    """Repeat a request in a loop within the graph, since a call from Python costs far more."""

    def repeat(n_times: tf.Tensor, inputs: dict[str, tf.Tensor]) -> Any:
        def answer(total: tf.Tensor) -> list[tf.Tensor]:
            """Use every output, so that no optimiser can leave any work out."""
            sums = [tf.cast(tf.reduce_sum(x), tf.float32) for x in serve(inputs).values()]
            return [tf.add_n([total, *sums])]

        return tf.while_loop(
            lambda _: True, answer, [0.0], parallel_iterations=1, maximum_iterations=n_times
        )

    def repeater(inputs: Rows) -> Repeat:
        with tensorflow_setup.on_cpu():
            request = {name: tf.constant(values) for name, values in inputs.items()}
            traced = tf.function(repeat, autograph=False).get_concrete_function(
                tf.TensorSpec([], tf.int32), request
            )
        return lambda n_times: traced(tf.constant(n_times), request)

    return repeater


def _runner(signature: Any, owner: object) -> Callable[[Rows], Rows]:
    """Return a function that calls a signature. `owner` holds its variables and its tables."""
    # TensorFlow is slow to bind arguments, so inputs of one type and shape go in as one.
    alike = defaultdict(list)
    for name, spec in signature.structured_input_signature[1].items():
        is_list = not spec.shape[1:].is_fully_defined()  # Sparse lists differ in length.
        alike[spec.dtype, tuple(spec.shape), name if is_list else None].append(name)
    specs = [tf.TensorSpec([None, *shape], dtype) for dtype, shape, _ in alike]

    def serve(*stacks: tf.Tensor) -> Any:
        inputs: dict[str, tf.Tensor] = {}
        for names, stack in zip(alike.values(), stacks, strict=True):
            inputs |= dict(zip(names, tf.unstack(stack, len(names)), strict=True))
        return signature(**inputs)

    with tensorflow_setup.on_cpu():
        traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    traced.owner = owner  # A graph does not keep its variables and tables alive.

    def run(inputs: Rows) -> Rows:
        stacks = [np.array([inputs[name] for name in names]) for names in alike.values()]
        with tensorflow_setup.on_cpu():
            outputs = traced(*stacks)
        return {name: output.numpy() for name, output in outputs.items()}

    return run


def _prediction_log(request: Rows) -> bytes:
    """Encode a `PredictionLog` directly, because its package pins TensorFlow's version."""
    predict_request = _field(1, _field(3, SIGNATURE_NAME.encode()))  # model_spec.signature_name
    for name, values in request.items():
        tensor = tf.make_tensor_proto(values).SerializeToString()
        predict_request += _field(2, _field(1, name.encode()) + _field(2, tensor))  # inputs[name]
    return _field(6, _field(1, predict_request))  # predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """Encode a length-delimited protobuf field. Its number, up to 15, is in its first byte."""
    as_first_field: bytes = tf.train.BytesList(value=[content]).SerializeToString()
    return bytes([number << 3 | 2]) + as_first_field[1:]
