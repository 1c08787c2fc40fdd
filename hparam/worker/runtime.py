"""Starts TensorFlow for training. Call this before importing any module that needs it."""

import os

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError
from hparam.study.protocol import Placement


def start_for_training(placement: Placement | None = None) -> None:
    """Set this process up for float32 training, by default on one thread of the CPU."""
    placement = placement or Placement()
    os.environ |= {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ",".join(placement.gpus)}
    tensorflow_setup.import_silently()

    import keras
    import tensorflow as tf

    config = tf.config
    gpus = config.list_physical_devices("GPU")
    if len(gpus) < len(placement.gpus):
        raise HparamError(
            "TensorFlow cannot use the GPU. Check its driver, and in hparam's folder run "
            "pip install '.[gpu]'. To do without it, add --devices cpu."
        )
    for gpu in gpus:
        if placement.gpu_megabytes:
            limit = config.LogicalDeviceConfiguration(memory_limit=placement.gpu_megabytes)
            config.set_logical_device_configuration(gpu, [limit])
        else:
            config.experimental.set_memory_growth(gpu, True)
    if placement.n_cpu_devices > 1:
        parts = [config.LogicalDeviceConfiguration()] * placement.n_cpu_devices
        config.set_logical_device_configuration(config.list_physical_devices("CPU")[0], parts)

    # With TF32's lower precision on the GPU, a model would not match its export.
    config.experimental.enable_tensor_float_32_execution(False)
    config.threading.set_intra_op_parallelism_threads(placement.n_threads)
    n_devices = max(len(gpus), placement.n_cpu_devices)
    config.threading.set_inter_op_parallelism_threads(n_devices)
    # Fusing a layer's operations gains nothing when the gradient needs their separate results.
    config.optimizer.set_experimental_options({"remapping": False})
    keras.config.set_floatx("float32")
