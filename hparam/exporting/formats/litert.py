"""One frozen LiteRT file, converted from the SavedModel, with built-in operations only."""

import re
import threading
from pathlib import Path
from typing import Any

import numpy as np

from hparam.base import tensorflow_setup
from hparam.base.errors import listing
from hparam.exporting.card import Bundle
from hparam.exporting.formats import Repeat, Runtime
from hparam.schema.schema import Rows


def write(bundle: Bundle, file: Path) -> None:
    import tensorflow as tf

    from hparam.exporting.formats.savedmodel import to_convert

    signature = bundle.card.signature
    known = bundle.card.data_schema.known
    if any(x.reading == "date" and x.array not in known for x in signature.inputs):
        raise ValueError("dates come as float64 seconds, and LiteRT has no float64 arithmetic")
    numbers = [*(x for x in signature.inputs if x.reading != "date"), *signature.outputs]
    if wide := [x.name for x in numbers if x.dtype == "float64"]:
        raise ValueError(
            f"the offset of {listing(wide)} needs float64, and LiteRT has no float64 arithmetic"
        )

    with to_convert(bundle, file) as source:
        try:
            model = tf.lite.TFLiteConverter.from_saved_model(source).convert()
        except Exception as error:
            if missing := dict.fromkeys(re.findall(r"'tf\.(\w+)' op is neither", str(error))):
                raise ValueError(f"it has no operation {listing(missing)}") from error
            raise
    file.write_bytes(model)


def load(file: Path) -> Runtime:
    model = file.read_bytes()
    runner = _interpreter(model).get_signature_runner()
    in_use = threading.Lock()  # An interpreter has one set of tensors, for one call at a time.

    def run(inputs: Rows) -> Rows:
        with in_use:
            return dict(runner(**_encoded(inputs)))

    def repeater(inputs: Rows) -> Repeat:
        own = _interpreter(model)  # One that has a runner refuses to be invoked directly.
        own.get_signature_runner()(**_encoded(inputs))  # It keeps these inputs.
        return lambda n_times: [own.invoke() for _ in range(n_times)]

    return Runtime(run, repeater)


def _interpreter(model: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    with tensorflow_setup.silenced():  # It announces the buffers that it copies, and its kernels.
        interpreter = Interpreter(model_content=model)
        interpreter.allocate_tensors()
    return interpreter


def _encoded(inputs: Rows) -> Rows:
    return {
        name: np.char.encode(values.astype(str)) if values.dtype == object else values
        for name, values in inputs.items()
    }
