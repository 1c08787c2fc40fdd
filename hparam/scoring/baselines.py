"""The simple predictions that a model has to beat: a constant, and repeating a series' past."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.schema.kinds import Floats
from hparam.schema.schema import Rows, Schema
from hparam.schema.statistics import HeadStatistics, Statistics
from hparam.scoring.elements import Elements, select_elements
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.scores import Scores
from hparam.scoring.tallies import ratio

_COMPARED_STEPS, _COMPARED_CHANNELS = 32, 8
_MIN_GAIN = 0.05


def score_baseline(
    schema: Schema,
    statistics: Statistics,
    blocks: Iterable[Rows],
    objective: Objective | None = None,
    *,
    period: int | None = None,
) -> Scores:
    """Score the best prediction that ignores the inputs, among the legal classes.

    With a `period`, a forecast instead repeats that many of its window's last steps.
    """
    scorer = Scorer(schema, statistics, objective)
    for rows in blocks:
        for name, head in schema.heads.items():
            elements = select_elements(schema, head, rows)
            predicted = predict_constant(elements, statistics.heads[name])
            if period and name in schema.forecasts:
                past = rows[schema.forecasts[name]]
                repeated = elements.pick(_repeated(past, period, np.arange(schema.horizon)))
                predicted = np.where(np.isnan(repeated), predicted, repeated)
            scorer.add_elements(name, elements, predicted)
    return scorer.scores()


def predict_constant(elements: Elements, statistics: HeadStatistics) -> Floats:
    constant = statistics.constant_prediction(elements.head)
    predicted = elements.pick(np.broadcast_to(constant, (elements.n_rows, *constant.shape)))
    if elements.legal is None:
        return predicted

    # Adding 1e-12 covers rows whose only legal classes never occur in training.
    legal = (predicted + 1e-12) * elements.legal
    return ratio(legal, legal.sum(axis=-1, keepdims=True))


def find_period(schema: Schema, rows: Rows) -> int | None:
    """Return the cycle whose repetition best forecasts these rows, if it beats the last value."""
    assert schema.windows
    window, horizon = schema.windows.window, schema.horizon
    steps = np.unique(np.linspace(0, horizon - 1, _COMPARED_STEPS, dtype=np.intp))
    errors = np.zeros(window)
    for name, array in schema.forecasts.items():
        past, ahead = (
            x.reshape(*x.shape[:2], -1)[:, :, :_COMPARED_CHANNELS].astype(np.float64)
            for x in (rows[array], rows[schema.heads[name].array])
        )
        # Each window's errors count in its own units, so that small series have a say.
        spreads = np.ma.masked_invalid(past).std(axis=1, keepdims=True).filled(0)
        past, ahead = (ratio(x, spreads) for x in (past, ahead[:, steps]))
        for period in range(1, window + 1):
            errors[period - 1] += np.nansum(np.abs(_repeated(past, period, steps) - ahead))
    best = int(errors.argmin())
    return best + 1 if errors[best] < (1 - _MIN_GAIN) * errors[0] else None


def _repeated(windows: NDArray[Any], period: int, steps: NDArray[np.intp]) -> NDArray[Any]:
    """Repeat the last cycle at some steps ahead. Where that has no value, take the last value."""
    repeated = windows[:, steps % period - period]
    if not np.isnan(repeated).any():
        return repeated
    backwards = windows[:, ::-1]
    last = np.take_along_axis(backwards, np.isnan(backwards).argmin(axis=1, keepdims=True), axis=1)
    return np.where(np.isnan(repeated), last, repeated)
