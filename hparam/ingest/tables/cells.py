"""Reads a column's cells as numbers, dates or labels, and reports any that cannot be read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hparam.base.errors import HparamError, setting
from hparam.ingest.tables import parsing
from hparam.ingest.tables.parsing import Flags, matches
from hparam.ingest.tables.value_formats import ValueFormat
from hparam.schema.schema import DURATION, Reading

LONG_NUMBER = 1e15
"""The size from which float64 may not tell a whole number from its neighbours."""

_TOO_LARGE = "Models compute with finite float32 numbers. Replace it, or list it in read.missing."
_BOOLEANS = pa.array(["false", "true"])
_AMBIGUOUS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?|[-+]?inf(inity)?", re.I)


@dataclass(frozen=True)
class Cells:
    """Some rows of one column."""

    values: pa.Array
    """Text, or typed values if the file's format has types."""
    format: ValueFormat
    source: str
    column: str
    rows: NDArray[np.intp]
    """Row numbers. The first row below the header is 1."""

    def place(self, is_chosen: Flags) -> str:
        """Describe the first chosen cell, for a message."""
        index = int(is_chosen.argmax())
        cell = self.text[index].as_py()
        shown = repr(cell if len(cell) <= 40 else f"{cell[:40]}...")
        return f"{self.source}: column {self.column!r} has {shown} in data row {self.rows[index]:,}"

    def refuse(self, is_bad: Flags, cure: str) -> None:
        if is_bad.any():
            raise HparamError(f"{self.place(is_bad)}. {cure}")

    def only(self, is_kept: Flags) -> Self:
        return replace(self, values=self.values.filter(is_kept), rows=self.rows[is_kept])

    def unique(self) -> tuple[Self, NDArray[np.int32]]:
        """Return one cell for each distinct text, and every cell's index among those."""
        coded = self.text.dictionary_encode()
        which, chosen = np.asarray(coded.indices), np.empty(len(coded.dictionary), np.intp)
        chosen[which] = np.arange(len(which))
        return replace(self, values=self.values.take(chosen), rows=self.rows[chosen]), which

    @cached_property
    def text(self) -> pa.StringArray:
        """The cells as text without surrounding spaces. A null value is empty."""
        values = self.values
        if pa.types.is_boolean(values.type):
            values = pc.if_else(values, "True", "False")
        elif pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        try:
            return pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise HparamError(
                f"{self.source}: column {self.column!r} holds {values.type}, but a cell must be "
                "one number, text, boolean or date. Flatten the column, or leave it out with "
                f"{setting('prepare.drop', [self.column])}."
            ) from None

    @cached_property
    def parsed(self) -> NDArray[np.float64]:
        """The numbers, with NaN for every cell that is missing or is not a number."""
        if not numbers_among(self.format.missing):
            return self._numbers
        return np.where(self.is_missing, np.nan, self._numbers)

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        kind = self.values.type
        unit = self.format.column.unit
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            numbers = np.asarray(self.values.cast(pa.float64(), safe=False))
            return numbers if unit is None else np.full(len(numbers), np.nan)
        if unit is None and (plain := self._plain_numbers()) is not None:
            return plain

        distinct, which = self.unique()
        if unit == DURATION:
            is_typed = pa.types.is_duration(kind)
            return parsing.parse_durations(distinct.values if is_typed else distinct.text)[which]

        bare = parsing.without_symbol(distinct.text, unit)
        mark = self.format.decimal if pa.types.is_string(kind) else "."
        found = parsing.parse_numbers(bare, mark)
        if self.format.point_is_ambiguous:
            found = np.where(matches(bare, _AMBIGUOUS_POINT), np.nan, found)
        return found[which]

    @property
    def wanted_number(self) -> str:
        unit = self.format.column.unit
        if unit == DURATION:
            return "a duration like 1 days 02:30:00"
        return f"a number with {unit}" if unit else "a plain number like 1234.5"

    def _plain_numbers(self) -> NDArray[np.float64] | None:
        """Parse the usual case fast: every cell is like 1234.5, or missing. Else return None."""
        text = self.values
        is_point = self.format.decimal != "," and not self.format.point_is_ambiguous
        if not (pa.types.is_string(text.type) and is_point):
            return None
        # A cast is slow to fail, so a few cells are tested first.
        if matches(text[:8].drop_null(), r"^\s*[-+]?[\d.]+(e\S+)?\s*$").any():
            with suppress(pa.ArrowInvalid):
                return np.asarray(text.cast(pa.float64()))
            with suppress(pa.ArrowInvalid):
                is_word = pc.is_in(pc.utf8_lower(self.text), pa.array(self.format.missing))
                return np.asarray(pc.if_else(is_word, "nan", self.text).cast(pa.float64()))
        return None

    @cached_property
    def is_missing(self) -> Flags:
        is_word = np.asarray(pc.is_in(pc.utf8_lower(self.text), pa.array(self.format.missing)))
        markers = numbers_among(self.format.missing)
        return is_word | np.isin(self._numbers, markers) if markers else is_word

    @cached_property
    def booleans(self) -> NDArray[np.float64]:
        """1 for true, 0 for false, and NaN for anything else."""
        return np.asarray(pc.index_in(pc.utf8_lower(self.text), _BOOLEANS).cast(pa.float64()))

    def read(self, reading: Reading) -> NDArray[np.float64]:
        """Return numbers, 1 or 0, or seconds since 1970, with NaN if missing. Refuse bad cells."""
        match reading:
            case "number":
                values, cure = self.parsed, f"Write {self.wanted_number}, or leave it empty."
            case "boolean":
                values = np.where(np.isin(self.parsed, [0, 1]), self.parsed, self.booleans)
                cure = "Write true or false, or leave it empty."
            case "date":
                values = self._dates()
                cure = "Write a date like 2024-01-31 or 2024-01-31 17:30, or leave it empty."

        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            is_unread = np.isnan(values) & ~self.is_missing
            self.refuse_ambiguous(is_unread, reading)
            self.refuse(is_unread, cure)
            self.refuse(np.abs(values) > np.finfo(np.float32).max, _TOO_LARGE)
        return values

    def _dates(self) -> NDArray[np.float64]:
        seconds = parsing.parse_dates(self.text, self.format.date_order)
        self._refuse_other_zoning(~np.isnan(seconds) & ~self.is_missing)

        way = self.format.column.date_numbers
        if way and np.isnan(seconds).any():
            if (own := parsing.detect_date_numbers(self.parsed)) not in (None, way):
                cure = f"It counts in {own!r}, and training in {way!r}. Write it like 2024-01-31."
                self.refuse(~np.isnan(self.parsed), cure)
            seconds = np.where(np.isnan(seconds), parsing.from_numbers(self.parsed, way), seconds)
        return np.where(self.is_missing, np.nan, seconds)

    def _refuse_other_zoning(self, is_date: Flags) -> None:
        """A time without a zone may be local, so it cannot be compared with one that has a zone."""
        has_zone = self.format.column.has_zone
        if has_zone is not None:
            self.refuse(
                is_date & (matches(self.text, parsing.ZONED_PATTERN) != has_zone),
                "The times of training have a time zone. Add its zone, like +02:00 or Z."
                if has_zone
                else "The times of training have no time zone. Write it in their local time.",
            )

    def refuse_ambiguous(self, is_unread: Flags, reading: Reading) -> None:
        """Refuse a cell that can be read in two ways, and name the setting that decides."""
        if reading == "date" and not self.format.date_order:
            self.refuse(
                is_unread & parsing.need_order(self.text),
                "The first rows do not show whether the day or the month comes first. Add "
                f"{setting('read.date_order', 'dmy')}, or mdy.",
            )
        unit = self.format.column.unit
        if reading == "number" and not self.format.decimal and unit != DURATION and is_unread.any():
            self.refuse(
                is_unread & parsing.are_numbers(parsing.without_symbol(self.text, unit), ","),
                "The first rows do not show whether the decimal mark is a point or a comma. Add "
                f"{setting('read.decimal', 'point')}, or comma.",
            )

    def positions_in(self, labels: list[str]) -> NDArray[np.int32]:
        """Return each cell's index in `labels`, or -1."""
        vocabulary, coded = Vocabulary(labels, self.format.missing), self.text.dictionary_encode()
        found = [vocabulary.position(text) for text in coded.dictionary.to_pylist()]
        return np.array(found, np.int32).take(np.asarray(coded.indices))


