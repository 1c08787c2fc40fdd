"""Reads a data set once, to check every split and to summarise the training split."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.base.messages import tracked
from hparam.data.dataset import Dataset, spread_rows
from hparam.data.split import Split
from hparam.profiling.checks import Checker
from hparam.profiling.crosses import find_crosses
from hparam.profiling.outliers import OutlierFinder
from hparam.profiling.profiles import InputSummary, TargetSummary
from hparam.profiling.repeats import RepeatFinder, window_sketches
from hparam.profiling.structure import find_structures
from hparam.profiling.trends import find_trends
from hparam.profiling.warnings import find_warnings, rare_classes
from hparam.schema.forecasts import Balance, Window
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.schema.statistics import HeadStatistics, InputStatistics, Statistics
from hparam.scoring.scorer import score_constant
from hparam.scoring.scores import Scores
from hparam.scoring.tallies import ratio
from hparam.space.bodies import BODIES
from hparam.space.kernels import fit_kernels
from hparam.space.readings import BodySetting, Readings

_FITTED_ROWS = 256
_BALANCED_WINDOWS = 4096
_BALANCED_VALUES = 2**21


@dataclass(frozen=True, slots=True)
class Inspection:
    inputs: dict[str, InputSummary]
    targets: dict[str, TargetSummary]
    statistics: Statistics
    constant_scores: dict[str, Scores]
    """For each split except training, the scores of a prediction that ignores the inputs."""
    warnings: list[str]
    warnings_with_folds: list[str]


def inspect_dataset(
    dataset: Dataset,
    body: BodySetting = "auto",
    *,
    is_custom: bool = False,
    like: Statistics | None = None,
) -> Inspection:
    """Check and summarise the data. The user's own model, `is_custom`, has no choice of bodies.

    The inputs are read as `like` has them, if it is given, so that its weights still fit.
    A series is read step by step. As windows, each step would be read many times.
    """
    schema, stored = dataset.schema, dataset.steps or dataset
    readings = Readings.of(like) if like else _readings(dataset, body, is_custom=is_custom)
    training = stored.splits["training"]
    n_rows = training.n_rows / (schema.windows.window if schema.windows else 1)
    inputs = {name: InputSummary(n_rows, layout) for name, layout in readings.layouts.items()}
    targets = {name: _target_summaries(stored.schema) for name in dataset.splits}
    repeats = None if schema.windows else RepeatFinder(dataset)
    outliers = OutlierFinder(stored.schema)
    blocks = _checked_blocks(stored.schema, training, targets["training"])
    for rows in outliers.watching(blocks, "training", training.file_rows):
        if repeats:
            repeats.add(rows)
        for name, summary in inputs.items():
            summary.add(rows[name])
    statistics = _statistics(dataset, readings, inputs, targets["training"])

    constant_scores = {}
    for name in list(dataset.splits)[1:]:
        blocks = _checked_blocks(stored.schema, stored.splits[name], targets[name])
        blocks = outliers.watching(blocks, name, stored.splits[name].file_rows)
        if schema.windows:
            deque(blocks, maxlen=0)
            blocks = dataset.splits[name].blocks()
        constant_scores[name] = score_constant(schema, statistics, blocks)
    sketches = repeats.sketches() if repeats else window_sketches(dataset)
    statistics = statistics.model_copy(
        update={"crosses": find_crosses(dataset), "sketches": sketches}
    )

    warnings = [*find_warnings(dataset, statistics), *outliers.warnings()]
    if repeats and "validation" in dataset.splits:
        warnings += repeats.warnings()
    with_folds = warnings.copy()
    for name, head in schema.heads.items():
        counts = {split: each[name].class_counts for split, each in targets.items()}
        warnings += rare_classes(name, head, counts)
        counts["validation"] = counts["training"] + counts.get("validation", 0)
        with_folds += rare_classes(name, head, counts)
    return Inspection(
        inputs, targets["training"], statistics, constant_scores, warnings, with_folds
    )


def _readings(dataset: Dataset, body: BodySetting, *, is_custom: bool) -> Readings:
    schema, n_rows = dataset.schema, dataset.splits["training"].n_rows
    if is_custom:
        return Readings.for_custom_model(schema, body)
    return Readings.choose(schema, body, find_structures(dataset), n_rows)


def _statistics(
    dataset: Dataset,
    readings: Readings,
    inputs: dict[str, InputSummary],
    targets: dict[str, TargetSummary],
) -> Statistics:
    schema, training = dataset.schema, dataset.splits["training"]
    found = {name: summary.statistics() for name, summary in inputs.items()}
    for name in schema.forecasts.values():  # A forecast follows its past into any range.
        spreads = [spread or 1.0 for spread in found[name].spread]
        found[name] = found[name].model_copy(update={"low": None, "high": None, "spread": spreads})
    for name in found:
        if any(BODIES[key].has_fixed_features for key in readings.bodies[name]):
            picks = spread_rows(training.n_rows, min(training.block_rows, _FITTED_ROWS))
            found[name] = _with_kernels(found[name], training.take(picks)[name])
    heads = {name: x.statistics().repeated(schema.horizon or 1) for name, x in targets.items()}
    for name in schema.forecasts:
        heads[name] = _with_balance(heads[name], name, dataset)
    for name, trend in find_trends(dataset, Statistics(inputs=found, heads=heads)).items():
        heads[name] = heads[name].model_copy(update={"trend": trend})
    return Statistics(
        inputs=found,
        heads=heads,
        kind=readings.kind,
        bodies=readings.bodies,
        category_size=readings.category_size,
    )


def _with_balance(statistics: HeadStatistics, name: str, dataset: Dataset) -> HeadStatistics:
    """Add how the errors of repeating the last value grow with the size of the window."""
    schema, training = dataset.schema, dataset.splits["training"]
    head, n_channels = schema.heads[name], len(statistics.mean) // schema.horizon
    n_rows = min(_BALANCED_WINDOWS, _BALANCED_VALUES // training.row_values)
    rows = training.take(spread_rows(training.n_rows, n_rows))
    past, ahead = (
        head.transformed(x.astype(np.float64)).reshape(len(x), -1, n_channels)
        for x in (rows[schema.forecasts[name]], rows[head.array])
    )

    mean, spread = np.array([statistics.mean, statistics.spread])[:, :n_channels]
    origin = mean if schema.arrays[head.array].is_precise else 0.0
    window = Window.of(np, past - origin, mean - origin, spread)
    squares = np.square((ahead - origin - window.last) / spread)
    mean_squares = ratio(np.nansum(squares, axis=1), np.isfinite(squares).sum(axis=1) * 1.0)
    return statistics.model_copy(update={"balance": Balance.fit(window.size[:, 0], mean_squares)})


def _with_kernels(statistics: InputStatistics, signals: NDArray[Any]) -> InputStatistics:
    values = statistics.layout.by_position(np, signals)
    scaled = np.nan_to_num(ratio(values - np.array(statistics.center), np.array(statistics.spread)))
    return statistics.model_copy(update={"kernels": fit_kernels(scaled.astype(np.float32))})


def check_split(schema: Schema, split: Split, *, is_whole: bool) -> None:
    """Check the values of some rows. Only a whole split must have a usable target for each head."""
    deque(_checked_blocks(schema, split, _target_summaries(schema), is_whole=is_whole), maxlen=0)


def _target_summaries(schema: Schema) -> dict[str, TargetSummary]:
    return {name: TargetSummary(head) for name, head in schema.heads.items()}


def _checked_blocks(
    schema: Schema, split: Split, targets: dict[str, TargetSummary], *, is_whole: bool = True
) -> Iterator[Rows]:
    """Yield each block of a split, after checking it and adding it to `targets`."""
    n_done = 0
    for rows in tracked(split.blocks(), "Checking", n_rows_in, split.n_rows):
        checker = Checker(schema, split.files, split.file_rows[n_done:])
        for name, elements in checker.check(rows, schema.inputs).items():
            targets[name].add(elements)
        n_done += n_rows_in(rows)
        yield rows

    unused = [name for name, summary in targets.items() if summary.n_counted == 0]
    if is_whole and unused:
        raise HparamError(
            f"{split.files[schema.heads[unused[0]].array]}: every target of the head "
            f"{unused[0]!r} is masked, missing or of weight 0. Check its values and its mask."
        )
