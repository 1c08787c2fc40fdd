"""Runs an exported model, the way a server would."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.core.errors import HparamError
from hparam.core.metrics import Scorer, Scores
from hparam.core.schema import Rows, Schema
from hparam.core.statistics import Statistics
from hparam.data.split import Split
from hparam.serving.signature import SIGNATURE, InputTensor, Signature


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.signature = Signature.load(folder / SIGNATURE)
        try:
            self._loaded = tf.saved_model.load(str(folder))  # Owns the variables.
        except (OSError, tf.errors.OpError) as error:
            raise HparamError(f"{folder} is not a whole SavedModel. Export it again.") from error

    def __call__(self, inputs: Rows) -> Rows:
        """Map values by input tensor to predictions by head."""
        tensors = {
            tensor.name: tf.constant(inputs[tensor.name], tensor.dtype)
            for tensor in self.signature.inputs
        }
        outputs = self._loaded.signatures["serving_default"](**tensors)
        return {tensor.head: outputs[tensor.name].numpy() for tensor in self.signature.outputs}

    def score(self, split: Split, schema: Schema, statistics: Statistics) -> Scores:
        scorer = Scorer(schema, statistics)
        for rows in split.blocks():
            inputs = {tensor.name: _raw(tensor, rows, schema) for tensor in self.signature.inputs}
            scorer.add(rows, self(inputs))
        return scorer.scores()


def _raw(tensor: InputTensor, rows: Rows, schema: Schema) -> NDArray[Any]:
    """Turn stored rows back into what a client would send."""
    values, array = rows[tensor.array], schema.arrays[tensor.array]
    if tensor.column is None or array.columns is None:
        return values.astype(np.float32)

    index = array.columns.index(tensor.column)
    if array.categories is None:
        return values[:, index].astype(np.float32)
    unnamed = "\0"  # Stands for code 0, which is in no vocabulary.
    return np.array([unnamed, *array.categories[index]], dtype=object)[values[:, index]]
