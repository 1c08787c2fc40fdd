"""Recognises by their values the steps that a series shares with earlier ones."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hparam.data.keys import Keys, mixed
from hparam.data.runs import Integers

_MAX_KNOWN_STEPS = 2**22
_PHRASE_LENGTHS = (4, 8, 16, 32, 64)
_MIN_TAIL = 2 * _PHRASE_LENGTHS[-1]
_RARELY = 0.01


def tails(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Return the starts and stops of the rows to index: all, or if too many, each series' last."""
    if (stops - starts).sum() > _MAX_KNOWN_STEPS:
        starts = np.maximum(starts, stops - max(_MAX_KNOWN_STEPS // len(stops), _MIN_TAIL))
    return starts, stops


class KnownSteps:
    """An index of the phrases, or steps in a row, that occur just once in some series.

    Coarse values often repeat by chance, so their phrases are longer.
    """

    def __init__(self, keys: Keys, sizes: Integers, window: int) -> None:
        """`keys` has a hash of each step, for series of the given `sizes`."""
        self._stops = sizes.cumsum()
        self._starts = self._stops - sizes
        for length in (x for x in _PHRASE_LENGTHS if x <= max(window + 1, 16)):
            places, phrases = _phrases(keys, sizes, length)
            distinct, firsts, counts = np.unique(phrases, return_index=True, return_counts=True)
            if np.count_nonzero(counts > 1) <= _RARELY * len(counts):
                break
        self._length = length
        self._phrases, self._places = distinct[counts == 1], places[firsts[counts == 1]]
        self._sorted_places = np.sort(self._places)

    def count_in(self, keys: Keys, sizes: Integers) -> NDArray[np.int64]:
        """Return for each new series how many steps it has up to its last known one.

        A shared phrase lays a new series over a known one. They are the same series if most of the
        phrases agree where they overlap, so a few values may have been revised.
        """
        n_known = np.zeros(len(sizes), np.int64)
        if len(self._phrases) == 0:
            return n_known

        places, phrases = _phrases(keys, sizes, self._length)
        nearest = self._phrases.searchsorted(phrases).clip(max=len(self._phrases) - 1)
        is_shared = self._phrases[nearest] == phrases
        places, known_places = places[is_shared], self._places[nearest[is_shared]]

        stops = sizes.cumsum()
        new = stops.searchsorted(places, "right")
        known = self._stops.searchsorted(known_places, "right")
        shifts = known_places - (places - (stops - sizes)[new])
        (new, known, shifts), votes = np.unique([new, known, shifts], axis=1, return_counts=True)

        starts = np.maximum(shifts, self._starts[known])
        stops = np.minimum(shifts + sizes[new], self._stops[known])
        before, after = self._sorted_places.searchsorted([starts, stops - self._length + 1])
        is_same = votes > (after - before) / 2
        np.maximum.at(n_known, new[is_same], (stops - shifts)[is_same])
        return n_known


def _phrases(keys: Keys, sizes: Integers, length: int) -> tuple[Integers, Keys]:
    """Return the first step and a hash of each `length` steps in a row of one series."""
    places = np.flatnonzero(np.arange(len(keys)) + length <= sizes.cumsum().repeat(sizes))
    if len(places) == 0:
        return places, keys[:0]
    hashes = sliding_window_view(keys, length) @ mixed(np.arange(length))
    return places, hashes[places]
