"""Scores a model as if every row had an id, such as a patient's, that it has not learnt."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hparam.data.split import Split
from hparam.schema.schema import Rows, Schema
from hparam.study.records import Result


def with_new_ids(score: Callable[[Split], Result], split: Split, schema: Schema) -> Result:
    """Return a split's result, with the result for each id column where that clearly differs."""
    result, new_ids = score(split), {}
    for column in schema.unit.ids if schema.unit else []:
        hidden = score(_hiding(column, split, schema))
        if result.value is None or hidden.value is None:
            continue
        if abs(hidden.value - result.value) > 2 * math.hypot(result.se or 0, hidden.se or 0):
            new_ids[column] = hidden
    return result.model_copy(update={"new_ids": new_ids})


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
