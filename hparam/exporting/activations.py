"""Decides how many rows a model gets in one call, from the size of its activations.

No runtime tells that size, so it is estimated from the records that are stored with the model.
"""

from contextlib import suppress
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.card import CARD, Card
from hparam.schema.statistics import Statistics
from hparam.space.architecture import Architecture
from hparam.space.parameters import Params
from hparam.space.sizes import values_per_row
from hparam.study.folders import StudyFolder, TrialFolder
from hparam.study.records import Problem, StudyRecord, TrialRecord

_CALL_VALUES = 2**21
"""The numbers in one layer's result, for all the rows of a call. A runtime holds a few layers."""
_UNKNOWN_MODEL_ROWS = 64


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
    models = [Architecture(problem.data_schema, statistics, params) for params in trials]
    per_fold = sum(map(values_per_row, models))

    # Each call reads all the weights, so a large model would be slow with only a few rows.
    return max(max(_CALL_VALUES, n_parameters) // (problem.n_folds * per_fold), 1)
