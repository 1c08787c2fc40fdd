"""Scores exported models on a study's data, for the end of a search."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from hparam.data.split import Split
from hparam.exporting import savedmodel
from hparam.exporting.served import ServedModel
from hparam.models.network import predict_rows
from hparam.runs.protocol import ScoreTask
from hparam.schema.schema import Rows, Schema
from hparam.study.folders import TrialFolder
from hparam.study.records import Result
from hparam.study.sample import SAMPLE
from hparam.worker.context import open_context
from hparam.worker.pipe import CoordinatorPipe


def run_scoring(task: ScoreTask, pipe: CoordinatorPipe) -> Result:
    """Score exported models on a split. For the study's sample, also save the predictions.

    A split is also scored as if each row had an id, such as a patient's, that was not learnt.
    """
    context = open_context(task.study)
    schema, statistics = context.record.data_schema, context.statistics
    served = ServedModel(task.models)
    objective = context.record.objective_with(task.functions).at(task.thresholds)
    if task.split == SAMPLE:
        (model,) = task.models
        predict = partial(served.predict_stored, schema=schema)
        if context.record.n_folds > 1:
            loaded = savedmodel.load_by_fold(model)
            predict = partial(predict_rows, loaded.predict_by_fold, schema)
        path = TrialFolder(model.parent).predictions
        predictions = context.save_predictions(predict, path, pipe.heartbeat)
        return Result.of(context.study.sample.score(predictions, statistics, objective), objective)

    def score(split: Split) -> Result:
        scores = served.score(split, schema, statistics, pipe.heartbeat, objective)
        return Result.of(scores, objective)

    split = context.dataset.splits[task.split]
    result, new_ids = score(split), {}
    for column in schema.unit.ids if schema.unit else []:
        hidden = score(_hiding(column, split, schema))
        if _clearly_differ(result, hidden):
            new_ids[column] = hidden
    context.watch.check()
    return result.model_copy(update={"new_ids": new_ids})


def _clearly_differ(one: Result, other: Result) -> bool:
    if one.value is None or other.value is None:
        return False
    return abs(one.value - other.value) > 2 * math.hypot(one.se or 0, other.se or 0)


def _hiding(column: str, split: Split, schema: Schema) -> Split:
    """Return the split with the column unknown, if it has categories, or else missing."""

    def hide(stored: Rows) -> Rows:
        rows = dict(split.recode(stored) if split.recode else stored)
        for name in schema.inputs:
            array = schema.arrays[name]
            if column in array.source_columns:
                rows[name] = rows[name].copy()
                rows[name][:, array.source_columns[column]] = 0 if array.categories else np.nan
        return rows

    return replace(split, recode=hide)
