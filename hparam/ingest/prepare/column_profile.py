"""Profiles a column in one pass, in memory that does not grow with the number of rows."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hparam.data.manifest import MAX_CLASSES
from hparam.ingest.tables.cells import LONG_NUMBER, Cells
from hparam.ingest.tables.parsing import Flags, look_like_dates, matches
from hparam.ingest.tables.value_formats import ValueFormat

MAX_CATEGORIES = 100_000
MAX_LABEL_LENGTH = 1_000

_NUMBERS_KEPT = 1_000
_NUMBERS_IN_ORDER = 50_000

# Times, amounts of money, percentages, and numbers with stray separators.
_NUMBER_LIKE = r"(?i)^[-+−(<>'$€£¥\s]*\d[\d\s\x{a0}\x{202f}.,'’/:+tz-]*[%)$€£¥]?$"  # noqa: RUF001


class ColumnProfile:
    """Counts a column's missing values, numbers and words. Words include booleans and dates."""

    def __init__(self, value_format: ValueFormat, *, is_target: bool, is_category: bool) -> None:
        self.format = value_format
        self.n_rows = self.n_numbers = self.n_words = 0
        self.n_booleans = self.n_dates = self.n_number_like = 0
        self.distinct: dict[str, float] = {}
        """Each text with its value as a number, or NaN."""
        self.counts: Counter[str] = Counter()
        """How often each text occurs in a target."""
        self.missing_texts: set[str] = set()
        """The texts that stand for a missing value."""
        self.n_rows_listed = 0
        """How many of the first rows `distinct` covers."""
        self.longest = 0
        self.first_numbers = np.empty(0)
        """The first numbers in their order, if they are whole."""
        self.is_whole = True
        self.is_float = False
        """Whether a target's whole numbers are typed or written as floats, like 3.0."""
        self.has_leading_zeros = self.has_long_numbers = False
        self.first_word: tuple[Cells, Flags] | None = None
        self._is_target = is_target
        self._is_declared = is_category or value_format.declared is not None

    def add(self, cells: Cells) -> None:
        numbers = cells.parsed
        is_number = ~np.isnan(numbers)
        n_numbers = int(np.count_nonzero(is_number))
        if n_numbers < len(numbers):
            self._add_words(cells, ~is_number & ~cells.is_missing)
        self.is_whole = self.is_whole and np.array_equal(numbers, numbers.round(), equal_nan=True)
        if self.is_whole:
            self._add_whole_numbers(cells, is_number)
        self._list(cells)

        self.n_numbers += n_numbers
        self.n_rows += len(numbers)

    def _add_words(self, cells: Cells, is_word: Flags) -> None:
        if not is_word.any():
            return
        self.n_words += int(is_word.sum())
        self.first_word = self.first_word or (cells, is_word)

        words = cells.only(is_word)
        distinct, which = words.unique()
        repeats = np.bincount(which)
        self.longest = max(self.longest, *map(len, distinct.text.to_pylist()))
        self.n_booleans += int(repeats @ ~np.isnan(distinct.booleans))
        self.n_dates += int(repeats @ look_like_dates(distinct.text))
        self.n_number_like += int(repeats @ matches(distinct.text, _NUMBER_LIKE))

    def _add_whole_numbers(self, cells: Cells, is_number: Flags) -> None:
        if room := _NUMBERS_IN_ORDER - len(self.first_numbers):
            self.first_numbers = np.append(self.first_numbers, cells.parsed[is_number][:room])

        kind = cells.values.type
        if pa.types.is_string(kind):
            from_zero = cells.only(is_number & np.asarray(pc.starts_with(cells.text, "0")))
            self.has_leading_zeros |= bool(matches(from_zero.text, r"^0\d+$").any())
        if self._is_target and pa.types.is_string(kind):
            self.is_float |= bool(matches(cells.text, r"\.0+$|\d[eE]").any(where=is_number))
        self.is_float |= pa.types.is_floating(kind)
        is_long = np.abs(cells.parsed) >= LONG_NUMBER
        if is_long.any():
            self.has_long_numbers |= bool(matches(cells.text, r"^-?\d+$")[is_long].all())

    def _list(self, cells: Cells) -> None:
        limit = MAX_CLASSES if self._is_target else _NUMBERS_KEPT
        if self.n_words or self._is_declared or self.has_leading_zeros or self.has_long_numbers:
            limit = MAX_CATEGORIES
        if self.is_listed and len(self.distinct) <= limit and self.longest <= MAX_LABEL_LENGTH:
            distinct, which = cells.unique()
            texts = distinct.text.to_pylist()
            self.distinct.update(zip(texts, distinct.parsed.tolist(), strict=True))
            if self._is_target:
                self.counts.update(dict(zip(texts, np.bincount(which).tolist(), strict=True)))
            self.missing_texts.update(distinct.text.filter(distinct.is_missing).to_pylist())
            self.n_rows_listed += len(cells.rows)

    @property
    def is_listed(self) -> bool:
        """Whether `distinct` has every text of the column."""
        return self.n_rows_listed == self.n_rows

    @property
    def n_values(self) -> int:
        return self.n_numbers + self.n_words

    @property
    def numbers(self) -> dict[str, float]:
        """The part of `distinct` that is numbers."""
        return {text: value for text, value in self.distinct.items() if not math.isnan(value)}
