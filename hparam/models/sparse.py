"""Sparse rows, read as a sum of embeddings, whose cost follows the entries and not the ids."""

import keras
import tensorflow as tf

from hparam.models.encoders import Parts

_N_FEATURES = 16
_MOST_WEIGHTS = 2**23  # Every trial's export holds the table, so a huge one gets narrower.


def encode_sparse(ids: tf.Tensor, values: tf.Tensor, n_ids: int) -> Parts:
    """An id that training had no room for counts for nothing. Large values are compressed."""
    ids, values = tf.cast(ids, tf.int64), tf.cast(values, tf.float32)
    counts = (ids >= 0) & (ids < n_ids) & ~tf.math.is_nan(values)
    return {
        "ids": tf.cast(tf.where(counts, ids, tf.zeros_like(ids)), tf.int32),
        "values": tf.where(counts, tf.sign(values) * tf.math.log(1 + tf.abs(values)), 0.0),
    }


class EmbeddingSum(keras.Layer):  # type: ignore[misc]
    """Embeddings start at 0, so an id that no training row has counts for nothing."""

    def __init__(self, n_ids: int) -> None:
        super().__init__()
        size = min(max(_MOST_WEIGHTS // n_ids, 4), _N_FEATURES)
        self.table = self.add_weight((n_ids, size), "zeros")

    def compute_output_shape(self, _: object) -> tuple[int | None, int]:
        return (None, self.table.shape[1])

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        ids, values = inputs
        return tf.reduce_sum(tf.gather(self.table.value, ids) * tf.expand_dims(values, 2), axis=1)
