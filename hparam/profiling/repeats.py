"""Finds training rows that recur in validation, sketches them, and tells repeats from chance."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.data.keys import Keys, is_among, row_keys, with_targets
from hparam.data.split import Split
from hparam.profiling.sketches import sketch_of
from hparam.schema.schema import Rows, Schema
from hparam.schema.statistics import Sketch, Statistics

MAX_REPEATED_SHARE = 0.02
"""The share of held-out rows that may also occur in training, as they do in many public sets."""

_MAX_WINDOW_VALUES = 2**28
_SAMPLE_ROWS = 4096
_SAMPLE_VALUES = 2**21
_FEW_EXAMPLES = 20
_NATURAL_TWINS = 0.3  # The twins that a row must have by chance, for repeats to count as natural.


def find_repeats(
    dataset: Dataset, training_blocks: Iterable[Rows] | None = None
) -> tuple[dict[str, Sketch], list[str]]:
    """Return a sketch of each main split, and a warning if validation repeats training's rows.

    There are none if the rows are so coarse that fresh ones repeat too, or are too many windows.
    A caller that reads the training split anyway can pass its blocks, to save a second reading.
    """
    schema, names = dataset.schema, with_targets(dataset.schema)
    training, validation = dataset.splits["training"], dataset.splits.get("validation")
    is_large = schema.windows and training.n_rows * training.row_values > _MAX_WINDOW_VALUES
    if is_large or repeats_are_natural(schema, training, names):
        return {}, []

    # Where there is a unit, `prepare` has kept copies together, or has been told not to.
    wanted = np.zeros(0, np.uint64)
    if validation and not (schema.unit or schema.windows):
        wanted = row_keys(dataset.validation_sample().arrays, names)
    is_found = np.zeros(len(wanted), bool)

    def training_keys() -> Iterator[Keys]:
        for rows in training_blocks or training.blocks():
            keys = row_keys(rows, names)
            if len(wanted):
                is_found[is_among(wanted, np.sort(keys))] = True
            yield keys

    sketches = {"training": sketch_of(training_keys(), training.n_rows)}
    if validation:
        sketches["validation"] = _sketch(validation, names)

    share = is_found.sum() / max(len(wanted), 1)
    if share <= MAX_REPEATED_SHARE:
        return sketches, []
    return sketches, [
        f"{share:.0%} of the validation rows also occur in training, with the same targets, so "
        "validation scores will be too good. Remove the copies, or let hparam prepare split the "
        "rows."
    ]


def with_test_sketch(statistics: Statistics, dataset: Dataset) -> Statistics:
    """Add a sketch of the test rows, for a model that learns them, if the others have one."""
    if not statistics.sketches:
        return statistics
    sketch = _sketch(dataset.splits["test"], with_targets(dataset.schema))
    return statistics.model_copy(update={"sketches": statistics.sketches | {"test": sketch}})


def _sketch(split: Split, names: Sequence[str]) -> Sketch:
    return sketch_of((row_keys(rows, names) for rows in split.blocks()), split.n_rows)


def repeats_are_natural(schema: Schema, split: Split, names: Sequence[str]) -> bool:
    """Return whether the named arrays are so coarse that fresh rows would often equal old ones.

    The chance that two rows agree in each column is taken from distinct examples, so that copies
    do not raise it.
    """
    n_rows = min(split.n_rows, _SAMPLE_ROWS, max(_SAMPLE_VALUES // split.row_values, 16))
    rows = split.take_evenly(n_rows)
    _, distinct = np.unique(row_keys(rows, with_targets(schema)), return_index=True)

    if len(distinct) < min(_FEW_EXAMPLES, n_rows / 2):
        return True
    n_twins = split.n_rows * len(distinct) / n_rows
    for name in names:
        n_twins *= _chances_to_agree(rows[name][distinct].reshape(len(distinct), -1)).prod()
    return bool(n_twins >= _NATURAL_TWINS)


def _chances_to_agree(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return for each column the share of the pairs of rows that have the same value in it."""
    ordered = np.sort(np.nan_to_num(values.astype(np.float64), nan=np.inf), axis=0)
    places = np.arange(1, len(ordered))[:, None]
    first_equal = np.maximum.accumulate(np.where(ordered[1:] == ordered[:-1], 0, places))
    n_pairs = len(ordered) * (len(ordered) - 1) / 2
    return np.asarray((places - first_equal).sum(axis=0) / max(n_pairs, 1))
