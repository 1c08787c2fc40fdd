"""Runs exported models, the way a server would."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.split import Split, concatenated
from hparam.exporting import formats
from hparam.exporting.card import CARD, Card
from hparam.exporting.latency import latency_ms
from hparam.exporting.signature import SIGNATURE, InputTensor, Signature, values_per_row
from hparam.schema.schema import MAX_CALL_VALUES, Rows, Schema, date_seconds, in_pieces
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.scores import Scores
from hparam.space import sizes
from hparam.space.architecture import Architecture
from hparam.space.parameters import Params
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Problem, StudyRecord, TrialRecord

_CALL_VALUES = 2**21
"""The numbers in one layer's result, for all the rows of a call. A runtime holds a few layers."""
_UNKNOWN_MODEL_ROWS = 64
_BLOCK_ROWS, _BLOCK_OUTPUTS = 2**15, 2**22


class ServedModel:
    """One export of any format, or the weighted mean of several that share a signature.

    Several threads may call it at once.
    """

    def __init__(self, models: Path | Mapping[Path, float]) -> None:
        weights = {models: 1.0} if isinstance(models, Path) else models
        self.signature = Signature.load(next(iter(weights)) / SIGNATURE)
        self._members = [(formats.load(path), share) for path, share in weights.items()]
        self.call_rows = min(map(rows_per_call, weights))
        """The most rows that the runtime gets at once, so that its activations stay small."""

        by_inputs = MAX_CALL_VALUES // values_per_row(self.signature.inputs)
        by_outputs = _BLOCK_OUTPUTS // values_per_row(self.signature.outputs)
        self.block_rows = max(min(by_inputs, by_outputs, _BLOCK_ROWS), 1)
        """The most rows to predict at once, so that their inputs and outputs stay small."""

    def __call__(self, inputs: Rows, heartbeat: Callable[[], None] = lambda: None) -> Rows:
        """Map values by input tensor to predictions by head. `heartbeat` may raise, to give up."""
        pieces = []
        for rows in in_pieces([inputs], min(self.call_rows, self.block_rows)):
            heartbeat()
            pieces.append(self._run(rows))
        return concatenated(pieces)

    def _run(self, inputs: Rows) -> Rows:
        typed = {t.name: np.asarray(inputs[t.name], t.numpy_dtype) for t in self.signature.inputs}
        results = [(runtime.run(typed), weight) for runtime, weight in self._members]
        return {
            tensor.head: np.sum([weight * own[tensor.name] for own, weight in results], axis=0)
            for tensor in self.signature.outputs
        }

    def predict_stored(self, rows: Rows, schema: Schema) -> Rows:
        """Predict for rows in the form that a data set stores them in."""
        return self(request_for(self.signature, rows, schema))

    def score(
        self,
        split: Split,
        schema: Schema,
        statistics: Statistics,
        heartbeat: Callable[[], None] = lambda: None,
        objective: Objective | None = None,
    ) -> Scores:
        scorer = Scorer(schema, statistics, objective)
        for rows in split.blocks(min(split.block_rows, self.block_rows)):
            heartbeat()
            scorer.add(rows, self.predict_stored(rows, schema))
        return scorer.scores()

    def latency_ms(self, rows: Rows, schema: Schema) -> float:
        """Return the CPU time of one request for these stored rows."""
        request = request_for(self.signature, rows, schema)
        return sum(latency_ms(runtime.repeater(request)) for runtime, _ in self._members)


def request_for(signature: Signature, rows: Rows, schema: Schema) -> Rows:
    """Turn stored rows back into what a client would send."""
    return {tensor.name: _as_sent(tensor, rows, schema) for tensor in signature.inputs}


def rows_per_call(model: Path) -> int:
    """Return how many rows to pass at once to an export, or to the model in a trial's folder.

    No runtime tells the size of its activations, so that is estimated from the model's records.
    """
    with suppress(HparamError):  # A model can be run without its records.
        if (model / CARD).is_file():
            card = Card.load(model / CARD)
            params = [member.params for member in card.members]
            return _rows(card, card.statistics, params, sum(x.n_parameters for x in card.members))

        folder = TrialFolder(model.absolute().parent)
        study, trial = StudyFolder(folder.path.parent.parent), TrialRecord.load(folder.record)
        record, statistics = StudyRecord.load(study.record), Statistics.load(study.statistics)
        return _rows(record, statistics, [trial.params], trial.n_parameters)
    return _UNKNOWN_MODEL_ROWS


def _rows(problem: Problem, statistics: Statistics, trials: list[Params], n_parameters: int) -> int:
    if problem.settings.code.model:
        return _UNKNOWN_MODEL_ROWS
    models = [Architecture(problem.data_schema, statistics, params) for params in trials]
    per_fold = sum(map(sizes.values_per_row, models))

    # Each call reads all the weights, so a large model would be slow with only a few rows.
    return max(max(_CALL_VALUES, n_parameters) // (problem.n_folds * per_fold), 1)


def _as_sent(tensor: InputTensor, rows: Rows, schema: Schema) -> NDArray[Any]:
    values, array = rows[tensor.array], schema.arrays[tensor.array]
    if tensor.column is None or array.columns is None:
        return values.astype(tensor.dtype)

    index = array.columns.index(tensor.column + (".day" if tensor.reading == "date" else ""))
    if tensor.reading == "date":
        day, hour = (values[..., i].astype(np.float64) for i in (index, index + 1))
        return np.asarray(date_seconds(day, hour))
    if array.categories is None:
        return values[..., index].astype(tensor.dtype)
    return category_names(array.categories[index])[values[..., index]]


def category_names(categories: list[str]) -> NDArray[Any]:
    """Return what a model is sent for each code. Code 0 gets a name that is in no vocabulary."""
    return np.array(["\x01unseen", *categories], dtype=object)
