"""Starts TensorFlow for training. Call this before importing any module that needs it."""

import os

from hparam.core import quiet


def start_for_training() -> None:
    """Claim this process for one thread of float32 training on the CPU."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    quiet.import_tensorflow()

    import keras
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    # Fusing a layer's operations gains nothing when the gradient needs their separate results.
    tf.config.optimizer.set_experimental_options({"remapping": False})
    keras.config.set_floatx("float32")