class Vocabulary:
    """Finds texts among labels.

    Without an exact match, a text matches the one label that differs from it only in Unicode
    form, case, a final full stop, or the way that a number or a missing value is written.
    """

    def __init__(self, labels: list[str], missing: list[str]) -> None:
        self._missing = missing
        self._exact = {label: i for i, label in enumerate(labels)}

    def position(self, text: str) -> int:
        """Return the index of a text's label, or -1. Surrounding spaces do not count."""
        text = text.strip()
        if text in self._exact:
            return self._exact[text]
        by_form, by_meaning = self._alike
        return by_form.get(composed(text), by_meaning.get(self._folded(text), -1))

    @cached_property
    def _alike(self) -> list[dict[Hashable, int]]:
        """For each way of folding, the labels that stay apart from all the others."""
        indexes = []
        for fold in (composed, self._folded):
            folded = {i: fold(label) for label, i in self._exact.items()}
            counts = Counter(folded.values())
            indexes.append({key: i for i, key in folded.items() if counts[key] == 1 or key == ""})
        return indexes

    def _folded(self, text: str) -> Hashable:
        if text.lower() in self._missing:
            return ""
        return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else fold_label(text)


def numbers_among(missing: list[str]) -> list[float]:
    """Return the numbers, such as -999 or inf, that mark a missing value in any notation."""
    return [float(word) for word in missing if _PLAIN_NUMBER.fullmatch(word)]


def composed(text: str) -> str:
    """Return the one Unicode form (NFC) in which labels are compared."""
    return unicodedata.normalize("NFC", text)


def fold_label(text: str) -> str:
    """Normalise Unicode form, case and a final full stop, so that variants compare equal."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") or text
