"""The settings that say how files are read, and how they become a data set."""

import codecs
import re
from numbers import Integral
from typing import Annotated, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from hparam.base.records import Count, Fraction, Record, Seed, Shape
from hparam.schema.kinds import HeadKind
from hparam.schema.schema import ClassWeights, Dialect, RawDtype, Reading, Transform, Windows

InputKind = Literal[Reading, "category"]
ColumnKind = Literal[InputKind, HeadKind]

_MAX_STEPS = 2**24
_MISSING_WORDS = ["?", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n"]

Name = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, Integral) else x)]
"""The name of a column or an array. pandas numbers the columns that have no names."""


def _as_shape(given: object) -> object:
    if not isinstance(given, str | Integral):
        return given
    if not re.fullmatch(r"\d{1,9}( *[x\N{MULTIPLICATION SIGN},] *\d{1,9})*", str(given), re.I):
        raise ValueError(f"{given!r} is not the size of a row. Give one like 1, 16 or 52x10.")
    sizes = [int(size) for size in re.findall(r"\d+", str(given))]
    return [] if sizes == [1] else sizes


class Trained(Protocol):
    """What a schema and an export's signature both remember of the training files."""

    @property
    def missing_words(self) -> list[str] | None: ...
    @property
    def dialect(self) -> Dialect: ...
    @property
    def sparse_pairs(self) -> dict[str, str]: ...


