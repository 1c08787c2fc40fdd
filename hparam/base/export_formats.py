"""The formats of an export. Each is written and run by its module in `exporting/formats/`.

The settings and the flags take their choices from here, so this imports nothing slow.
"""

from typing import NamedTuple


class Format(NamedTuple):
    name: str
    """Also the name of its module, and of the extra that installs its packages."""
    title: str
    file: str
    """The file that tells an export of this format from the others."""
    runtime: str
    """The package that hparam needs to run it."""
    usage: str
    """How to run it without hparam, in Markdown, for an export's README."""
    converters: tuple[str, ...] = ()
    """The packages that only writing it needs."""


_SAVEDMODEL = """```sh
tensorflow_model_server --rest_api_port=8501 --model_name=model --model_base_path="$PWD/.."
# Or: hparam serve ..
curl --data @request.json http://127.0.0.1:8501/v1/models/model:predict
```"""
_KERAS = '`keras.saving.load_model("model.keras")(inputs)`, with a dict of tensors.'
_ONNX = '`onnxruntime.InferenceSession("model.onnx").run(None, inputs)`, with arrays by name.'
_LITERT = '`Interpreter("model.tflite").get_signature_runner()(**inputs)`, with text as bytes.'

_C = """```sh
cc -O2 *.c -lm -o example && ./example
```

The header declares the function, and `example.c` calls it. `-O3 -march=native` is often faster."""

FORMATS = {
    each.name: each
    for each in (
        Format("savedmodel", "SavedModel", "saved_model.pb", "tensorflow", _SAVEDMODEL),
        Format("keras", "Keras", "model.keras", "tensorflow", _KERAS),
        Format("onnx", "ONNX", "model.onnx", "onnxruntime", _ONNX, converters=("tf2onnx",)),
        Format("litert", "LiteRT", "model.tflite", "ai_edge_litert", _LITERT),
        Format("c", "C", "example.c", "onnx", _C, converters=("tf2onnx",)),
    )
}
DEFAULT_FORMAT = "savedmodel"
"""Trials are stored in this format, and the others are converted from it."""
