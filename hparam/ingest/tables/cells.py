"""Part of one column of a table, and the ways to read it. What cannot be read is named."""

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

_TOO_LARGE = "Models compute with finite float32 numbers. Replace it, or list it in read.missing."
_TRUTHS = pa.array(["false", "true"])
_POINT_IN_DOUBT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?|[-+]?inf(inity)?", re.I)


@dataclass(frozen=True)
class Cells:
    values: pa.Array
    """Text, or the type that a typed format gave them."""
    spelling: ValueFormat
    source: str
    column: str
    rows: NDArray[np.intp]
    """Counting from 1, below the header."""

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
        """Return one cell for each different text, and which of them each cell is like."""
        coded = self.text.dictionary_encode()
        which, chosen = np.asarray(coded.indices), np.empty(len(coded.dictionary), np.intp)
        chosen[which] = np.arange(len(which))
        return replace(self, values=self.values.take(chosen), rows=self.rows[chosen]), which

    @cached_property
    def text(self) -> pa.StringArray:
        """Without surrounding spaces, and empty where a typed value is null."""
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
                "one number, text, truth value or date. Flatten the column, or leave it out with "
                f"{setting('prepare.drop', [self.column])}."
            ) from None

    @cached_property
    def parsed(self) -> NDArray[np.float64]:
        """The numbers, with NaN for every cell that is missing or is no number."""
        if not self._missing_numbers:
            return self._numbers
        return np.where(self.is_missing, np.nan, self._numbers)

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        kind, spelling, unit = self.values.type, self.spelling, self.spelling.format.unit
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return np.asarray(self.values.cast(pa.float64(), safe=False))
        if unit is None and (plain := self._plain_numbers()) is not None:
            return plain

        spellings, which = self.unique()
        if unit == DURATION:
            is_typed = pa.types.is_duration(kind)
            return parsing.parse_durations(spellings.values if is_typed else spellings.text)[which]

        mark = spelling.decimal if pa.types.is_string(kind) else "."
        found = parsing.parse_numbers(spellings.bare, mark)
        if spelling.doubts_points:
            found = np.where(matches(spellings.bare, _POINT_IN_DOUBT), np.nan, found)
        return found[which]

    @cached_property
    def bare(self) -> pa.StringArray:
        """The text without the column's currency or percent sign."""
        unit = self.spelling.format.unit
        return self.text if unit in (None, DURATION) else parsing.without_symbol(self.text, unit)

    @property
    def wanted_number(self) -> str:
        unit = self.spelling.format.unit
        if unit == DURATION:
            return "a duration like 1 days 02:30:00"
        return f"a number with {unit}" if unit else "a plain number like 1234.5"

    def _plain_numbers(self) -> NDArray[np.float64] | None:
        """The usual case, many times faster: every cell is like 1234.5, or is empty."""
        text = self.values
        is_point = self.spelling.decimal != "," and not self.spelling.doubts_points
        if not (pa.types.is_string(text.type) and is_point):
            return None
        # A cast is slow to fail, so a few cells are tested first.
        if matches(text[:8].drop_null(), r"^\s*[-+]?[\d.]+(e\S+)?\s*$").any():
            with suppress(pa.ArrowInvalid):
                return np.asarray(text.cast(pa.float64()))
            with suppress(pa.ArrowInvalid):
                is_word = pc.is_in(pc.utf8_lower(self.text), pa.array(self.spelling.missing))
                return np.asarray(pc.if_else(is_word, "nan", self.text).cast(pa.float64()))
        return None

    @cached_property
    def is_missing(self) -> Flags:
        is_word = np.asarray(pc.is_in(pc.utf8_lower(self.text), pa.array(self.spelling.missing)))
        if not self._missing_numbers:
            return is_word
        return np.asarray(is_word | np.isin(self._numbers, self._missing_numbers))

    @property
    def _missing_numbers(self) -> list[float]:
        """Those such as -999 and inf, which mark a missing value however they are written."""
        return [float(word) for word in self.spelling.missing if _PLAIN_NUMBER.fullmatch(word)]

    @cached_property
    def truths(self) -> NDArray[np.float64]:
        """1 for true, 0 for false, and NaN for anything else."""
        return np.asarray(pc.index_in(pc.utf8_lower(self.text), _TRUTHS).cast(pa.float64()))

    def read(self, reading: Reading) -> NDArray[np.float64]:
        """Return numbers, 1 or 0, or seconds since 1970; NaN where missing. Others are refused."""
        match reading:
            case "number":
                values, cure = self.parsed, f"Write {self.wanted_number}, or leave it empty."
            case "boolean":
                values = np.where(np.isin(self.parsed, [0, 1]), self.parsed, self.truths)
                cure = "Write true or false, or leave it empty."
            case "date":
                values = self._dates()
                cure = "Write a date like 2024-01-31 or 2024-01-31 17:30, or leave it empty."

        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            self.refuse_doubtful(is_unread := np.isnan(values) & ~self.is_missing, reading)
            self.refuse(is_unread, cure)
            self.refuse(np.abs(values) > np.finfo(np.float32).max, _TOO_LARGE)
        return values

    def _dates(self) -> NDArray[np.float64]:
        seconds = parsing.parse_dates(self.text, self.spelling.date_order)
        way = self.spelling.format.date_numbers
        if way and np.isnan(seconds).any():
            seconds = np.where(np.isnan(seconds), parsing.from_numbers(self.parsed, way), seconds)
        return np.where(self.is_missing, np.nan, seconds)

    def refuse_doubtful(self, is_unread: Flags, reading: Reading) -> None:
        """Name the setting that would settle a cell which can be read in two ways."""
        if reading == "date" and not self.spelling.date_order:
            self.refuse(
                is_unread & parsing.need_order(self.text),
                "The first rows do not show whether the day or the month comes first. "
                "Add --set read.date_order=dmy, or mdy.",
            )
        if reading == "number" and not self.spelling.decimal and is_unread.any():
            self.refuse(
                is_unread & parsing.fits(self.bare, ","),
                "The first rows do not show whether the decimal mark is a point or a comma. "
                "Add --set read.decimal=point, or comma.",
            )

    def positions_in(self, labels: list[str]) -> NDArray[np.int32]:
        """Return each cell's index in `labels`, or -1.

        A cell that is not there as it stands may still be the only label that differs from it just
        in Unicode form, case, a final point, or how a number or a missing value is written.
        """
        positions = np.array(pc.index_in(self.text, pa.array(labels, pa.string())).fill_null(-1))
        for fold in (composed, self._folded):
            if (is_absent := positions < 0).any():
                folded = [fold(label) for label in labels]
                counts = Counter(folded)
                alike = {key: i for i, key in enumerate(folded) if counts[key] == 1 or key == ""}
                spellings, which = self.only(is_absent).unique()
                found = [alike.get(fold(text), -1) for text in spellings.text.to_pylist()]
                positions[is_absent] = np.array(found)[which]
        return positions

    def _folded(self, text: str) -> Hashable:
        if text.lower() in self.spelling.missing:
            return ""
        return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else fold_label(text)


def composed(text: str) -> str:
    """Return the one Unicode form (NFC) in which labels are compared."""
    return unicodedata.normalize("NFC", text)


def fold_label(text: str) -> str:
    """Labels that fold to the same text are most likely one, typed in two ways."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") or text
