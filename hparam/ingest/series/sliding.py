"""Puts the steps of a new source in order as they are read, without storing them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from hparam.base.errors import HparamError
from hparam.data.split import concatenated
from hparam.ingest.keys import SourceKeys
from hparam.ingest.rows import NewRows
from hparam.ingest.series.arrangement import (
    Arrangement,
    arrange,
    take_steps,
    warn_of_short_series,
)
from hparam.schema.schema import Rows, Windows, n_rows_in


class Steps(NamedTuple):
    """Some steps in their order."""

    rows: Rows
    found: Arrangement
    n_earlier: int = 0
    """The steps that come before these, if they are a part of one long segment."""

    @classmethod
    def of(cls, blocks: Iterable[Rows], found: Arrangement, weights: str | None = None) -> Self:
        rows = concatenated(blocks)
        return cls(rows if found.order is None else take_steps(rows, found.order, weights), found)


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
            "window takes. Add steps."
        )
    warn_of_short_series(found, found.sizes >= span, span)
    if held:
        yield Steps.of(held, found, weights)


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
