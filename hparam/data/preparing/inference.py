"""Decides from its census what a column is, or why it is of no use."""

import logging
import math
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from hparam.core.data_settings import ColumnKind, InputKind, PrepareSettings
from hparam.core.errors import HparamError, listing, suggestion
from hparam.data.manifest import MAX_CLASSES
from hparam.data.preparing.census import MAX_CATEGORIES, MAX_LABEL_LENGTH, Census
from hparam.data.preparing.columns import Column
from hparam.data.tables.cells import fold_label

log = logging.getLogger(__name__)

MAX_INFERRED_CLASSES = 10
"""A target of whole numbers with more distinct values than this is taken for a quantity."""

_IDENTIFIER_NAME = re.compile(r"(?i:^|[\s_.-])(?i:id|index|idx|key|uid)$|[a-z](Id|ID)$|^#$")
_FEW_TEXTS = 20


@dataclass(frozen=True, slots=True)
class Inference:
    source: str
    name: str
    census: Census
    settings: PrepareSettings

    def why_useless(self, *, is_first: bool) -> str | None:
        """A column whose kind the user has set is always used."""
        census = self.census
        if self.name in self.settings.kinds:
            return None
        if census.n_values == 0:
            return "empty"
        if len(census.distinct) == 1:
            return "constant"

        n_listed = census.n_rows_listed * census.n_values / census.n_rows
        is_unique = len(census.distinct) > max(_FEW_TEXTS, 0.9 * n_listed)
        if census.n_words == 0:
            is_named_so = is_unique and _IDENTIFIER_NAME.search(self.name)
            is_counter = is_first and is_unique and census.counts_rows
            return "an identifier" if is_named_so or is_counter else None
        if self._input_kind() == "category" and (is_unique or census.longest > MAX_LABEL_LENGTH):
            return "an identifier or free text"
        return None

    def as_input(self) -> Column:
        kind = self.settings.kinds.get(self.name) or self._input_kind()
        if kind not in get_args(InputKind):
            raise self._wrong_kind("an input", "number, category, boolean or date")
        if kind != "category":
            return Column(self.name, kind)

        self._require_few_labels(MAX_CATEGORIES, "categories")
        if (twins := self._twins()) and self.name not in self.settings.kinds:
            log.warning(f"{self._place} has {twins}, which stay apart unless you spell them alike.")

        # A gap sorts as the empty text does, so that its spelling changes no code.
        gaps = self.census.gaps
        return Column(
            self.name, kind, sorted(self.census.distinct, key=lambda x: (x not in gaps, x))
        )

    def as_target(self) -> Column:
        if self.census.n_values == 0:
            raise HparamError(f"{self._place} has no values, so it cannot be a target.")

        kind = self.settings.kinds.get(self.name)
        if kind in get_args(InputKind) or kind == "distribution":
            raise self._wrong_kind("a target", "regression, probability, binary or classes")
        if kind is None and self._is_numeric("classes") and not self._has_few_whole_values():
            kind = "regression"
        if kind in ("regression", "probability"):
            return Column(self.name, kind)

        labels = self._classes(is_declared=kind is not None)
        if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
            raise HparamError(
                f"{self._place} has the classes [{listing(labels)}], but a target needs "
                f"{'exactly' if kind == 'binary' else 'at least'} two. Check --target."
            )
        kind = kind or ("binary" if len(labels) == 2 else "classes")
        return Column(self.name, kind, self._with_positive_last(labels))

    @property
    def _place(self) -> str:
        return f"{self.source}: column {self.name!r}"

    def _input_kind(self) -> ColumnKind:
        """Like numbers, dates and truth values that are most of a column claim all of it."""
        census = self.census
        if census.n_dates > census.n_values / 2:
            return "date"
        if census.n_words and census.n_truths == census.n_values:
            return "boolean"
        return "number" if self._is_numeric("category") else "category"

    def _is_numeric(self, otherwise: ColumnKind) -> bool:
        """A column that is mostly numbers never becomes text unless the user says so."""
        census = self.census
        if census.first_word is None:
            return True

        # Counting each spelling once catches numbers that are outnumbered by gaps, such as "-".
        n_spellings = sum(not math.isnan(value) for value in census.distinct.values())
        shares = (
            (census.n_numbers + census.n_number_like) / census.n_values,
            n_spellings / max(len(census.distinct), 1),
        )
        if max(shares) <= 0.5:
            return False

        cells, is_word = census.first_word
        cells.refuse_doubtful(is_word, "number")
        raise HparamError(
            f"{cells.place(int(is_word.argmax()))}, which is not a plain number like 1234.5, "
            "though the column looks numeric. Correct it; or list it in read.missing if it marks a "
            f"gap; or read the column as text with {self._kind_option(otherwise)}; or --drop it."
        )

    def _has_few_whole_values(self) -> bool:
        values = self._spellings()
        return len(values) <= MAX_INFERRED_CLASSES and all(value.is_integer() for value in values)

    def _spellings(self) -> dict[float, str]:
        """Map each number in the column, in rising order, to its shortest plain spelling."""
        spellings: dict[float, str] = {}
        for text, value in sorted(self.census.distinct.items(), key=lambda x: (len(x[0]), x[0])):
            if not math.isnan(value):
                is_plain = re.fullmatch(r"-?\d+(\.\d{1,2})?", text)
                spellings.setdefault(value, text if is_plain else f"{value:.15g}")
        return dict(sorted(spellings.items()))

    def _classes(self, *, is_declared: bool) -> list[str]:
        census = self.census
        self._require_few_labels(MAX_CLASSES, "classes")
        if census.n_words == 0:
            return list(self._spellings().values())

        labels = sorted(census.distinct.keys() - census.gaps)
        if not is_declared and len(labels) > max(_FEW_TEXTS, 0.9 * census.n_values):
            raise HparamError(f"{self._place} has a text of its own in most rows. Check --target.")
        if words := sorted(census.gaps - {""}):
            log.warning(f"{self._place}: {listing(words)} counts as missing, by read.missing.")

        if (twins := self._twins()) and not is_declared:
            raise HparamError(
                f"{self._place} has the classes {twins}, which differ only in "
                f"case or a point. Spell each one way, or keep them apart with "
                f"{self._kind_option('classes')}."
            )
        return labels

    def _twins(self) -> str:
        """List the labels that look alike. Single letters may well differ by their case."""
        labels = sorted(x for x in self.census.distinct.keys() - self.census.gaps if len(x) > 1)
        counts = Counter(map(fold_label, labels))
        return listing((repr(label) for label in labels if counts[fold_label(label)] > 1), limit=6)

    def _with_positive_last(self, labels: list[str]) -> list[str]:
        positive = self.settings.positive.get(self.name)
        if positive is None:
            return labels
        if str(positive) not in labels or len(labels) != 2:
            cure = suggestion(str(positive), labels) if len(labels) == 2 else "Remove it."
            raise HparamError(
                f"prepare.positive.{self.name} is {positive!r}, which is not one of two "
                f"classes. {cure}"
            )
        return sorted(labels, key=lambda label: label == str(positive))

    def _require_few_labels(self, most: int, what: str) -> None:
        census = self.census
        if census.longest > MAX_LABEL_LENGTH:
            raise HparamError(
                f"{self._place} has a text of {census.longest:,} characters, but the limit for "
                f"{what} is {MAX_LABEL_LENGTH:,}. Shorten it, or --drop the column."
            )
        if len(census.distinct) > most:
            raise HparamError(
                f"{self._place} has more than {most:,} different values, the limit for {what}. "
                "Merge the rare values, or --drop the column."
            )
        if not census.is_listed:
            raise HparamError(
                f"{self._place} starts with numbers and goes on with text. Correct it, or add "
                f"{self._kind_option('category')}."
            )

    def _kind_option(self, kind: ColumnKind) -> str:
        return "--set " + shlex.quote(f"prepare.kinds.{self.name}={kind}")

    def _wrong_kind(self, role: str, choices: str) -> HparamError:
        return HparamError(
            f"prepare.kinds.{self.name} is {self.settings.kinds[self.name]!r}, but that column is "
            f"{role}. Use {choices}."
        )
