"""Works out what each column of a table is, and turns its cells into what is stored."""

import json
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.core.errors import HparamError, listing
from hparam.core.settings import ColumnKind
from hparam.data.table import Cells

MAX_CATEGORIES = 10_000
MAX_INFERRED_CLASSES = 10
"""A target of whole numbers with more distinct values than this is taken for a quantity."""

# Dates, times, amounts of money and numbers with separators or units.
_NUMBER_LIKE = r"^[-+−(<>'$€£¥\s]*\d[\d\s\x{a0}\x{202f}.,'’/:+tz-]*[%)$€£¥]?$"  # noqa: RUF001
_TELLING_VALUES = 8  # With fewer different values, a cell may equal the sum by chance.
_INPUT_KINDS = ("number", "category")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    kind: ColumnKind
    labels: list[str]
    """The categories or the classes, if it has any."""
    has_numeric_labels: bool = False

    def encode(self, cells: Cells) -> NDArray[Any]:
        """Return int32 codes for a category, and otherwise float32 with NaN where missing."""
        if self.kind == "category":
            return cells.positions_in(self.labels) + 1
        if not self.labels:
            numbers = cells.numbers()
            if self.kind == "probability":
                cells.refuse((numbers < 0) | (numbers > 1), "A probability lies from 0 to 1.")
            return numbers

        if self.has_numeric_labels:  # So that 1 and 1.0 are one class.
            known, values = np.array(self.labels, dtype=np.float64), cells.parsed()
            nearest = np.searchsorted(known, values).clip(max=len(known) - 1)
            codes = np.where(known[nearest] == values, nearest, -1)
            is_missing = cells.is_missing_number()
        else:
            codes, is_missing = cells.positions_in(self.labels), cells.is_empty()

        cure = f"The classes to train on are {listing(self.labels)}. Spell it as one of them."
        cells.refuse((codes < 0) & ~is_missing, cure)
        return np.where(is_missing, np.nan, codes).astype(np.float32)


class ColumnProfile:
    """What a pass over a column's cells has seen."""

    def __init__(self, source: str, name: str) -> None:
        self._place = f"{source}: column {name!r}"
        self._name = name
        self._leave_out = "leave it out with " + _set(f"prepare.drop=[{json.dumps(name)}]")
        self._distinct: set[str] = set()
        self._n_numbers = 0
        self._n_words = 0
        self._n_number_like_words = 0
        self._first_word: str | None = None
        self._last_number = math.nan
        self._sum = 0.0

    def add(self, cells: Cells) -> None:
        if len(self._distinct) <= MAX_CATEGORIES:
            self._distinct.update(cells.text.unique().to_pylist())

        numbers = cells.parsed()
        self._last_number = float(numbers[-1])
        self._sum += float(numbers.sum(where=np.isfinite(numbers)))

        is_number = ~np.isnan(numbers)
        self._n_numbers += int(is_number.sum())
        if is_number.all():
            return

        is_word = ~is_number & ~cells.is_missing_number()
        self._n_words += int(is_word.sum())
        self._n_number_like_words += int((is_word & cells.matches(_NUMBER_LIKE)).sum())
        if is_word.any() and self._first_word is None:
            self._first_word = cells.place(int(is_word.argmax()))

    def ends_in_total(self) -> bool | None:
        """Whether the last cell is the sum of the others, or None if the column cannot tell."""
        if not math.isfinite(self._last_number) or len(self._distinct) < _TELLING_VALUES:
            return None
        return math.isclose(self._last_number, self._sum - self._last_number, rel_tol=1e-4)

    def as_input(self, kinds: Mapping[str, ColumnKind]) -> Column:
        kind = kinds.get(self._name) or ("number" if self._is_numeric("category") else "category")
        if kind not in _INPUT_KINDS:
            raise self._wrong_kind(kind, "an input", "number or category")
        if kind == "number":
            return Column(self._name, kind, [])

        self._require_few_values(is_declared=self._name in kinds)
        return Column(self._name, kind, sorted(self._distinct))

    def as_target(self, kinds: Mapping[str, ColumnKind]) -> Column:
        if self._n_numbers + self._n_words == 0:
            raise HparamError(f"{self._place} has no values, so it cannot be a target.")

        kind = kinds.get(self._name)
        if kind in _INPUT_KINDS:
            raise self._wrong_kind(kind, "a target", "regression, probability, binary or classes")
        if kind is None and self._is_numeric("classes") and not self._has_few_whole_values():
            kind = "regression"
        if kind in ("regression", "probability"):
            return Column(self._name, kind, [])

        self._require_few_values(is_declared=kind is not None)
        is_numeric = self._n_words == 0
        labels = list(self._spellings().values()) if is_numeric else sorted(self._distinct - {""})
        if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
            raise HparamError(
                f"{self._place} has the classes [{listing(labels)}], but a target needs "
                f"{'exactly' if kind == 'binary' else 'at least'} two. Check --target."
            )
        kind = kind or ("binary" if len(labels) == 2 else "classes")
        return Column(self._name, kind, labels, is_numeric)

    def _is_numeric(self, otherwise: ColumnKind) -> bool:
        """A column that is mostly numbers never becomes text unless the user says so."""
        if self._n_words == 0:
            return True

        # Counting each spelling once catches numbers that are outnumbered by gaps, such as "-".
        n_number_like = self._n_numbers + self._n_number_like_words
        n_spellings = sum(bool(re.match(r"[-+]?\.?\d[\d.]*$", text)) for text in self._distinct)
        shares = (
            n_number_like / (self._n_numbers + self._n_words),
            n_spellings / len(self._distinct),
        )
        if max(shares) > 0.5:
            raise HparamError(
                f"{self._first_word}, which is not a plain number like 1234.5, though the column "
                f"looks numeric. Correct it, or read the column as text with "
                f"{_set(f'prepare.kinds.{self._name}={otherwise}')}, or {self._leave_out}."
            )
        return False

    def _has_few_whole_values(self) -> bool:
        values = self._spellings()
        return len(values) <= MAX_INFERRED_CLASSES and all(value.is_integer() for value in values)

    def _spellings(self) -> dict[float, str]:
        """Map each number in the column, in rising order, to its shortest spelling."""
        spellings: dict[float, str] = {}
        for text in sorted(self._distinct, key=lambda text: (len(text), text)):
            if any(character.isdigit() for character in text):
                spellings.setdefault(float(text), text)
        return dict(sorted(spellings.items()))

    def _require_few_values(self, *, is_declared: bool) -> None:
        n_distinct = len(self._distinct)
        if n_distinct > MAX_CATEGORIES:
            raise HparamError(
                f"{self._place} has more than {MAX_CATEGORIES:,} different values, the limit for "
                f"categories. Merge the rare values, or {self._leave_out}."
            )
        if not is_declared and n_distinct > max(20, 0.9 * self._n_words) and self._n_words:
            raise HparamError(
                f"{self._place} has {n_distinct:,} different texts, nearly one for each row, like "
                f"an identifier or free text. It teaches nothing, so {self._leave_out}."
            )

    def _wrong_kind(self, kind: str, role: str, choices: str) -> HparamError:
        return HparamError(
            f"prepare.kinds.{self._name} is {kind!r}, but that column is {role}. Use {choices}."
        )


def _set(assignment: str) -> str:
    return f"--set {shlex.quote(assignment)}"
