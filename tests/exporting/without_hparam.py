"""Runs exports as their users would: python without_hparam.py FORMAT REQUEST.npz VERSION..."""

import os
import sys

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


if __name__ == "__main__":
    kind, request, *folders = sys.argv[1:]
    for folder in folders:
        np.savez(f"{folder}.npz", **globals()[kind](folder, dict(np.load(request))))