class ReadSettings(Record):
    encoding: str | None = None
    """Such as `"cp1252"`. Default: UTF-8, UTF-16 or UTF-32."""
    separator: str | None = None
    """One character, `"tab"`, or `"spaces"` for runs of them. Default: detected."""
    skip_rows: int | None = Field(default=None, ge=0, lt=200)
    """Rows above the table, such as titles. Default: detected."""
    header: bool | None = None
    """Whether the table starts with its column names. Default: detected."""
    names: list[str] | None = None
    """The columns of a file without a header. Default: `column_1`, `column_2` and so on."""
    sheet: str | None = None
    """The sheet of a workbook. Default: the one with the table."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. The other mark then groups digits. Default: detected."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first. Default: detected."""
    missing: list[str] | None = None
    """What marks a missing value, such as `["-", -999, "inf"]`. An empty cell always does.
    Default: `?`, `NA`, `null` and the like."""
    shapes: dict[str, Shape] = Field(default_factory=dict)
    """The shape of one row, by the name of a raw file or of a TFRecord feature: `[52, 10]`, `16`,
    `"52x10"`, or `1` for one number. Default: a feature is flat."""
    dtypes: dict[str, RawDtype] = Field(default_factory=dict)
    """The dtype of a raw file, or of a TFRecord feature's bytes. Default: a file's is `float32`."""
    sparse: dict[str, str] = Field(default_factory=dict)
    """For each array of feature ids, the array of their values: `{ ids = "values" }`."""

    @field_validator("names", "missing", "sheet", mode="before")
    @classmethod
    def _read_as_text(cls, given: object) -> object:
        if isinstance(given, list):
            return [str(each) for each in given]
        return str(given) if isinstance(given, int) else given

    @field_validator("shapes", mode="before")
    @classmethod
    def _read_shapes(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {name: _as_shape(shape) for name, shape in given.items()}

    @field_validator("separator")
    @classmethod
    def _read_separator(cls, given: str | None) -> str | None:
        if given is None:
            return None
        character = {"tab": "\t", "\\t": "\t", "spaces": " "}.get(given, given)
        if not re.fullmatch(r'[^\r\n"\0\x80-\U0010ffff]', character):
            raise ValueError(f"{given!r} is not one plain character, nor tab, nor spaces.")
        return character

    @field_validator("encoding")
    @classmethod
    def _require_known_encoding(cls, given: str | None) -> str | None:
        try:
            "text".encode(given or "utf-8")  # Some codecs, such as hex, are not for text.
            return given and codecs.lookup(given).name
        except (LookupError, ValueError):
            raise ValueError(
                f"{given!r} is not an encoding. Give one like utf-8 or cp1250."
            ) from None

    @property
    def missing_texts(self) -> list[str]:
        """Every text that marks a missing value, in lower case."""
        words = _MISSING_WORDS if self.missing is None else self.missing
        return ["", *(word.strip().lower() for word in words)]

    def as_trained(self, trained: Trained) -> Self:
        """Add training's settings that cannot be detected from a file. Those set here win."""
        remembered = {
            "missing": trained.missing_words if self.missing is None else self.missing,
            "shapes": trained.dialect.shapes | self.shapes,
            "dtypes": trained.dialect.dtypes | self.dtypes,
            "sparse": trained.sparse_pairs | self.sparse,
        }
        return self.model_copy(update=remembered)


class PrepareSettings(Record):
    drop: list[Name] = Field(default_factory=list)
    """A list of columns or arrays to leave out. A forecast's `group` or `time` that is listed here
    still orders the steps, but is no input."""
    kinds: dict[Name, ColumnKind] = Field(default_factory=dict)
    """By name: `number`, `category`, `boolean` or `date` for an input column, or a kind of head
    for a target. Default: inferred."""
    positive: dict[Name, str | int] = Field(default_factory=dict)
    """The class whose probability is predicted, by binary target. Default: the rarer text, or 1."""
    masks: dict[str, str] = Field(default_factory=dict)
    """The mask of each target array, as a manifest writes it."""
    row_weights: Name | None = None
    """The column or array that holds a weight for each row, for training and for every score."""
    class_weights: ClassWeights | None = None
    """`"balanced"` gives every class the same total weight, in training and in the log-loss."""
    transforms: dict[Name, Transform] = Field(default_factory=dict)
    """By regression target: `log`, or `asinh` if it may be 0 or less. Errors are then relative."""
    copy_arrays: bool = False
    """Whether to copy `.npy` and raw files that could be used in place."""
    split: Literal["auto", "random", "order", "file"] = "auto"
    """`auto` holds out whole units: it finds copies, groups, and neighbours that share their
    errors, and splits three or more shards by file. `random` takes every row to be independent.
    With windows, `order` divides each series in time, and `random` and `file` hold out whole
    series."""
    group: Name | list[Name] | None = None
    """A column, or a list of them. Rows that share its values go to one split. With windows, it
    names the series."""
    time: Name | None = None
    """The rows that are latest by this column are held out. With windows, it orders the steps,
    and the one column of dates is the default."""
    window: Count | None = None
    """If set, the source's rows are time steps, and the model reads this many of them in a row."""
    horizon: int = Field(default=0, ge=0)
    """The model forecasts this many steps after its window. With 0, it predicts the target of the
    window's last step."""
    known: list[Name] = Field(default_factory=list)
    """The columns or arrays whose future is known, such as promotions. A forecast reads them over
    its horizon too. The calendar of a table's `time` is known without being listed."""
    stride: Count = 1
    """The steps from one window to the next."""
    validation_fraction: Fraction = 0.15
    """The share of rows for validation, unless a file is given. Only `hparam train` allows 0."""
    test_fraction: Fraction = 0.15
    """The share of rows for the test, unless a file is given for validation or for the test."""
    seed: Seed = 0
    """Decides the split. It is separate from the search's seed, so that studies stay comparable."""

    @field_validator("group", mode="before")
    @classmethod
    def _require_names(cls, given: object) -> object:
        names = given if isinstance(given, list) else [given]
        if given is not None and not all(isinstance(name, str | Integral) for name in names):
            raise ValueError(f"{given!r} is not the name of a column, nor a list of names.")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("the two fractions leave no rows for training. Lower them.")
        if self.window is None and (self.horizon or self.stride > 1):
            raise ValueError("horizon and stride need a window. Set prepare.window too.")
        if self.known and not self.horizon:
            raise ValueError("known is for a forecast. Set prepare.window and prepare.horizon too.")
        if unread := [x for x in self.known if x in (*self.drop, self.row_weights)]:
            raise ValueError(f"{unread[0]!r} is known, but also dropped or the weight. Choose one.")
        if max(self.window or 0, self.horizon, self.stride) > _MAX_STEPS:
            raise ValueError(f"window, horizon and stride are limited to {_MAX_STEPS:,} steps.")
        deciding = [self.split != "auto", bool(self.group), bool(self.time)]
        if deciding.count(True) > 1 and not self.window:
            raise ValueError("split, group and time each decide the split. Keep only one of them.")
        return self

    @property
    def groups(self) -> list[str]:
        """The columns or arrays whose values together name a row's group."""
        names = self.group if isinstance(self.group, list) else [self.group]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def read_by_name(self) -> list[str]:
        """The columns that a setting asks the model to read."""
        return [*self.kinds, *self.known]

    @property
    def holds_out_series(self) -> bool:
        """With windows, whether whole series are asked for as the held-out splits."""
        return self.split in ("random", "file")

    @property
    def windows(self) -> Windows | None:
        values = self.model_dump(include={"window", "horizon", "stride", "group", "time"})
        return Windows(**values) if self.window else None

    def dropping(self, names: list[str]) -> Self:
        return self.model_copy(update={"drop": [*self.drop, *names]})

    @property
    def named_columns(self) -> list[str]:
        others = [self.row_weights, *self.groups, self.time, *self.known]
        return [*self.kinds, *self.positive, *self.masks, *self.transforms, *filter(None, others)]
