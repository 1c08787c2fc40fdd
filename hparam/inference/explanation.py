"""Permutation importance: how much a model's error grows when one input is shuffled among rows."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.base import tensorflow_setup
from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data import folds
from hparam.data.dataset import open_for_study, spread_rows
from hparam.exporting.bundles import FoundModel
from hparam.exporting.card import Card
from hparam.exporting.served import ServedModel
from hparam.inference.evaluation import HeldOut
from hparam.profiling.disclosure import validated_as_new
from hparam.runs.data_changes import as_when_started, recoded
from hparam.schema.schema import Rows, Schema, in_pieces, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.scoring.elements import Elements
from hparam.scoring.objective import Objective
from hparam.study.records import Explanation, Importance
from hparam.study.sample import Predictions, Sample, error_of_mean

_MAX_ROWS, _MAX_VALUES = 4096, 2**22
_SHUFFLED_ROWS, _MAX_SHUFFLES = 8192, 10
_SHUFFLES_OF_ALL_INPUTS = 2000
_MAX_PARTS = 256


class _Input(NamedTuple):
    """What is shuffled together: some arrays, or the same part of each row of one."""

    name: str
    arrays: list[str]
    part: tuple[Any, ...] = (...,)


def explain(found: FoundModel, card: Card, given: HeldOut) -> Explanation:
    """Explain a model on some of the given rows, which it must not have learnt from."""
    schema, served = given.schema, ServedModel(found.folder)
    n_outputs = sum(math.prod(head.output_shape) for head in schema.heads.values())
    n_values = n_outputs + sum(schema.arrays[name].size for name in schema.used_arrays)
    most_rows = min(_MAX_ROWS, max(_MAX_VALUES // n_values, 64))
    predict: Callable[[Rows], Rows] = partial(served.predict_stored, schema=schema)
    if not given.is_learnt:
        rows = _some_rows(given, most_rows)
    elif found.study and card.n_folds > 1 and given.split == "validation":
        rows, predict = _out_of_fold(found, card, most_rows, served.call_rows)
    else:
        raise HparamError(
            f"{found.folder} has learnt the {given.split} rows of {given.place}, and may lean on "
            "any input to recall them. Give --data or --split with other rows."
        )

    sample, objective = Sample.of(schema, rows), Objective.choose(schema.heads, None)
    n_rows, inputs = sample.n_rows, list(_inputs(schema, card.statistics))

    def errors(shuffled: _Input, orders: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the error over all the shuffles: on all the rows, and then on each group."""
        pieces = [predict(x) for x in _shuffled(rows, shuffled, orders, served.block_rows)]
        outputs = {name: np.concatenate([x[name] for x in pieces]) for name in schema.heads}
        pooled, predictions = _pooled(sample, outputs)
        whole = objective.value(pooled.score(predictions, card.statistics))
        return np.append(whole, pooled.values_by_group(predictions, card.statistics, objective))

    usual = errors(inputs[0], np.arange(n_rows)[None])
    if n_rows < 2 or not math.isfinite(usual[0]):
        raise HparamError(f"{given.place} has too few rows with targets to shuffle. Give more.")

    random, importances = np.random.default_rng(0), []
    shuffled_rows = min(_SHUFFLED_ROWS, _MAX_VALUES / n_outputs)
    enough = min(shuffled_rows / n_rows, _SHUFFLES_OF_ALL_INPUTS / len(inputs), _MAX_SHUFFLES)
    for each in tracked(inputs, "Shuffling", lambda _: n_rows, n_rows * len(inputs)):
        orders = np.array([random.permutation(n_rows) for _ in range(math.ceil(enough))])
        growth = errors(each, orders) - usual
        error = error_of_mean(growth[1:])
        se = None if math.isnan(error) else error
        importances.append(Importance(name=each.name, importance=float(growth[0]), se=se))

    return Explanation(
        split=given.split,
        is_out_of_fold=given.is_learnt,
        n_rows=n_rows,
        objective=objective.name,
        value=float(usual[0]),
        inputs=sorted(importances, key=lambda each: -each.importance),
    )


