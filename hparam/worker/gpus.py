"""Finds out whether a worker's GPUs can compute, and in which precision they are fast."""

import tensorflow as tf

from hparam.base.errors import HparamError
from hparam.exporting.formats import gist
from hparam.runs.protocol import GpuFeatures

_BFLOAT16_CAPABILITY = (8, 0)  # Ampere, which also brought TF32.


def require_arithmetic(devices: list[str]) -> None:
    """Raise HparamError unless each device can take a product and a square root.

    A listed GPU may lack either: the first needs cuBLAS, and the second is compiled with libdevice.
    """
    for device in devices:
        try:
            with tf.device(device):
                tf.sqrt(tf.ones([2, 2]) @ tf.ones([2, 2])).numpy()
        except tf.errors.OpError as error:
            raise HparamError(f"TensorFlow cannot use the GPU ({gist(error)}).") from None


def features() -> GpuFeatures:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min(each.get("compute_capability", (0, 0)) for each in details)
    return GpuFeatures(has_bfloat16=oldest >= _BFLOAT16_CAPABILITY)
