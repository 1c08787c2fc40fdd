"""Adagrad on only the rows of a table that a batch used, whatever the table's size."""

import tensorflow as tf

_RATE_FACTOR = 10.0  # Adagrad's steps shrink, and most ids are seen only a few times.
_EPSILON = 1e-8


class SparseAdagrad:
    """A row decays when it is used. `twin` gets each row as it is, rather than its average."""

    def __init__(self, table: tf.Variable, twin: tf.Variable, weight_decay: float) -> None:
        self.table = table
        self.squares = tf.Variable(tf.zeros_like(table))
        self._twin = twin
        self._weight_decay = weight_decay

    def apply(self, gradient: tf.IndexedSlices, learning_rate: tf.Tensor) -> None:
        ids, places = tf.unique(gradient.indices)
        slopes = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids))
        squares = tf.gather(self.squares, ids) + tf.square(slopes)

        rows = tf.gather(self.table, ids) * (
            1 - tf.minimum(learning_rate * self._weight_decay, 1.0)
        )
        rows -= _RATE_FACTOR * learning_rate * slopes / (tf.sqrt(squares) + _EPSILON)
        for variable, values in ((self.squares, squares), (self.table, rows), (self._twin, rows)):
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=ids, updates=values)
