"""Reads a data set once, to check every split and to summarise the training split."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.data.dataset import Dataset
from hparam.profiling.checks import checked_blocks
from hparam.profiling.crosses import find_crosses
from hparam.profiling.forecasts import with_cycles, with_sizes
from hparam.profiling.outliers import OutlierFinder
from hparam.profiling.profiles import InputSummary, TargetSummary
from hparam.profiling.repeats import find_repeats
from hparam.profiling.structure import find_structures
from hparam.profiling.trends import find_trends
from hparam.profiling.warnings import find_warnings, rare_classes
from hparam.schema.schema import Rows
from hparam.schema.statistics import InputStatistics, Sketch, Statistics
from hparam.scoring.baselines import score_baseline
from hparam.scoring.scores import Scores
from hparam.scoring.tallies import ratio
from hparam.space.bodies import BODIES
from hparam.space.kernels import fit_kernels
from hparam.space.readings import BodySetting, Readings

_FITTED_ROWS = 256


class Summaries:
    """What one pass over the rows gathers. A series is read as steps, since its windows overlap."""

    def __init__(self, dataset: Dataset, readings: Readings) -> None:
        self._stored = dataset.steps or dataset
        heads, windows = self._stored.schema.heads, dataset.schema.windows
        n_rows = self._stored.splits["training"].n_rows / (windows.window if windows else 1)
        self.inputs = {name: InputSummary(n_rows, x) for name, x in readings.layouts.items()}
        """Of the training split."""
        self.targets = {
            split: {name: TargetSummary(head) for name, head in heads.items()}
            for split in dataset.splits
        }
        self.outliers = {
            name: OutlierFinder(name) for name, x in heads.items() if x.rules.has_units
        }

    def adding(self, split: str) -> Iterator[Rows]:
        """Yield each stored block of a split, after checking it and adding it."""
        blocks = checked_blocks(self._stored.schema, self._stored.splits[split], is_whole=True)
        for rows, row_numbers, by_head in blocks:
            for name, elements in by_head.items():
                self.targets[split][name].add(elements)
                if name in self.outliers:
                    self.outliers[name].add(elements, split, row_numbers)
            if split == "training":
                for name, summary in self.inputs.items():
                    summary.add(rows[name])
            yield rows


@dataclass(frozen=True, slots=True)
class Inspection:
    summaries: Summaries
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
    """
    schema = dataset.schema
    readings = Readings.of(like) if like else _readings(dataset, body, is_custom=is_custom)
    summaries = Summaries(dataset, readings)
    blocks = summaries.adding("training")
    sketches, repeat_warnings = find_repeats(dataset, None if schema.windows else blocks)
    deque(blocks, maxlen=0)  # Any that it did not read.
    statistics = _statistics(dataset, readings, summaries, sketches)

    constant_scores = {}
    for split in list(dataset.splits)[1:]:
        blocks = summaries.adding(split)
        if schema.windows:
            deque(blocks, maxlen=0)
            blocks = dataset.splits[split].blocks()
        constant_scores[split] = score_baseline(schema, statistics, blocks)

    warnings = find_warnings(dataset, statistics)
    for finder in summaries.outliers.values():
        warnings += finder.warnings()
    warnings += repeat_warnings
    with_folds = warnings.copy()
    for name, head in schema.heads.items():
        counts = {split: each[name].class_counts for split, each in summaries.targets.items()}
        warnings += rare_classes(name, head, counts)
        counts["validation"] = counts["training"] + counts.get("validation", 0)
        with_folds += rare_classes(name, head, counts)
    return Inspection(summaries, statistics, constant_scores, warnings, with_folds)


def _readings(dataset: Dataset, body: BodySetting, *, is_custom: bool) -> Readings:
    schema, n_rows = dataset.schema, dataset.splits["training"].n_rows
    if is_custom:
        return Readings.for_custom_model(schema, body)
    return Readings.choose(schema, body, find_structures(dataset), n_rows)


def _statistics(
    dataset: Dataset, readings: Readings, summaries: Summaries, sketches: dict[str, Sketch]
) -> Statistics:
    schema, training = dataset.schema, dataset.splits["training"]
    found = {name: summary.statistics() for name, summary in summaries.inputs.items()}
    for name in schema.forecasts.values():  # A forecast follows its past into any range.
        spreads = [spread or 1.0 for spread in found[name].spread]
        found[name] = found[name].model_copy(update={"low": None, "high": None, "spread": spreads})
    for name in schema.calendars:
        assert schema.windows
        found[name] = with_cycles(found[name], schema.windows.pace)
    for name in found:
        if any(BODIES[key].has_fixed_features for key in readings.bodies[name]):
            rows = training.sample(min(training.block_rows, _FITTED_ROWS))
            found[name] = _with_fixed_features(found[name], rows[name])

    targets = summaries.targets["training"]
    heads = {name: x.statistics(schema.horizon or 1) for name, x in targets.items()}
    for name in schema.forecasts:
        heads[name] = with_sizes(heads[name], name, dataset)
    for name, trend in find_trends(dataset, Statistics(inputs=found, heads=heads)).items():
        heads[name] = heads[name].model_copy(update={"trend": trend})
    return Statistics(
        inputs=found,
        heads=heads,
        kind=readings.kind,
        bodies=readings.bodies,
        category_size=readings.category_size,
        crosses=find_crosses(dataset),
        sketches=sketches,
    )


def _with_fixed_features(statistics: InputStatistics, signals: NDArray[Any]) -> InputStatistics:
    values = statistics.layout.by_position(np, signals)
    scaled = np.nan_to_num(ratio(values - np.array(statistics.center), np.array(statistics.spread)))
    return statistics.model_copy(update={"fixed_features": fit_kernels(scaled.astype(np.float32))})
