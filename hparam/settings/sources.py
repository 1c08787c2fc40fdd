"""The settings that say how files are read, and how they become a data set."""

import codecs
import re
from numbers import Integral
from typing import Annotated, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hparam.base.records import Fraction, Record, Seed, Shape
from hparam.schema.kinds import HeadKind
from hparam.schema.schema import Dialect, RawDtype, Reading

InputKind = Literal[Reading, "category"]
ColumnKind = Literal[InputKind, HeadKind]

_MISSING_WORDS = ["?", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n"]

Name = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, Integral) else x)]
"""Of a column or an array. pandas numbers the columns that have no names."""


class Trained(Protocol):
    """What a schema and an export's signature both remember of the training files."""

    @property
    def missing_words(self) -> list[str] | None: ...
    @property
    def dialect(self) -> Dialect: ...
    @property
    def sparse_pairs(self) -> dict[str, str]: ...


class ReadSettings(Record):
    """How files are read. Whatever is None is worked out from each file."""

    encoding: str | None = None
    separator: str | None = None
    """One character, or `tab`, or `spaces` for runs of them."""
    skip_rows: int | None = Field(default=None, ge=0, lt=200)
    """Rows above the table, such as titles."""
    header: bool | None = None
    names: list[str] | None = None
    """For the columns of a file that has no header."""
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    missing: list[str] | None = None
    """What marks a missing value, in place of the usual words. An empty cell always does."""
    shapes: dict[str, Shape] = Field(default_factory=dict)
    """By feature of a TFRecord file, the shape of one row."""
    dtypes: dict[str, RawDtype] = Field(default_factory=dict)
    """By feature of a TFRecord file, the dtype of the raw array that its bytes hold."""
    sparse: dict[str, str] = Field(default_factory=dict)
    """For each array of feature ids, the array of their values."""

    @field_validator("names", "missing", "sheet", mode="before")
    @classmethod
    def _read_as_text(cls, given: object) -> object:
        if isinstance(given, list):
            return [str(each) for each in given]
        return str(given) if isinstance(given, int) else given

    @field_validator("separator")
    @classmethod
    def _read_separator(cls, given: str | None) -> str | None:
        character = {"tab": "\t", "\\t": "\t", "spaces": " "}.get(given or "", given)
        if character is not None and not re.fullmatch(r'[^\r\n"\0\x80-\U0010ffff]', character):
            raise ValueError(f"{given!r} is not one plain character, nor tab, nor spaces.")
        return character

    @field_validator("encoding")
    @classmethod
    def _require_known_encoding(cls, given: str | None) -> str | None:
        try:
            "text".encode(given or "utf-8")  # Some codecs, such as hex, are not for text.
            return given and codecs.lookup(given).name
        except (LookupError, ValueError):
            raise ValueError(f"{given!r} is no encoding. Give one like utf-8 or cp1250.") from None

    @property
    def gaps(self) -> list[str]:
        """Every text that marks a missing value, in lower case."""
        words = _MISSING_WORDS if self.missing is None else self.missing
        return ["", *(word.strip().lower() for word in words)]

    def as_trained(self, trained: Trained) -> Self:
        """Add what training was told and no file can show. Whatever is set here comes first."""
        remembered = {
            "missing": trained.missing_words if self.missing is None else self.missing,
            "shapes": trained.dialect.shapes | self.shapes,
            "dtypes": trained.dialect.dtypes | self.dtypes,
            "sparse": trained.sparse_pairs | self.sparse,
        }
        return self.model_copy(update=remembered)


class PrepareSettings(Record):
    drop: list[Name] = Field(default_factory=list)
    """Columns or arrays to leave out."""
    kinds: dict[Name, ColumnKind] = Field(default_factory=dict)
    """Overrides what a column, or a target array, is taken for."""
    positive: dict[Name, str | int] = Field(default_factory=dict)
    """By binary target, the class whose probability is predicted."""
    masks: dict[str, str] = Field(default_factory=dict)
    """By target array, its mask as a manifest writes it."""
    row_weights: str | None = None
    """The array that weighs the rows."""
    copy_arrays: bool = False
    """Whether to copy `.npy` files that could be used in place."""
    split: Literal["auto", "random", "order", "file"] = "auto"
    """`auto` keeps three or more shards of arrays whole, and is otherwise random."""
    group: Name | None = None
    """Rows that share this column's value go to the same split."""
    time: Name | None = None
    """The rows that are latest by this column are held out."""
    validation_fraction: Fraction = 0.15
    """The share of rows held out for validation, unless a file is given for it."""
    test_fraction: Fraction = 0.15
    """The share of rows held out for the test, unless a file is given for either split."""
    seed: Seed = 0
    """Decides the split. It is not the search's seed, so that studies stay comparable."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("the two fractions leave no rows for training. Lower them.")
        if [self.split != "auto", bool(self.group), bool(self.time)].count(True) > 1:
            raise ValueError("split, group and time each decide the split. Keep only one of them.")
        return self

    def dropping(self, names: list[str]) -> Self:
        return self.model_copy(update={"drop": [*self.drop, *names]})

    @property
    def named_columns(self) -> list[str]:
        others = [self.row_weights, self.group, self.time]
        return [*self.kinds, *self.positive, *self.masks, *filter(None, others)]
