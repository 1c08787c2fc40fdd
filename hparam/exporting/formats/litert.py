"""One frozen LiteRT file, converted from the SavedModel, with built-in operations only."""

import re
import threading
from pathlib import Path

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
    if any(tensor.reading == "date" for tensor in signature.inputs):
        raise ValueError("dates come as float64 seconds, and LiteRT has no float64 arithmetic")
    if wide := [x.name for x in (*signature.inputs, *signature.outputs) if x.dtype == "float64"]:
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
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file))
    with tensorflow_setup.silenced():  # The first allocation announces the kernels that it uses.
        interpreter.allocate_tensors()
    runner = interpreter.get_signature_runner()
    in_use = threading.Lock()  # An interpreter has one set of tensors, for one call at a time.

    def run(inputs: Rows) -> Rows:
        encoded = {
            name: np.char.encode(values.astype(str)) if values.dtype == object else values
            for name, values in inputs.items()
        }
        with in_use:
            return dict(runner(**encoded))

    def repeater(inputs: Rows) -> Repeat:
        run(inputs)  # The interpreter keeps the inputs.
        return lambda n_times: [interpreter.invoke() for _ in range(n_times)]

    return Runtime(run, repeater)
