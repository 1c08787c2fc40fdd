"""Decides how a file writes its values, from the settings, its first rows, or training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hparam.ingest.tables import parsing
from hparam.ingest.tables.parsing import Flags, matches
from hparam.schema.schema import DURATION, ColumnFormat, Dialect
from hparam.settings.sources import ReadSettings

Declared = Literal["text", "category"]

_SAMPLED_ROWS = 5000
_PLAIN = r"^-?\d*\.?\d+$"
_GROUPED_AMOUNT = r"^-?[$£¥₹]\s?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True, kw_only=True, slots=True)
class ValueFormat:
    """How one column is read."""

    decimal: parsing.Mark | None
    """None if unknown. `1,234` is then refused, and so is `1.234` if `point_is_ambiguous`."""
    point_is_ambiguous: bool
    date_order: parsing.Order | None
    missing: list[str]
    """The texts that mark a missing value, in lower case."""
    missing_is_default: bool = True
    column: ColumnFormat = field(default_factory=ColumnFormat)
    declared: Declared | None = None

    @property
    def holds_dates(self) -> bool:
        """Whether it has dates as text or as timestamps."""
        return self.column.has_zone is not None

    @property
    def times_are_dates(self) -> bool:
        """Whether as `prepare.time` it is read as dates, which digits like 20240131 are too."""
        return self.holds_dates or self.column.date_numbers in parsing.DATE_DIGITS


class FirstRows:
    """The start of one column, without its missing values."""

    def __init__(self, values: pa.Array, missing: list[str]) -> None:
        kind, values = values.type, values.drop_null()
        self.is_text = pa.types.is_string(kind)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
            values = values[:_SAMPLED_ROWS]
        elif not self.is_text:
            values = pa.nulls(0)

        text = pc.utf8_trim_whitespace(values.cast(pa.string()))
        self.text = text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), pa.array(missing))))
        self._sample = self.text[:100]
        self.are_dates = False
        self.unit = DURATION if pa.types.is_duration(kind) else None
        if not (self.unit or pc.all(pc.match_substring_regex(self._sample, _PLAIN)).as_py()):
            self.are_dates = _are_most(parsing.look_like_dates(self._sample))
            are_durations = _are_most(matches(self._sample, parsing.DURATION_PATTERN))
            self.unit = DURATION if are_durations else parsing.detect_symbol(self._sample)

    def vote_for_point(self) -> int:
        """Return 1 if the cells prove a decimal point, -1 a comma, and else 0, as `1,500` does."""
        if not self.is_text or self.unit == DURATION:
            return 0
        text = parsing.without_symbol(self.text[:_SAMPLED_ROWS], self.unit)
        with_point, with_comma = parsing.are_numbers(text, "."), parsing.are_numbers(text, ",")
        if not _are_most(with_point | with_comma):
            return 0
        return int(np.sign(with_point.sum() - with_comma.sum()))

    def format(self, *, is_text: bool) -> ColumnFormat:
        if self.are_dates:
            return ColumnFormat(has_zone=_are_most(matches(self._sample, parsing.ZONED_PATTERN)))
        cells = pc.replace_substring(self._sample, ",", ".").to_pylist()  # Only their size counts.
        values = np.asarray(pd.to_numeric(cells, errors="coerce"), np.float64)
        way = parsing.detect_date_numbers(values)
        return ColumnFormat(unit=self.unit, date_numbers=way, is_text=is_text)


def choose_decimal(
    columns: Sequence[FirstRows], settings: ReadSettings, separator: str | None, trained: Dialect
) -> parsing.Mark | None:
    """Return the decimal mark: the one that is set, that most columns prove, or training's."""
    if settings.decimal:
        return "." if settings.decimal == "point" else ","
    if votes := sum(column.vote_for_point() for column in columns):
        return "." if votes > 0 else ","
    if trained.decimal and separator == trained.separator:  # Otherwise another program saved it.
        return trained.decimal

    # Where the currency sign comes first, as in $1,641, a comma groups the thousands.
    has_amounts = any(matches(c.text, _GROUPED_AMOUNT).any() for c in columns if c.unit)
    return "." if separator != ";" and has_amounts else None


def choose_date_order(
    columns: Sequence[FirstRows], settings: ReadSettings, trained: Dialect
) -> parsing.Order | None:
    orders = {order for c in columns if c.are_dates for order in parsing.detect_orders(c.text)}
    if settings.date_order or not orders:
        return settings.date_order or trained.date_order
    return orders.pop() if len(orders) == 1 else None


def as_in_training(own: ColumnFormat, trained: ColumnFormat) -> ColumnFormat:
    """Return how to read a column for a model. Cells that are written otherwise are refused.

    Only a currency sign may be left off: a plain 0.21 could be 21% or 0.21%, and 90 any duration.
    """
    has_unit = trained.unit in (own.unit, "%", DURATION)
    return ColumnFormat(
        unit=trained.unit if has_unit else None,
        date_numbers=trained.date_numbers or own.date_numbers,
        has_zone=own.has_zone if trained.has_zone is None else trained.has_zone,
    )


def _are_most(flags: Flags) -> bool:
    return bool(flags.sum() > len(flags) / 2)
