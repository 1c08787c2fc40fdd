"""Starts TensorFlow. Call this before importing any module that needs it."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def start_quietly() -> None:
    """Import TensorFlow without its start-up messages, unless the user has set its log level."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return

    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with _native_stderr_closed():  # A few lines are printed before the level is read.
        importlib.import_module("tensorflow")


def start_for_training() -> None:
    """Claim this process for one thread of float32 training on the CPU."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    start_quietly()

    import keras
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    # Fusing a layer's operations gains nothing when the gradient needs their separate results.
    tf.config.optimizer.set_experimental_options({"remapping": False})
    keras.config.set_floatx("float32")


@contextmanager
def _native_stderr_closed() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)
