"""Finds where a target follows a heavy-tailed column in a straight line.

A model squeezes an input's far values, so that a wild one does little harm. A trend takes up what
that would lose. It needs proof: the line through the ordinary rows must predict the far ones too.
"""

import numpy as np

from hparam.data.dataset import Dataset
from hparam.schema.kinds import Floats
from hparam.schema.statistics import MIN_ROWS, SOFT_LIMIT, Statistics, Trend
from hparam.scoring.elements import select_elements
from hparam.scoring.tallies import ratio

_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 2**22
_MAX_COLUMNS = 256
_MAX_ELEMENTS = 64
_ROWS_PER_COLUMN = 5  # With fewer, a line could pass through the far rows by chance.
_MAX_ERROR_SHARE = 0.5  # On the far rows, of the error of a line that turns flat.
_MIN_SPREAD = 0.01  # Of the target's. Less would starve the net of gradients.


def find_trends(dataset: Dataset, statistics: Statistics) -> dict[str, Trend]:
    """Return the trend of each plain regression head that has one, in a sample of training rows."""
    schema, training = dataset.schema, dataset.splits["training"]
    flat = {name: x for name, x in statistics.inputs.items() if not x.layout.grid}
    places = [(name, column) for name, x in flat.items() for column in range(len(x.center))]
    heads = {
        name: head
        for name, head in schema.heads.items()
        if head.rules.has_units and not head.transform and head.n_elements <= _MAX_ELEMENTS
    }
    if not (heads and 0 < len(places) <= _MAX_COLUMNS):
        return {}

    rows = training.sample(min(_SAMPLE_ROWS, _SAMPLE_VALUES // training.row_values))
    parts = [
        ratio(rows[name].reshape(len(rows[name]), -1) - np.array(x.center), np.array(x.spread))
        for name, x in flat.items()
    ]
    scaled = np.nan_to_num(np.hstack(parts))

    trends = {}
    for name, head in heads.items():
        elements, own = select_elements(schema, head, rows), statistics.heads[name]
        targets = np.full((elements.n_rows, head.n_elements), np.nan)
        targets.put(elements.positions, elements.targets)
        if trend := _fit(scaled, (targets - own.mean) / own.spread, places):
            trends[name] = trend
    return trends


def _fit(scaled: Floats, targets: Floats, places: list[tuple[str, int]]) -> Trend | None:
    """Fit standardised (rows, elements), in which NaN does not count, to the scaled columns."""
    slopes = np.zeros((len(places), targets.shape[1]))
    for element, values in enumerate(targets.T):
        has_target = ~np.isnan(values)
        slopes[:, element] = _lasting_slopes(scaled[has_target], values[has_target])
    used = np.flatnonzero(slopes.any(axis=1))
    if len(used) == 0:
        return None

    columns: dict[str, list[int]] = {}
    for name, column in (places[i] for i in used):
        columns.setdefault(name, []).append(column)
    residuals = np.where(slopes.any(axis=0), targets - scaled @ slopes, 0.0)
    spreads = np.maximum(np.nanstd(residuals, axis=0), _MIN_SPREAD)
    return Trend(
        columns=columns,
        slopes=slopes[used].tolist(),
        intercepts=np.nanmean(residuals, axis=0).tolist(),
        spreads=np.where(slopes.any(axis=0), spreads, 1.0).tolist(),
    )


def _lasting_slopes(scaled: Floats, targets: Floats) -> Floats:
    """Return the slope of each column whose line carries on through its far values, and else 0."""
    n_rows, n_columns = scaled.shape
    near = scaled.clip(-SOFT_LIMIT, SOFT_LIMIT)
    is_far = scaled != near
    is_heavy = is_far.sum(axis=0) >= MIN_ROWS
    if not is_heavy.any() or n_rows < _ROWS_PER_COLUMN * n_columns:
        return np.zeros(n_columns)

    nearness = SOFT_LIMIT / np.abs(scaled).max(axis=1, initial=SOFT_LIMIT)
    slopes, errors = _least_squares(scaled, targets, nearness**4)
    errors_if_flat = errors[:, None] + (scaled - near) * slopes
    allowed = _MAX_ERROR_SHARE * np.abs(errors_if_flat).sum(axis=0, where=is_far)
    lasts = is_heavy & (np.abs(errors) @ is_far < allowed)

    # A far row now pulls only as hard as one at the limit, so the line cannot memorise it.
    slopes, _ = _least_squares(np.where(lasts, scaled, near), targets, nearness)
    return np.where(lasts, slopes, 0.0)


def _least_squares(columns: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the slopes and each row's residual. `weights` multiply the residuals in the fit."""
    terms = np.column_stack([columns, np.ones(len(columns))])
    # Columns that nearly repeat each other then share a slope, instead of cancelling huge ones.
    solution = np.linalg.lstsq(terms * weights[:, None], targets * weights, rcond=1e-5)[0]
    return solution[:-1], targets - terms @ solution
