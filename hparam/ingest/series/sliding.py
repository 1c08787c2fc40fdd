"""Cuts the steps of a new source into windows as they are read, without storing them."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hparam.base.errors import HparamError
from hparam.data.runs import Runs
from hparam.data.split import Split, concatenated
from hparam.data.windows import sliding
from hparam.ingest.keys import SourceKeys
from hparam.ingest.rows import NewRows
from hparam.ingest.series.arrangement import (
    BLANK,
    Arrangement,
    arrange,
    take_steps,
    warn_of_short_series,
)
from hparam.schema.schema import Rows, Windows, n_rows_in

log = logging.getLogger(__name__)


class Steps(NamedTuple):
    """Some steps in their order."""

    rows: Rows
    found: Arrangement
    n_earlier: int = 0
    """The steps that come before these, if they are a part of one long segment."""


def arranged(
    steps: NewRows, windows: Windows, span: int, weights: str | None = None
) -> Iterator[Steps]:
    """Regroup keyed blocks, so that any `span` steps in a row of a segment lie in exactly one.

    Steps that have a group or a time are sorted, in memory.
    """
    keys = SourceKeys(steps.source)
    if not windows.keys:
        for file in steps.files:
            yield from _overlapping(keys.without_keys([file]), span, steps.source)
    held = list(keys.without_keys(steps.files))
    if not any(keys.rows_per_file):
        return

    found = arrange(keys, windows)
    if found.sizes.max() < span:
        without = ", and with no gap or repeated time," if len(found.sizes) > found.n_series else ""
        raise HparamError(
            f"{steps.source} has no series with the {span:,} steps in a row{without} that one "
            "window takes. Add earlier steps."
        )
    warn_of_short_series(found, found.sizes >= span, span)
    if held:
        rows = concatenated(held)
        yield Steps(rows if found.order is None else take_steps(rows, found.order, weights), found)


def _overlapping(blocks: Iterable[Rows], span: int, source: str) -> Iterator[Steps]:
    """Regroup the blocks of one segment, without holding all of it."""
    held: Rows = {}
    n_earlier = 0
    for rows in blocks:
        held = concatenated([held, rows]) if held else rows
        if (n_windows := n_rows_in(held) - span + 1) > 0:
            found = Arrangement(source, np.zeros(1, np.uint64), np.array([n_rows_in(held)]))
            yield Steps(held, found, n_earlier)
            held = {name: values[n_windows:] for name, values in held.items()}
            n_earlier += n_windows


def slide(steps: NewRows, windows: Windows) -> Iterator[Rows]:
    """Yield blocks of the window that ends at each step of a keyed source."""
    for rows, found, _ in arranged(steps, windows, windows.window):
        if windows.horizon:
            _require_latest_windows(found, windows)
        first, _, stop = found.runs.T
        starts = np.asarray(Runs.of(first, stop - windows.window + 1))
        if found.order is not None:
            starts = starts[found.order[starts + windows.window - 1] != BLANK]
        views = {name: sliding(values, windows.window) for name, values in rows.items()}
        yield from Split(views, {}, starts).blocks()


def _require_latest_windows(found: Arrangement, windows: Windows) -> None:
    """Refuse or warn if a series' last forecast would be an old one, from before a gap."""
    is_whole = found.sizes >= windows.window
    is_stale = found.is_last & ~is_whole & np.isin(found.names, found.names[is_whole])
    fault = (
        f"{found.source}: {windows.time!r} has a gap or a repeated time in the last "
        f"{windows.window:,} steps of {is_stale.sum():,} series, so no forecast starts at the last "
        "step. Give each step one row, with missing values if need be."
    )
    if not (found.is_last & is_whole).any():
        raise HparamError(fault)
    if is_stale.any():
        log.warning(fault)
