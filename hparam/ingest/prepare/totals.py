"""Notices a last row that is the total of those above it, as spreadsheets often have."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hparam.base.errors import HparamError
from hparam.ingest.tables.table import Chunk, Table
from hparam.scoring.tallies import Floats

_TELLING_VALUES = 8  # With fewer different values, a cell may equal the sum by chance.
_ROWS_LOOKED_AT = 256  # Of each chunk, for different values.


@dataclass(slots=True)
class _Column:
    total: float = 0.0
    last: float = math.nan
    distinct: set[float] = field(default_factory=set)

    def add(self, numbers: Floats) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            self.total += float(np.nansum(numbers))
        self.last = float(numbers[-1])
        if len(self.distinct) < _TELLING_VALUES:
            self.distinct.update(filter(math.isfinite, numbers[-_ROWS_LOOKED_AT:].tolist()))

    def ends_in_total(self) -> bool | None:
        """None if this column cannot tell."""
        if not math.isfinite(self.total + self.last) or len(self.distinct) < _TELLING_VALUES:
            return None
        return math.isclose(self.last, self.total - self.last, rel_tol=1e-4)


def chunks_without_total(
    table: Table, names: Collection[str], summed: Iterable[str]
) -> Iterator[Chunk]:
    """Yield the named columns, and then refuse the table if `summed` ones end in their total."""
    columns = {name: _Column() for name in summed}
    for chunk in table.chunks(names):
        for name, column in columns.items():
            column.add(chunk[name].parsed)
        yield chunk

    verdicts = [column.ends_in_total() for column in columns.values()]
    if verdicts.count(True) > verdicts.count(False):
        raise HparamError(
            f"{table.source}: the last row is a total of the rows above it. Remove it."
        )
