"""Everything that a study file can set, and how files, flags and stored settings combine."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hparam.core.errors import HparamError
from hparam.core.records import Count, Record, read_document
from hparam.core.space import Params, Space

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0)]
ColumnKind = Literal["number", "category", "regression", "probability", "binary", "classes"]

DEFAULT_TRIALS = 50
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class ScheduleSettings(Record):
    batch_size: Count | None = None
    """The first batch size. By default it follows the size of the data."""
    max_batch_size: Count | None = None
    """Where growth ends. By default it follows the size of the data."""
    growth: Literal["plateau", "epoch", "none"] = "plateau"
    """When the batch doubles."""
    detector: Literal["patience", "slope"] = "patience"
    """Whether plateaus are read from the validation objective or from the training losses."""
    patience: Count | None = None
    """Evaluations without a gain that make a plateau. By default, more for smaller data."""
    min_gain: Fraction = 0.001
    """The smallest improvement that counts as a gain, as a fraction of the error."""
    slope_window: Count = 5
    """How many evaluations' worth of steps the slope test must find flat."""
    cut_factor: float = Field(default=0.3, gt=0, lt=1)
    """What a cut multiplies the learning rate by."""
    max_cuts: int = Field(default=3, ge=0)
    """The plateau after this many cuts ends the trial."""
    warmup_epochs: float = Field(default=0, ge=0)
    """Passes before a plateau or the pruner may stop a trial."""
    max_epochs: float = Field(default=200, gt=0)
    """Passes after which a trial ends, at its next evaluation."""
    rows_per_evaluation: Count | None = None
    """Training rows between evaluations. By default one pass, or less of a huge set."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_size and self.max_batch_size and self.batch_size > self.max_batch_size:
            raise ValueError("batch_size is above max_batch_size. Lower it, or raise the other.")
        return self


class OptimizerSettings(Record):
    clip_norm: float = Field(default=1.0, gt=0)
    """Gradients whose joint norm is larger are scaled down to it."""
    average_decay: Fraction = 0.99
    """Per-step decay of the weight average that is evaluated and exported. 0 switches it off."""


class PrepareSettings(Record):
    drop: list[str] = Field(default_factory=list)
    """Columns to leave out."""
    kinds: dict[str, ColumnKind] = Field(default_factory=dict)
    """Overrides what a column is taken for."""
    validation_fraction: float = Field(default=0.15, gt=0, lt=1)
    """The share of rows held out for validation, unless a file is given for it."""
    test_fraction: Fraction = 0.15
    """The share of rows held out for the test, unless a file is given for either split."""
    seed: Seed = 0
    """Decides the split. It is not the search's seed, so that studies stay comparable."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("the two fractions leave no rows for training. Lower them.")
        return self


class Settings(Record):
    trials: Count | None = None
    """Trials in the whole study: 50 by default, or no limit when only `time` is set."""
    time: float | None = Field(default=None, gt=0)
    """Seconds that one run of the search may take. Text such as `10m` is read too."""
    workers: Count | None = None
    """Trials that train at once. By default one per core, as far as memory allows."""
    seed: Seed = 0
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    prune: bool = True
    """Whether trials that lag behind the others are stopped early."""
    objective: str | None = None
    """A metric to optimise in place of the error: `auc`, or `HEAD.auc` among several heads."""
    head_weights: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    """Overrides the weights in the manifest. 0 switches a head off."""
    space: Space = Space()
    schedule: ScheduleSettings = ScheduleSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    prepare: PrepareSettings = PrepareSettings()

    @field_validator("time", mode="before")
    @classmethod
    def _read_duration(cls, given: object) -> object:
        return _seconds(given) if isinstance(given, str) else given

    @model_validator(mode="before")
    @classmethod
    def _fix_what_a_grid_leaves_out(cls, given: dict[str, Any]) -> dict[str, Any]:
        space = given.get("space", {})
        if given.get("sampler") == "grid" and isinstance(space, dict):
            return {**given, "space": {**dict(Params()), **space}}
        return given

    @model_validator(mode="after")
    def _require_a_finite_grid(self) -> Self:
        if self.sampler == "grid":
            self.space.grid()
        return self

    @property
    def n_trials(self) -> int | None:
        """How many trials the study may have, or None if only the clock ends it."""
        limit = self.trials or (None if self.time else DEFAULT_TRIALS)
        if self.sampler != "grid":
            return limit
        n_points = len(self.space.grid())
        return min(limit or n_points, n_points)


def _seconds(text: str) -> float:
    number = r"\d+(?:\.\d+)?"
    compact = text.replace(" ", "").lower()
    if re.fullmatch(number, compact):
        return float(compact)
    if not re.fullmatch(rf"({number}[dhms])+", compact):
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 10m or 1h30m.")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(rf"({number})(\w)", compact))


@dataclass(frozen=True, slots=True)
class Overrides:
    """The settings that the user gave this time, not yet checked, and where they came from."""

    values: dict[str, Any]
    source: str

    @classmethod
    def gather(cls, config: Path | None, *layers: Mapping[str, Any]) -> Self:
        """Lay settings over a study file. Their keys may be dotted, and None means not given."""
        values = read_document(config) if config else {}
        from_file = values
        for layer in layers:
            for key, value in layer.items():
                values = values if value is None else _merged(values, _nested(key, value))

        if config is None:
            return cls(values, "Settings")
        return cls(values, str(config) if values == from_file else f"{config} with its overrides")

    def applied(self, stored: Settings | None = None) -> Settings:
        """Return the stored settings, or else the defaults, with these laid over them."""
        # Workers suit a machine, not a study; and either limit, given anew, replaces both.
        forgotten = {"workers"}
        if self.values.keys() & {"trials", "time"}:
            forgotten |= {"trials", "time"}

        base = stored.model_dump(exclude=forgotten) if stored else {}
        return Settings.parse(_merged(base, self.values), self.source)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML, or else a word, or a list of words."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key.strip() and equals):
            raise HparamError(
                f"--set {assignment} is not KEY=VALUE. Write it like --set schedule.patience=5."
            )
        values[key.strip()] = _parse_value(text.strip())
    return values


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):  # The shell has eaten the quotes.
            return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
        return text


def _nested(dotted_key: str, value: Any) -> dict[str, Any]:
    # In these tables the rest of the key is the user's own name, which may hold dots.
    for table in ("head_weights", "prepare.kinds"):
        if dotted_key.startswith(f"{table}."):
            return _nested(table, {dotted_key.removeprefix(f"{table}."): value})

    first, _, rest = dotted_key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both_are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both_are_tables else value
    return merged
