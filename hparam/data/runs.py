"""Row numbers that come in evenly spaced runs, held in memory that does not grow with the rows."""

from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True, slots=True)
class Runs:
    """Acts like the array that joins `arange(start, stop, stride)` for each run."""

    _starts: Integers
    _places: Integers
    """Where each run begins in that array."""
    _stride: int
    _kept: range
    """The places that slicing has left."""

    @classmethod
    def of(cls, starts: Integers, stops: Integers, stride: int = 1) -> Self:
        lengths = np.maximum(-((starts - stops) // stride), 0)
        return cls(starts, lengths.cumsum() - lengths, stride, range(int(lengths.sum())))

    def shared_with(self, other: "Runs") -> NDArray[np.intp]:
        """Return some rows that lie in two runs, if any do. Both must be whole, with stride 1."""
        starts = np.concatenate([self._starts, other._starts])
        lengths = np.concatenate([np.diff(x._places, append=len(x)) for x in (self, other)])
        order = np.argsort(starts)
        order = order[lengths[order] > 0]
        later_starts, reached = starts[order][1:], np.maximum.accumulate((starts + lengths)[order])
        return np.asarray(later_starts[later_starts < reached[:-1]], np.intp)

    def covered(self, length: int) -> tuple[Integers, Integers]:
        """Return the start and stop of each run, if every row in it stands for `length` rows."""
        edges = np.append(self._places, self._kept.stop).clip(self._kept.start, self._kept.stop)
        firsts, stops = edges[:-1], edges[1:]
        firsts, stops = firsts[firsts < stops], stops[firsts < stops]
        return self[firsts - self._kept.start], self[stops - 1 - self._kept.start] + length

    def __len__(self) -> int:
        return len(self._kept)

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int | Integers) -> Any: ...

    def __getitem__(self, index: slice | int | Integers) -> Any:
        if isinstance(index, slice):
            return replace(self, _kept=self._kept[index])
        places = self._kept.start + self._kept.step * index
        run = np.searchsorted(self._places, places, side="right") - 1  # It skips the empty ones.
        return self._starts[run] + self._stride * (places - self._places[run])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Integers:
        return np.asarray(self[np.arange(len(self))], dtype)
