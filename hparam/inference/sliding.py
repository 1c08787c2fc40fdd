"""Cuts new steps into the windows to predict for, each with what is known of its horizon."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError
from hparam.data.runs import Integers, Runs
from hparam.data.split import Split
from hparam.data.windows import sliding
from hparam.exporting.signature import InputTensor
from hparam.ingest.rows import NewRows
from hparam.ingest.series.arrangement import BLANK, Arrangement, take_steps
from hparam.ingest.series.pace import later_dates
from hparam.ingest.series.sliding import Steps, arranged
from hparam.schema.schema import Rows, Windows

log = logging.getLogger(__name__)

ID = "id: "
"""Starts the key of an id column in a block of inputs. No tensor's name does."""


@dataclass(frozen=True, slots=True)
class Cutter:
    """Cuts steps that are keyed by input tensor."""

    windows: Windows
    tensors: list[InputTensor]

    @property
    def known(self) -> list[InputTensor]:
        return [tensor for tensor in self.tensors if tensor.array in self.windows.known]

    @property
    def calendar(self) -> InputTensor | None:
        """The time, if it is known ahead and follows from the pace."""
        pace = self.windows.pace
        times = (x for x in self.known if x.column == self.windows.time and x.reading == "date")
        return next(times, None) if pace and pace.is_even else None

    @property
    def given_ahead(self) -> list[InputTensor]:
        """The known inputs that only the source's later rows can give."""
        return [tensor for tensor in self.known if tensor != self.calendar]

    def slide(self, source: NewRows) -> Iterator[Rows]:
        """Yield the window that ends at each step, with the ids of that step."""
        windows = self.windows
        span = windows.span if self.given_ahead else windows.window
        for steps in arranged(source, windows, span):
            found = steps.found
            if windows.horizon:
                _require_latest_windows(found, windows, span)
            first, _, stop = found.runs.T
            ends = np.asarray(Runs.of(first, stop - span + 1)) + windows.window - 1
            if found.order is not None:
                ends = ends[found.order[ends] != BLANK]
            for own, rows in self.ending_at(steps, ends):
                yield rows | {n: x[own] for n, x in steps.rows.items() if n.startswith(ID)}

    def ending_at(
        self, steps: Steps, ends: Integers
    ) -> Iterator[tuple[Integers, dict[str, NDArray[Any]]]]:
        """Yield some of the `ends` at a time, and the inputs of the windows that end there."""
        window = self.windows.window
        views = {x.name: sliding(steps.rows[x.name], window) for x in self.tensors}
        split = Split(views, {}, ends - window + 1)
        for start, past in zip(range(0, len(ends), split.block_rows), split.blocks(), strict=True):
            own, rows = ends[start : start + split.block_rows], dict(past)
            for name, values in self._known_after(steps, own).items():
                rows[name] = np.concatenate([past[name], values], axis=1)
            yield own, rows

    def places_after(self, found: Arrangement, ends: Integers) -> Integers:
        """Return (windows, horizon): the steps ahead, or `BLANK` where the source has none."""
        stops = found.runs[:, 2]
        places = ends[:, None] + np.arange(1, self.windows.horizon + 1)
        is_there = places < stops[stops.searchsorted(ends, "right"), None]
        if found.order is not None:
            is_there &= found.order.take(places, mode="clip") != BLANK
        return np.where(is_there, places, BLANK)

    def _known_after(self, steps: Steps, ends: Integers) -> Rows:
        rows, found, _ = steps
        known = {tensor.name: rows[tensor.name] for tensor in self.known}
        later = dict(take_steps(known, self.places_after(found, ends))) if known else {}
        if calendar := self.calendar:
            assert self.windows.pace
            assert found.times is not None
            paced = later_dates(self.windows.pace, found.times, ends, self.windows.horizon)
            given = later[calendar.name]
            later[calendar.name] = np.where(np.isnan(given), paced, given)
        return later


def _require_latest_windows(found: Arrangement, windows: Windows, span: int) -> None:
    """Refuse or warn if a series' last forecast would be an old one, from before a gap."""
    is_whole = found.sizes >= span
    is_stale = found.is_last & ~is_whole & np.isin(found.names, found.names[is_whole])
    fault = (
        f"{found.source}: {windows.time!r} has a gap or a repeated time in the last "
        f"{span:,} steps of {is_stale.sum():,} series, so no forecast starts at the last "
        "step. Give each step one row, with missing values if need be."
    )
    if not (found.is_last & is_whole).any():
        raise HparamError(fault)
    if is_stale.any():
        log.warning(fault)
