"""Decides how many rows a model gets in one call, from the size of its activations.

No runtime tells that size, so it is estimated from the records that are stored with the model.
"""

import math
from contextlib import suppress
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.card import CARD, Card
from hparam.schema.schema import Array, Schema
from hparam.schema.statistics import InputStatistics, Statistics
from hparam.space.parameters import Params
from hparam.space.sizes import N_WAVES, category_size, number_size
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Problem, StudyRecord, TrialRecord

_CALL_VALUES = 2**21
"""The numbers in one layer's result, for all the rows of a call. A runtime holds a few layers."""
_UNKNOWN_MODEL_ROWS = 64
_KERNEL_RESPONSES = 1024  # At each step of a signal, for the dilations that run side by side.


def rows_per_call(model: Path) -> int:
    """Return how many rows to pass at once to an export, or to the model in a trial's folder."""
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
    per_fold = sum(_values_per_row(problem.data_schema, statistics, params) for params in trials)

    # Each call reads all the weights, so a large model would be slow with only a few rows.
    return max(max(_CALL_VALUES, n_parameters) // (problem.n_folds * per_fold), 1)


def _values_per_row(schema: Schema, statistics: Statistics, params: Params) -> int:
    """Return about how many numbers a row takes in the embeddings, one layer and the heads."""
    n_outputs = sum(math.prod(head.output_shape) for head in schema.heads.values())
    n_values = params.members * params.width + n_outputs
    numeric = statistics.with_body(params.body).inputs
    for name in schema.inputs:
        array, own = schema.arrays[name], numeric.get(name)
        n_values += array.size * _values_per_column(array, own, params)
        if own and own.layout.grid:
            width = _KERNEL_RESPONSES if own.layout.body == "kernels" else params.width
            n_values += own.layout.n_positions * width
    return n_values


def _values_per_column(array: Array, numbers: InputStatistics | None, params: Params) -> int:
    if numbers is None:
        return category_size(params, array.shape[-1])
    if not numbers.knots or params.embedding == "none":
        return 1
    n_waves = N_WAVES if params.embedding == "periodic" else 0  # Fixed waves serve all the folds.
    return 1 + n_waves + number_size(params, len(numbers.knots))
