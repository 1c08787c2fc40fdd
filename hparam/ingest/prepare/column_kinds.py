"""Decides from its census what a column is, or why it is of no use."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from hparam.base.errors import HparamError, listing, setting
from hparam.data.manifest import MAX_CLASSES
from hparam.ingest.prepare.column_profile import MAX_CATEGORIES, MAX_LABEL_LENGTH, ColumnProfile
from hparam.ingest.prepare.columns import Column
from hparam.ingest.prepare.targets import are_classes, with_positive_last
from hparam.ingest.tables import parsing
from hparam.ingest.tables.cells import composed, fold_label
from hparam.schema.schema import ColumnFormat
from hparam.settings.sources import ColumnKind, InputKind, PrepareSettings

log = logging.getLogger(__name__)

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\s_.-])(id|key|uid)$|^(row[\s_.-]?)?(index|idx)$)|[a-z](Id|ID)$|^#$"
)
_INDEX_NAME = re.compile(r"(?i)[\s_.-](index|idx)$")
_FEW_TEXTS = 20
_FEW_LABELS = 32
_LEAST_ROWS_PER_LABEL = 5
_SHARE_OF_TYPOS = 0.002
_RECENT_YEARS = range(1995, 2040)
_YEAR_SECONDS = 365.2425 * 86_400


@dataclass(frozen=True)
class ColumnKindRules:
    source: str
    name: str
    profile: ColumnProfile
    settings: PrepareSettings

    def why_useless(self, *, is_first: bool) -> str | None:
        """Return why the column is left out, if it is. One whose kind is set is always used."""
        profile = self.profile
        if self.name in self.settings.kinds:
            return None
        if profile.n_values == 0:
            return "empty"
        if len(profile.distinct) == 1:
            return "constant"

        is_free_text = self._is_unique or profile.longest > MAX_LABEL_LENGTH
        if self._input_kind == "category" and is_free_text:
            return "an identifier or free text"
        if profile.n_words == 0 and profile.is_whole and self._is_unique:
            is_counter = profile.counts_rows and (is_first or _INDEX_NAME.search(self.name))
            return "an identifier" if is_counter or _IDENTIFIER_NAME.search(self.name) else None
        return None

    def as_input(self) -> Column:
        kind = self.settings.kinds.get(self.name) or self._input_kind
        if kind not in get_args(InputKind):
            raise self._wrong_kind("an input", "number, category, boolean or date")
        if kind == "number":
            self._warn_of_lost_precision()
        if kind == "number" and self.name not in self.settings.kinds:
            self._warn_of_numbered_dates()
        if kind != "category":
            return Column(self.name, kind)

        self._require_few_labels(MAX_CATEGORIES, "categories")
        if (twins := self._twins()) and self.name not in self.settings.kinds:
            log.warning(f"{self._place} has {twins}, which stay apart unless you spell them alike.")

        # Missing values come first, so that their spelling changes no code.
        return Column(self.name, kind, [*sorted(self.profile.gaps), *self._labels])

    def as_target(self) -> Column:
        if self.profile.n_values == 0:
            raise HparamError(f"{self._place} has no values, so it cannot be a target.")

        kind = self.settings.kinds.get(self.name)
        if kind in get_args(InputKind) or kind == "distribution":
            raise self._wrong_kind("a target", "regression, probability, binary or classes")
        if kind is None and not (self._holds_labels("classes") or self._holds_class_numbers()):
            kind = "regression"
        if kind in ("regression", "probability"):
            self._warn_of_lost_precision()
            return Column(self.name, kind)

        labels = self._classes(is_declared=kind is not None)
        if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
            raise HparamError(
                f"{self._place} has the classes [{listing(labels)}], but a target needs "
                f"{'exactly' if kind == 'binary' else 'at least'} two. Check --target."
            )
        kind = kind or ("binary" if len(labels) == 2 else "classes")
        return Column(self.name, kind, with_positive_last(self.name, labels, self.settings))

    def format_as(self, kind: ColumnKind) -> ColumnFormat:
        """Return what is worth remembering of how a column of that kind is written."""
        own = self.profile.spelling.format
        if kind == "date":
            return ColumnFormat(date_numbers=own.date_numbers, has_zone=own.has_zone)
        if kind == "category":
            return ColumnFormat()
        is_text = own.is_text and kind in ("binary", "classes") and self._are_codes()
        return ColumnFormat(unit=own.unit, is_text=is_text)

    @property
    def _place(self) -> str:
        return f"{self.source}: column {self.name!r}"

    @property
    def _is_unique(self) -> bool:
        profile = self.profile
        n_listed = profile.n_rows_listed * profile.n_values / profile.n_rows
        return len(profile.distinct) > max(_FEW_TEXTS, 0.9 * n_listed)

    @cached_property
    def _input_kind(self) -> ColumnKind:
        profile = self.profile
        if profile.spelling.declared == "category":
            return "category"
        if profile.n_dates > profile.n_values / 2:
            return "date"
        if profile.n_words and profile.n_truths == profile.n_values:
            return "boolean"
        return "category" if self._holds_labels("category") else "number"

    def _holds_labels(self, kind: ColumnKind) -> bool:
        """Return whether cells are labels or numbers. Measurements with stray words are refused."""
        profile = self.profile
        if profile.first_word is None or profile.spelling.declared == "category":
            return self._are_codes()

        # Counting each spelling once catches numbers that are outnumbered by a word such as "-".
        share_of_cells = (profile.n_numbers + profile.n_number_like) / profile.n_values
        share_of_texts = len(profile.numbers) / max(len(profile.distinct), 1)
        if max(share_of_cells, share_of_texts) <= 0.5:
            return True

        cells, is_word = profile.first_word
        cells.refuse_doubtful(is_word, "number")
        if self._words_are_labels():
            return True
        raise HparamError(
            f"{cells.place(is_word)}, which is not {cells.wanted_number}, though "
            "the column looks numeric. Correct it; or list it in read.missing if it marks a "
            f"missing value; or read the column as text with {self._kind_option(kind)}"
            + (f"; or add {setting('prepare.drop', [self.name])}." if kind == "category" else ".")
        )

    def _are_codes(self) -> bool:
        """Return whether numbers only name things, as declared types and leading zeros show."""
        profile = self.profile
        has_padding = profile.is_whole and profile.has_leading_zeros
        if profile.spelling.declared == "category" or has_padding:
            return True

        # pandas makes text of any column of numbers that has a "?" in it, or decimal commas.
        is_text = profile.spelling.declared == "text" and not profile.gaps - {""}
        if not profile.is_whole:
            return is_text and self._is_few
        return (is_text or profile.has_long_numbers) and not self._is_unique

    @property
    def _is_few(self) -> bool:
        n_labels = len(self.profile.distinct.keys() - self.profile.gaps)
        return n_labels <= min(_FEW_LABELS, self.profile.n_values / _LEAST_ROWS_PER_LABEL)

    def _words_are_labels(self) -> bool:
        """Tell labels like 41 and 50plus, or codes like 250 and V45, from numbers with typos."""
        profile = self.profile
        if profile.n_words <= max(1, _SHARE_OF_TYPOS * profile.n_values):
            return False
        words = profile.distinct.keys() - profile.gaps - profile.numbers.keys()
        return self._is_few or sum(word[0].isalpha() for word in words) > _FEW_TEXTS

    def _holds_class_numbers(self) -> bool:
        profile = self.profile
        counts: Counter[float] = Counter()
        for text, value in profile.numbers.items():
            counts[value] += profile.counts[text]
        can_be_classes = profile.is_whole and profile.is_listed and not profile.spelling.format.unit
        return can_be_classes and are_classes(self.name, counts, is_float=profile.is_float)

    @cached_property
    def _labels(self) -> list[str]:
        """The different texts in order. Of one text in several Unicode forms, one is kept."""
        by_form: dict[str, str] = {}
        for text in sorted(self.profile.distinct.keys() - self.profile.gaps):
            form = composed(text)
            by_form[form] = form if form in by_form else text
        return [by_form[form] for form in sorted(by_form)]

    def _classes(self, *, is_declared: bool) -> list[str]:
        profile = self.profile
        self._require_few_labels(MAX_CLASSES, "classes")
        if profile.n_words == 0 and not (profile.has_long_numbers or self._are_codes()):
            return self._plain_numbers()

        if not is_declared and len(self._labels) > max(_FEW_TEXTS, 0.9 * profile.n_values):
            raise HparamError(
                f"{self._place} has a text of its own in most rows. Check --target, or add "
                f"{self._kind_option('regression')} if they are numbers."
            )
        if words := sorted(profile.gaps - {""}):
            log.warning(f"{self._place}: {listing(words)} counts as missing, by read.missing.")

        if (twins := self._twins()) and not is_declared:
            raise HparamError(
                f"{self._place} has the classes {twins}, which differ only in "
                f"case or a point. Spell each one way, or keep them apart with "
                f"{self._kind_option('classes')}."
            )
        if profile.n_words:
            return self._labels
        return sorted(self._labels, key=profile.distinct.__getitem__)

    def _plain_numbers(self) -> list[str]:
        """Return the shortest plain spelling of each number in the column, in rising order."""
        spellings: dict[float, str] = {}
        for text, value in sorted(self.profile.numbers.items(), key=lambda x: (len(x[0]), x[0])):
            is_plain = re.fullmatch(r"-?\d+(\.\d{1,2})?", text)
            spellings.setdefault(value, text if is_plain else f"{value:.15g}")
        return [spellings[value] for value in sorted(spellings)]

    def _twins(self) -> str:
        """List the labels that look alike. Single letters may well differ by their case."""
        labels = [label for label in self._labels if len(label) > 1]
        counts = Counter(map(fold_label, labels))
        return listing((repr(label) for label in labels if counts[fold_label(label)] > 1), limit=6)

    def _warn_of_lost_precision(self) -> None:
        """Warn if float32 makes the column constant, which nothing that is stored could show."""
        values = [value for value in self.profile.numbers.values() if abs(value) < 1e38]
        lower, upper = np.quantile(values or [0], [0.25, 0.75])
        if lower < upper and np.float32(lower) == np.float32(upper):
            log.warning(
                f"{self._place} varies by about {upper - lower:.3g} around {lower:.10g}, and "
                f"float32 keeps none of that. Subtract the offset from the data."
            )

    def _warn_of_numbered_dates(self) -> None:
        """Warn if every number would be a recent date, as spreadsheets and JSON write them."""
        way, values = self.profile.spelling.format.date_numbers, [*self.profile.numbers.values()]
        if way is None or self.profile.spelling.format.unit:
            return
        years = 1970 + parsing.from_numbers(np.array(values), way) / _YEAR_SECONDS
        if ((years >= _RECENT_YEARS.start) & (years < _RECENT_YEARS.stop)).all():
            log.warning(
                f"{self._place} is read as numbers, but they could be dates from "
                f"{int(years.min())} on. If they are, add {self._kind_option('date')}."
            )

    def _require_few_labels(self, most: int, what: str) -> None:
        profile, drop = self.profile, setting("prepare.drop", [self.name])
        cure = f", or leave the column out with {drop}." if what == "categories" else "."
        if profile.longest > MAX_LABEL_LENGTH:
            raise HparamError(
                f"{self._place} has a text of {profile.longest:,} characters, but the limit for "
                f"{what} is {MAX_LABEL_LENGTH:,}. Shorten it{cure}"
            )
        if len(profile.distinct) > most:
            raise HparamError(
                f"{self._place} has more than {most:,} different values, the limit for {what}. "
                f"Merge the rare values{cure}"
            )
        if not profile.is_listed:
            raise HparamError(
                f"{self._place} starts with numbers and goes on with text or codes. Correct it, "
                f"or add {self._kind_option('category')}."
            )

    def _kind_option(self, kind: ColumnKind) -> str:
        return setting(f"prepare.kinds.{self.name}", kind)

    def _wrong_kind(self, role: str, choices: str) -> HparamError:
        return HparamError(
            f"prepare.kinds.{self.name} is {self.settings.kinds[self.name]!r}, but that column is "
            f"{role}. Use {choices}."
        )
