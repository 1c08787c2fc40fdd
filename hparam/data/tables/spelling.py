"""How one file spells its values: settled by the settings, or else by what its first rows prove."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from hparam.core.data_settings import ReadSettings
from hparam.data.tables import dates, numbers

_ROWS_READ = 5000
_MARKS: dict[str | None, numbers.Mark] = {"point": ".", "comma": ","}


@dataclass(frozen=True, kw_only=True, slots=True)
class Spelling:
    decimal: numbers.Mark | None
    """None until proven. `1,234` is then refused, and `1.234` too if `doubts_points`."""
    doubts_points: bool
    date_order: dates.Order | None
    missing: list[str]
    """In lower case."""

    @classmethod
    def infer(cls, columns: list[pa.Array], settings: ReadSettings, separator: str | None) -> Self:
        missing = settings.gaps
        texts = [_filled(column, missing) for column in columns if pa.types.is_string(column.type)]
        texts = [text for text in texts if len(text)]

        votes = Counter(numbers.mark_shown(text[:_ROWS_READ]) for text in texts)
        shown: numbers.Mark = "." if votes["."] > votes[","] else ","
        decimal = _MARKS.get(settings.decimal) or (shown if votes["."] != votes[","] else None)

        dated = [text for text in texts if dates.look_like_dates(text[:20]).mean() > 0.5]
        orders = {order for text in dated for order in dates.orders_shown(text)}
        return cls(
            decimal=decimal,
            # Semicolons are the separator of places that write a thousand as 1.000.
            doubts_points=decimal is None and separator == ";",
            date_order=settings.date_order or (orders.pop() if len(orders) == 1 else None),
            missing=missing,
        )


def _filled(column: pa.Array, missing: list[str]) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.drop_null())
    return text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), pa.array(missing))))
