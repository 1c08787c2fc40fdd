"""Finds what only a forecast needs: the sizes of its windows, and the cycles of its calendar."""

import numpy as np

from hparam.data.dataset import Dataset
from hparam.schema.calendar import CYCLES
from hparam.schema.forecasts import Balance, Window
from hparam.schema.schema import DATE_PARTS, DAY, Pace
from hparam.schema.statistics import HeadStatistics, InputStatistics
from hparam.scoring.tallies import ratio

_SAMPLED_WINDOWS = 4096
_SAMPLED_VALUES = 2**21
_MAX_NEGATIVE_SHARE = 0.02  # Sales have their refunds. With more, zero is no natural origin.
_MIN_CYCLES = 2  # In fewer, a model could not tell a season from what happened only once.


def with_sizes(statistics: HeadStatistics, name: str, dataset: Dataset) -> HeadStatistics:
    """Add a forecast's `balance`, `stops_at_zero` and `swing`, from a sample of its windows."""
    schema, training = dataset.schema, dataset.splits["training"]
    head, n_channels = schema.heads[name], len(statistics.mean) // schema.horizon
    rows = training.sample(min(_SAMPLED_WINDOWS, _SAMPLED_VALUES // training.row_values))
    past, ahead = (
        head.transformed(x.astype(np.float64)).reshape(len(x), -1, n_channels)
        for x in (rows[schema.forecasts[name]], rows[head.array])
    )

    mean, spread = np.array([statistics.mean, statistics.spread])[:, :n_channels]
    is_precise = schema.arrays[head.array].is_precise
    origin = mean if is_precise else 0.0
    window = Window.of(np, past - origin, mean - origin, spread)
    squares = np.square((ahead - origin - window.last) / spread)
    mean_squares = ratio(np.nansum(squares, axis=1), np.isfinite(squares).sum(axis=1) * 1.0)
    changes: dict[str, object] = {"balance": Balance.fit(window.size[:, 0], mean_squares)}

    if not (is_precise or head.transform == "log"):  # Centring and a log move the origin.
        values = np.append(past, ahead)
        values = values[~np.isnan(values)]
        lowest = values.min(initial=np.inf)
        changes["stops_at_zero"] = bool(lowest == 0 or (lowest > 0 and not (values % 1).any()))
        if np.count_nonzero(values < 0) <= _MAX_NEGATIVE_SHARE * len(values):
            changes["swing"] = float(np.sqrt(np.mean(1 / np.maximum(window.height**2, 1))))
    return statistics.model_copy(update=changes)


def with_cycles(statistics: InputStatistics, pace: Pace | None) -> InputStatistics:
    """Keep only the parts of a date whose cycle training shows. The others get a spread of 0."""
    assert statistics.low
    assert statistics.high
    duration = (statistics.high[0] - statistics.low[0]) * DAY
    step = pace.step if pace else 0
    seen = [x.part for x in CYCLES if step < x.seconds <= duration / _MIN_CYCLES]
    spreads = [x * (part in seen) for part, x in zip(DATE_PARTS, statistics.spread, strict=True)]
    return statistics.model_copy(update={"spread": spreads, "low": None, "high": None})
