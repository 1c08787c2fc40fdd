"""Permutation importance: how much a model's error grows when one input is shuffled among rows."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, option
from hparam.base.messages import skipping_damage, tracked
from hparam.data import folds
from hparam.data.split import concatenated
from hparam.exporting.locate import FoundModel
from hparam.inference.held_out import HeldOut
from hparam.inference.learnt import as_trained_on
from hparam.ingest.sources import Source
from hparam.profiling.disclosure import validated_as_new
from hparam.runs.data_changes import recoded
from hparam.schema.schema import Rows, Schema, in_pieces, n_rows_in
from hparam.schema.statistics import Statistics
from hparam.scoring.objective import Objective
from hparam.settings.overrides import Overrides
from hparam.study.records import Explanation, Importance
from hparam.study.sample import Predictions, Sample, error_of_mean

_MAX_ROWS, _MAX_VALUES = 4096, 2**22
_SHUFFLED_ROWS, _MAX_SHUFFLES = 8192, 10
_SHUFFLES_OF_ALL_INPUTS = 2000
_MAX_PARTS = 256

_Predict = Callable[[Rows], Rows]


class _Input(NamedTuple):
    """What is shuffled together: some arrays, or the same part of each row of one."""

    name: str
    arrays: list[str]
    part: tuple[Any, ...] = (...,)


class Explained(Explanation):
    """What `hparam explain --json` prints."""

    model: str


def explain_model(
    model: FoundModel, sources: Sequence[Source], split: str | None, overrides: Overrides
) -> Explained:
    """Find how much each input matters. On a study's own data, also save that for its report."""
    explanation = _explain(model, HeldOut.of(model, sources, split, overrides))
    if model.study and not sources:  # An ensemble's is kept by its best trial.
        path = model.study.files(model.study.trial(model.trial)).explanation
        with skipping_damage("The report will not show these figures."):
            try:
                explanation.save(path)
            except OSError as error:  # The study may be read-only.
                raise HparamError(f"Cannot write {path}: {error.strerror}.") from None
    return Explained(model=str(model.folder), **dict(explanation))


def _explain(model: FoundModel, given: HeldOut) -> Explanation:
    schema, statistics = given.schema, model.card.statistics
    n_values = schema.n_outputs + sum(schema.arrays[name].size for name in schema.used_arrays)
    rows, predict = _unlearnt(model, given, min(_MAX_ROWS, max(_MAX_VALUES // n_values, 64)))
    sample, objective = Sample.of(schema, rows), Objective.choose(schema.heads, None)
    n_rows, inputs = sample.n_rows, list(_inputs(schema, statistics))

    def errors(shuffled: _Input, orders: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the error over all the shuffles: on all the rows, and then on each group."""
        blocks = _shuffled(rows, shuffled, orders, model.served.block_rows)
        pooled, predictions = _pooled(sample, concatenated(map(predict, blocks)))
        whole = objective.value(pooled.score(predictions, statistics))
        return np.append(whole, pooled.values_by_group(predictions, statistics, objective))

    unshuffled = errors(inputs[0], np.arange(n_rows)[None])
    if n_rows < 2 or not math.isfinite(unshuffled[0]):
        raise HparamError(f"{given.place} has too few rows with targets to shuffle. Give more.")

    random, importances = np.random.default_rng(0), []
    shuffled_rows = min(_SHUFFLED_ROWS, _MAX_VALUES / schema.n_outputs)
    n_shuffles = min(shuffled_rows / n_rows, _SHUFFLES_OF_ALL_INPUTS / len(inputs), _MAX_SHUFFLES)
    for each in tracked(inputs, "Shuffling", lambda _: n_rows, n_rows * len(inputs)):
        orders = np.array([random.permutation(n_rows) for _ in range(math.ceil(n_shuffles))])
        growth = errors(each, orders) - unshuffled
        error = error_of_mean(growth[1:])
        se = None if math.isnan(error) else error
        importances.append(Importance(name=each.name, importance=float(growth[0]), se=se))

    return Explanation(
        n_trials=len(model.card.members),
        split=given.split,
        is_out_of_fold=given.is_learnt,
        n_rows=n_rows,
        objective=objective.name,
        value=float(unshuffled[0]),
        inputs=sorted(importances, key=lambda each: -each.importance),
    )


def _unlearnt(model: FoundModel, given: HeldOut, n_rows: int) -> tuple[Rows, _Predict]:
    """Return up to `n_rows` of the rows, and a function that predicts them and has not learnt them.

    For a study's pooled rows, that is the fold that lacked each one.
    """
    card, path, served = model.card, model.own_data, model.served
    if not given.is_learnt:
        return _some_rows(given, n_rows), partial(served.predict_stored, schema=given.schema)
    if not (path and card.n_folds > 1 and given.is_learnt_validation):
        raise HparamError(
            f"{model.folder} has learnt the {given.split} rows of {given.place}, and may lean on "
            f"any input to recall them. Give {option('data')} or {option('split')} with other rows."
        )

    from hparam.exporting import savedmodel  # `served` has started TensorFlow, as these need.
    from hparam.models.network import predict_rows

    dataset = recoded(as_trained_on(card, path), card.data_schema, path)
    dataset = validated_as_new(folds.pooled(dataset, card.n_folds), card.min_rows)
    split = dataset.splits["validation"]
    members = [(savedmodel.load_by_fold(x), weight) for x, weight in model.members.items()]

    def by_fold(rows: Any) -> dict[str, Any]:
        each = [(member.predict_by_fold(rows), weight) for member, weight in members]
        return {name: sum(weight * own[name] for own, weight in each) for name in each[0][0]}

    predict = partial(predict_rows, by_fold, card.data_schema, max_rows=served.call_rows)
    return split.sample(n_rows), predict


def _some_rows(given: HeldOut, n_rows: int) -> Rows:
    """Return a random sample of the rows, in their order. It takes one pass, however many."""
    random, draws = np.random.default_rng(0), np.zeros(0)
    kept: Rows = {}
    for rows in given.blocks:
        draws = np.append(draws, random.random(n_rows_in(rows)))
        picks = np.sort(np.argsort(draws)[:n_rows])
        joined = concatenated([kept, rows]) if kept else rows
        draws, kept = draws[picks], {name: values[picks] for name, values in joined.items()}
    return kept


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
    elements = [x.take(np.arange(len(x.positions)).repeat(len(passes))) for x in sample.elements]
    return replace(sample, elements=elements), [x.reshape(-1, *x.shape[2:]) for x in by_head]
