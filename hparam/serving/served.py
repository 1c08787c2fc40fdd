"""Runs exported models, the way a server would."""

import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.core.dates import date_seconds
from hparam.core.errors import HparamError
from hparam.core.metrics import Scorer, Scores
from hparam.core.schema import Rows, Schema
from hparam.core.statistics import Statistics
from hparam.data.split import Split
from hparam.serving.signature import SIGNATURE, InputTensor, Signature

_TIMED_CALLS = (3, 25)
_TIMING_SECONDS = 0.1

Tensors = Mapping[str, tf.Tensor]


class ServedModel:
    """One export, or the weighted mean of several that share a signature."""

    def __init__(self, models: Path | Mapping[Path, float]) -> None:
        weights = {models: 1.0} if isinstance(models, Path) else models
        self.signature = Signature.load(next(iter(weights)) / SIGNATURE)
        self.loaded = [_load(folder) for folder in weights]
        """These own the variables."""
        self._weights = list(weights.values())

    def serve(self, tensors: Tensors) -> Tensors:
        """Map the signature's inputs to its outputs."""
        each = [model.signatures["serving_default"](**tensors) for model in self.loaded]
        if len(each) == 1:
            return dict(each[0])
        return {
            name: tf.add_n([w * own[name] for w, own in zip(self._weights, each, strict=True)])
            for name in each[0]
        }

    def __call__(self, inputs: Rows) -> Rows:
        """Map values by input tensor to predictions by head."""
        outputs = self.serve(self._as_tensors(inputs))
        return {tensor.head: outputs[tensor.name].numpy() for tensor in self.signature.outputs}

    def predict(self, split: Split, schema: Schema) -> Iterator[tuple[Rows, Rows]]:
        """Yield each block of stored rows with its predictions."""
        for rows in split.blocks():
            yield rows, self(self._request(rows, schema))

    def score(
        self,
        split: Split,
        schema: Schema,
        statistics: Statistics,
        pulse: Callable[[], None] = lambda: None,
    ) -> Scores:
        scorer = Scorer(schema, statistics)
        for rows, predictions in self.predict(split, schema):
            pulse()
            scorer.add(rows, predictions)
        return scorer.scores()

    def latency_ms(self, rows: Rows, schema: Schema) -> float:
        """Return the median time of one request for these stored rows, once warmed up."""
        tensors = self._as_tensors(self._request(rows, schema))
        fewest, most = _TIMED_CALLS
        self.serve(tensors)

        seconds: list[float] = []
        while len(seconds) < (most if sum(seconds) < _TIMING_SECONDS else fewest):
            started = time.perf_counter()
            self.serve(tensors)
            seconds.append(time.perf_counter() - started)
        return 1000 * float(np.median(seconds))

    def _request(self, rows: Rows, schema: Schema) -> Rows:
        return {tensor.name: _raw(tensor, rows, schema) for tensor in self.signature.inputs}

    def _as_tensors(self, inputs: Rows) -> Tensors:
        return {t.name: tf.constant(inputs[t.name], t.dtype) for t in self.signature.inputs}


def _load(folder: Path) -> Any:
    try:
        return tf.saved_model.load(str(folder))
    except (OSError, tf.errors.OpError) as error:
        raise HparamError(f"{folder} is not a whole SavedModel. Export it again.") from error


def _raw(tensor: InputTensor, rows: Rows, schema: Schema) -> NDArray[Any]:
    """Turn stored rows back into what a client would send."""
    values, array = rows[tensor.array], schema.arrays[tensor.array]
    if tensor.column is None or array.columns is None:
        return values.astype(tensor.dtype)

    index = array.columns.index(tensor.column + (".day" if tensor.reading == "date" else ""))
    if tensor.reading == "date":
        return np.asarray(date_seconds(*values[:, index : index + 2].astype(np.float64).T))
    if array.categories is None:
        return values[:, index].astype(np.float32)
    unnamed = "\0"  # Stands for code 0, which is in no vocabulary.
    return np.array([unnamed, *array.categories[index]], dtype=object)[values[:, index]]
