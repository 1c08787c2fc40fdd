"""Decides from a column's profile what kind it is, or why it is left out."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from hparam.base.errors import HparamError, listing, option, setting
from hparam.data.manifest import MAX_CLASSES
from hparam.data.precision import needs_float64
from hparam.ingest.columns import Column
from hparam.ingest.prepare.column_profile import MAX_CATEGORIES, MAX_LABEL_LENGTH, ColumnProfile
from hparam.ingest.prepare.targets import with_positive_last, with_rarer_last
from hparam.ingest.prepare.whole_numbers import are_classes, is_counter
from hparam.ingest.tables import parsing
from hparam.ingest.tables.cells import composed, fold_label
from hparam.schema.schema import ColumnFormat
from hparam.settings.sources import ColumnKind, InputKind, PrepareSettings

log = logging.getLogger(__name__)

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\s_.-])(id|key|uid)$|^(row[\s_.-]?)?(index|idx)$)|[a-z](Id|ID)$|^#$"
)
_COULD_BE_A_NAME = re.compile(r"(?i)(?!nan$)[a-z/]+")
_FEW_TEXTS = 20
_FEW_LABELS = 32
_MIN_ROWS_PER_LABEL = 5
_SHARE_OF_TYPOS = 0.002
_RECENT_YEARS = range(1995, 2040)
_YEAR_SECONDS = 365.2425 * 86_400


@dataclass(frozen=True)
class ColumnKindRules:
    """The rules that give one column its kind, as an input or as a target."""

    source: str
    name: str
    profile: ColumnProfile
    settings: PrepareSettings

    def why_useless(self, *, is_only: bool) -> str | None:
        """Return why the column is left out, if it is.

        One whose kind is set is always used, and so is a counter that is the only input.
        """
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
            counts_rows = not is_only and self._is_counter
            return "an identifier" if counts_rows or _IDENTIFIER_NAME.search(self.name) else None
        return None

    def as_input(self) -> Column:
        kind = self.settings.kinds.get(self.name) or self._input_kind
        if kind not in get_args(InputKind):
            raise self._wrong_kind("an input", "number, category, boolean or date")
        if kind == "number" and self.name not in self.settings.kinds:
            self._warn_of_numbered_dates()
        if kind != "category":
            return self._of_numbers(kind)

        self._require_few_labels(MAX_CATEGORIES, "categories")
        if (similar := self._similar_labels()) and self.name not in self.settings.kinds:
            log.warning(f"{self._place} has {similar}, which stay apart as separate categories.")

        # Missing values come first, so that the way they are written changes no other code.
        return Column(self.name, kind, [*sorted(self.profile.missing_texts), *self._labels])

    def as_group(self) -> Column | None:
        """Return the input that names a step's series, unless it would tell none apart."""
        profile = self.profile
        names = [*sorted(profile.missing_texts), *self._labels]
        if 1 < len(names) <= MAX_CATEGORIES and profile.longest <= MAX_LABEL_LENGTH:
            return Column(self.name, "category", names)
        return None

    def as_target(self) -> Column:
        if self.profile.n_values == 0:
            raise HparamError(f"{self._place} has no values, so it cannot be a target.")

        kind = self.settings.kinds.get(self.name)
        if kind in get_args(InputKind) or kind == "distribution":
            raise self._wrong_kind("a target", "regression, probability, binary or classes")
        if kind is None and not (self._holds_labels("classes") or self._holds_class_numbers()):
            kind = "regression"
        if kind in ("regression", "probability"):
            return self._of_numbers(kind)

        labels = self._classes(is_declared=kind is not None)
        if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
            raise HparamError(
                f"{self._place} has the classes [{listing(labels)}], but a target needs "
                f"{'exactly' if kind == 'binary' else 'at least'} two. Check {option('target')}."
            )
        kind = kind or ("binary" if len(labels) == 2 else "classes")
        return Column(self.name, kind, with_positive_last(self.name, labels, self.settings))

    def _of_numbers(self, kind: ColumnKind) -> Column:
        """Return a column without labels, in float64 if float32 would lose its variation."""
        values = np.array([*self.profile.numbers.values()])
        is_coarse = needs_float64(values, is_series=bool(self.settings.window))
        return Column(self.name, kind, is_precise=is_coarse and kind in ("number", "regression"))

    def format_as(self, kind: ColumnKind) -> ColumnFormat:
        """Return the part of the column's format that later files of this kind need."""
        own = self.profile.format.column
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

    @property
    def _is_counter(self) -> bool:
        own = self.profile.format.column
        has_meaning = own.unit or own.date_numbers in parsing.DATE_DIGITS
        return not has_meaning and is_counter(self.profile.first_numbers)

    @cached_property
    def _input_kind(self) -> ColumnKind:
        profile = self.profile
        if profile.format.declared == "category":
            return "category"
        if profile.n_dates > profile.n_values / 2:
            return "date"
        if profile.n_words and profile.n_booleans == profile.n_values:
            return "boolean"
        return "category" if self._holds_labels("category") else "number"

    def _holds_labels(self, kind: ColumnKind) -> bool:
        """Return whether cells are labels or numbers. Measurements with stray words are refused."""
        profile = self.profile
        if profile.first_word is None or profile.format.declared == "category":
            return self._are_codes()

        # The share of distinct texts catches numbers that are outnumbered by a word such as "-".
        share_of_cells = (profile.n_numbers + profile.n_number_like) / profile.n_values
        share_of_texts = len(profile.numbers) / max(len(profile.distinct), 1)
        if max(share_of_cells, share_of_texts) <= 0.5:
            return True

        cells, is_word = profile.first_word
        cells.refuse_ambiguous(is_word, "number")
        if self._words_are_labels():
            return True
        raise HparamError(
            f"{cells.place(is_word)}, which is not {cells.wanted_number}, though "
            "the column looks numeric. Correct it; or list it in read.missing if it marks a "
            f"missing value; or read the column as text with {self._kind_option(kind)}"
            + (f"; or add {setting('prepare.drop', [self.name])}." if kind == "category" else ".")
        )

    def _are_codes(self) -> bool:
        """Return whether the numbers are codes, as a declared type or leading zeros show."""
        profile = self.profile
        has_padding = profile.is_whole and profile.has_leading_zeros
        if profile.format.declared == "category" or has_padding:
            return True
        if profile.format.column.unit:
            return False

        # pandas makes text of any column of numbers that has a "?" in it, or decimal commas.
        is_text = profile.format.declared == "text" and not profile.missing_texts - {""}
        if not profile.is_whole:
            return is_text and self._is_few
        return (is_text or profile.has_long_numbers) and not self._is_unique

    @property
    def _is_few(self) -> bool:
        n_labels = len(self.profile.distinct.keys() - self.profile.missing_texts)
        return n_labels <= min(_FEW_LABELS, self.profile.n_values / _MIN_ROWS_PER_LABEL)

    def _words_are_labels(self) -> bool:
        """Tell labels like 41 and 50plus, or codes like 250 and V45, from numbers with typos."""
        profile = self.profile
        if profile.n_words <= max(1, _SHARE_OF_TYPOS * profile.n_values):
            return False
        words = profile.distinct.keys() - profile.missing_texts - profile.numbers.keys()
        return self._is_few or sum(word[0].isalpha() for word in words) > _FEW_TEXTS

    def _holds_class_numbers(self) -> bool:
        if self.settings.horizon:  # Whole numbers in a series are mostly counts.
            return False
        profile = self.profile
        counts: Counter[float] = Counter()
        for text, value in profile.numbers.items():
            counts[value] += profile.counts[text]
        can_be_classes = profile.is_whole and profile.is_listed and not profile.format.column.unit
        return can_be_classes and are_classes(self.name, counts, is_float=profile.is_float)

    @cached_property
    def _labels(self) -> list[str]:
        """The distinct texts, sorted. A text that has several Unicode forms is kept once."""
        by_form: dict[str, str] = {}
        for text in sorted(self.profile.distinct.keys() - self.profile.missing_texts):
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
                f"{self._place} has a different text in most rows. Check {option('target')}, or "
                f"add {self._kind_option('regression')} if they are numbers."
            )
        self._refuse_classes_like_missing_values()
        if (similar := self._similar_labels()) and not is_declared:
            raise HparamError(
                f"{self._place} has the classes {similar}, which differ only in "
                f"case or a full stop. Write each in one way, or keep them apart with "
                f"{self._kind_option('classes')}."
            )
        if profile.n_words:
            return with_rarer_last({label: profile.counts[label] for label in self._labels})
        return sorted(self._labels, key=profile.distinct.__getitem__)

    def _refuse_classes_like_missing_values(self) -> None:
        """Among text, NA may be North America. Only `read.missing` can say that it is not."""
        profile = self.profile
        words = sorted(filter(_COULD_BE_A_NAME.fullmatch, profile.missing_texts))
        if words and profile.n_words > profile.n_booleans and profile.format.missing_is_default:
            raise HparamError(
                f"{self._place} has {words[0]!r}, which could be a class or a missing value. If "
                f"it is a class, add {setting('read.missing', [])}. If it is missing, add "
                f"{setting('read.missing', words)}."
            )

    def _plain_numbers(self) -> list[str]:
        """Return the shortest plain text for each number in the column, in ascending order."""
        texts: dict[float, str] = {}
        for text, value in sorted(self.profile.numbers.items(), key=lambda x: (len(x[0]), x[0])):
            is_plain = re.fullmatch(r"-?\d+(\.\d{1,2})?", text)
            texts.setdefault(value, text if is_plain else f"{value:.15g}")
        return [texts[value] for value in sorted(texts)]

    def _similar_labels(self) -> str:
        """List the labels that look alike. Single letters may differ in case on purpose."""
        labels = [label for label in self._labels if len(label) > 1]
        counts = Counter(map(fold_label, labels))
        return listing((repr(label) for label in labels if counts[fold_label(label)] > 1), limit=6)

    def _warn_of_numbered_dates(self) -> None:
        """Warn if every number would be a recent date, as spreadsheets and JSON write them."""
        way = self.profile.format.column.date_numbers
        if way is None or self.profile.format.column.unit:
            return
        values = np.array([*self.profile.numbers.values()])
        years = 1970 + parsing.from_numbers(values, way) / _YEAR_SECONDS
        if ((years >= _RECENT_YEARS.start) & (years < _RECENT_YEARS.stop)).all():
            log.warning(
                f"{self._place} is read as numbers, but they could be dates from "
                f"{int(years.min())} on. If they are, add {self._kind_option('date')}."
            )

    def _require_few_labels(self, limit: int, what: str) -> None:
        profile = self.profile
        drop = setting("prepare.drop", [self.name])
        cure = f", or leave the column out with {drop}." if what == "categories" else "."
        if profile.longest > MAX_LABEL_LENGTH:
            raise HparamError(
                f"{self._place} has a text of {profile.longest:,} characters, but the limit for "
                f"{what} is {MAX_LABEL_LENGTH:,}. Shorten it{cure}"
            )
        if len(profile.distinct) > limit:
            raise HparamError(
                f"{self._place} has more than {limit:,} different values, the limit for {what}. "
                f"Merge the rare values{cure}"
            )
        if not profile.is_listed:
            raise HparamError(
                f"{self._place} starts with numbers and continues with text or codes. Correct it, "
                f"or add {self._kind_option('category')}."
            )

    def _kind_option(self, kind: ColumnKind) -> str:
        return setting(f"prepare.kinds.{self.name}", kind)

    def _wrong_kind(self, role: str, choices: str) -> HparamError:
        return HparamError(
            f"prepare.kinds.{self.name} is {self.settings.kinds[self.name]!r}, but that column is "
            f"{role}. Use {choices}."
        )
