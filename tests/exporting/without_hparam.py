"""Runs exports as their users would: python without_hparam.py FORMAT REQUEST.npz VERSION..."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.modules["hparam"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def savedmodel(folder, inputs):
    import tensorflow as tf

    model = tf.saved_model.load(folder)
    return model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))


def keras(folder, inputs):
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(f"{folder}/model.keras")
    assert model.trainable_weights
    return model(tf.nest.map_structure(tf.constant, inputs))


def onnx(folder, inputs):
    sys.modules["tensorflow"] = None
    import onnxruntime

    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def litert(folder, inputs):
    sys.modules["tensorflow"] = None
    from ai_edge_litert.interpreter import Interpreter

    encoded = {name: np.char.encode(x) if x.dtype.kind == "U" else x for name, x in inputs.items()}
    return Interpreter(f"{folder}/model.tflite").get_signature_runner()(**encoded)


def c(folder, inputs):
    library = f"{Path(folder).absolute()}.so"
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", f"{folder}/model.c", "-o", library], check=True
    )
    signature = json.loads(Path(folder, "signature.json").read_text())
    types = {"float32": ctypes.c_float, "float64": ctypes.c_double, "string": ctypes.c_char_p}

    def struct(tensors):
        fields = [(x["name"], types[x["dtype"]] * int(np.prod(x["shape"][1:]))) for x in tensors]
        return type("Row", (ctypes.Structure,), {"_fields_": fields})()

    row, result = struct(signature["inputs"]), struct(signature["outputs"])
    outputs = {x["name"]: [] for x in signature["outputs"]}
    for values in zip(*inputs.values(), strict=True):
        for name, x in zip(inputs, values, strict=True):
            getattr(row, name)[:] = np.ravel(
                np.char.encode(x) if x.dtype.kind == "U" else x
            ).tolist()
        ctypes.CDLL(library).model_predict(ctypes.byref(row), ctypes.byref(result))
        for x in signature["outputs"]:
            outputs[x["name"]].append(np.reshape(getattr(result, x["name"])[:], x["shape"][1:]))
    return outputs


if __name__ == "__main__":
    kind, request, *folders = sys.argv[1:]
    for folder in folders:
        np.savez(f"{folder}.npz", **globals()[kind](folder, dict(np.load(request))))