def _some_rows(given: HeldOut, most: int) -> Rows:
    """Return a sample of the rows, in their order. It takes one pass, whatever their number."""
    random, kept = np.random.default_rng(0), dict[str, NDArray[Any]]()
    lots = np.zeros(0)
    for rows in given.blocks:
        lots = np.append(lots, random.random(n_rows_in(rows)))
        picks = np.sort(np.argsort(lots)[:most])
        joined = {n: np.concatenate([kept[n], x]) for n, x in rows.items()} if kept else rows
        lots, kept = lots[picks], {name: values[picks] for name, values in joined.items()}
    return kept


def _out_of_fold(
    found: FoundModel, card: Card, most: int, call_rows: int
) -> tuple[Rows, Callable[[Rows], Rows]]:
    """Return some of a study's pooled rows, and what predicts each by the fold that lacked it."""
    tensorflow_setup.import_tensorflow()
    from hparam.exporting import savedmodel
    from hparam.models.network import predict_rows

    assert found.study
    dataset = as_when_started(open_for_study(found.own_data(), card.settings), card.fingerprint)
    dataset = recoded(dataset, card.data_schema, found.own_data())
    dataset = validated_as_new(folds.pooled(dataset, card.n_folds), card.least_rows)
    split = dataset.splits["validation"]
    model = savedmodel.load_by_fold(found.folder)

    def predict(rows: Rows) -> Rows:
        return predict_rows(model.predict_by_fold, card.data_schema, rows, call_rows)

    return split.take(spread_rows(split.n_rows, most)), predict


def _inputs(schema: Schema, statistics: Statistics) -> Iterator[_Input]:
    """Yield each column of a table, each channel of an array, or else the array as a whole."""
    for name in schema.inputs:
        array = schema.arrays[name]
        if array.columns:  # A date is stored as several columns.
            bounds = itertools.pairwise([*array.source_columns.values(), len(array.columns)])
            for column, (start, stop) in zip(array.source_columns, bounds, strict=True):
                yield _Input(column, [name], (..., slice(start, stop)))
        elif array.sparse:
            yield _Input(name, [name, array.sparse.values])
        else:
            yield from _channels(name, array.shape, statistics)


def _channels(name: str, shape: tuple[int, ...], statistics: Statistics) -> Iterator[_Input]:
    layout = statistics.inputs[name].layout
    if not 1 < layout.n_channels <= _MAX_PARTS:
        yield _Input(name, [name])
        return

    # `channel_shape` broadcasts over a row, so its long axes are the ones that list channels.
    sizes = (1,) * (len(shape) - len(layout.channel_shape)) + layout.channel_shape
    for index in np.ndindex(sizes):
        part = [i if size > 1 else slice(None) for i, size in zip(index, sizes, strict=True)]
        text = ", ".join(":" if isinstance(i, slice) else str(i) for i in part)
        yield _Input(f"{name}[:, {text}]", [name], (slice(None), *part))


def _shuffled(
    rows: Rows, shuffled: _Input, orders: NDArray[np.intp], block_rows: int
) -> Iterator[Rows]:
    """Yield all the rows once for each of the (shuffles, rows) orders, in full blocks."""
    n_shuffles, n_rows = orders.shape
    own, donors = np.tile(np.arange(n_rows), n_shuffles), orders.ravel()
    for start in range(0, len(own), block_rows):
        block = slice(start, start + block_rows)
        changed = {name: values[own[block]] for name, values in rows.items()}
        for name in shuffled.arrays:
            changed[name][shuffled.part] = rows[name][shuffled.part][donors[block]]
        yield changed


def _pooled(sample: Sample, outputs: Rows) -> tuple[Sample, Predictions]:
    """Join the outputs for several passes over a sample, so that they are scored as one.

    Each element is repeated in its own row, and so stays in its group.
    """
    passes = [sample.pick(each) for each in in_pieces([outputs], sample.n_rows)]
    by_head = [np.stack(each, axis=1) for each in zip(*passes, strict=True)]
    elements = [_repeated(each, len(passes)) for each in sample.elements]
    return replace(sample, elements=elements), [x.reshape(-1, *x.shape[2:]) for x in by_head]


def _repeated(elements: Elements, n_times: int) -> Elements:
    repeat = partial(np.repeat, repeats=n_times, axis=0)
    return replace(
        elements,
        positions=repeat(elements.positions),
        targets=repeat(elements.targets),
        weights=repeat(elements.weights),
        legal=None if elements.legal is None else repeat(elements.legal),
    )
