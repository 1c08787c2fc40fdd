"""The search space: what a trial may be, declared without reference to any sampler."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from hparam.core.errors import listing
from hparam.core.records import Record

Activation = Literal["relu", "elu", "gelu", "silu", "leaky_relu", "swish5", "selu", "mish", "tanh"]
Embedding = Literal["none", "piecewise"]
Choice = int | float | str

LABEL = "d{depth}w{width}_{activation}"


class Params(Record):
    """One point of the space. The defaults are the first trial of a search."""

    depth: int = 3
    width: int = 192
    activation: Activation = "relu"
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    dropout: float = 0.1
    embedding: Embedding = "piecewise"

    @property
    def label(self) -> str:
        return LABEL.format_map(dict(self))


class Range(Record):
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False
    step: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}). Swap them.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs low above 0, and no step. Set log = false.")
        if self.step and not _is_multiple(self.high - self.low, self.step):
            raise ValueError(f"steps of {self.step:g} from low do not end on high. Change one.")
        return self

    def __contains__(self, value: float) -> bool:
        is_on_step = not self.step or _is_multiple(value - self.low, self.step)
        return self.low <= value <= self.high and is_on_step


def _is_multiple(length: float, step: float) -> bool:
    return math.isclose(length / step, round(length / step), abs_tol=1e-9)


class _Domain(NamedTuple):
    allows: Callable[[Any], bool]
    description: str


def _numbers(allows: Callable[[float], bool], description: str) -> _Domain:
    return _Domain(
        lambda x: type(x) in (int, float) and math.isfinite(x) and allows(x), description
    )


def _words(allowed: tuple[str, ...]) -> _Domain:
    return _Domain(lambda x: x in allowed, f"one of {listing(allowed)}")


_COUNTS = _numbers(lambda x: x >= 1 and x == int(x), "a whole number, 1 or more")
_DOMAINS = {
    "depth": _COUNTS,
    "width": _COUNTS,
    "activation": _words(get_args(Activation)),
    "learning_rate": _numbers(lambda x: x > 0, "a number above 0"),
    "weight_decay": _numbers(lambda x: x >= 0, "a number, 0 or more"),
    "dropout": _numbers(lambda x: 0 <= x < 1, "a number from 0 to below 1"),
    "embedding": _words(get_args(Embedding)),
}

Dimension = Range | list[Choice]


def _choices(*names: str) -> Dimension:
    return list(names)


class Space(Record):
    """Each parameter is a range, a list of choices or one fixed value."""

    depth: Dimension = Range(low=1, high=5)
    """Hidden layers."""
    width: Dimension = Range(low=32, high=384, log=True)
    """Units in each hidden layer."""
    activation: Dimension = _choices("relu", "elu", "gelu", "silu", "leaky_relu", "swish5")
    """`swish5` is x * sigmoid(5 x)."""
    learning_rate: Dimension = Range(low=5e-4, high=2e-2, log=True)
    """The rate before any cut."""
    weight_decay: Dimension = Range(low=1e-3, high=1.0, log=True)
    """Each step shrinks the weights by the fraction learning_rate * weight_decay."""
    dropout: Dimension = Range(low=0, high=0.3, step=0.05)
    """The fraction of hidden units dropped in training."""
    embedding: Dimension = _choices("none", "piecewise")
    """`piecewise` adds a ramp for each quantile bin of each continuous column."""

    @field_validator("*", mode="before")
    @classmethod
    def _read(cls, given: Any, info: ValidationInfo) -> Dimension:
        name = str(info.field_name)
        if isinstance(given, dict):
            return _read_range(name, given, cls.model_fields[name].default)

        choices = list(given) if isinstance(given, list | tuple) else [given]
        if not choices:
            raise ValueError("the list is empty. Give at least one value.")
        _require_in_domain(name, choices)
        return list(dict.fromkeys(_typed(name, choice) for choice in choices))

    def dimensions(self) -> dict[str, Dimension]:
        return dict(self)

    def defaults(self) -> dict[str, Choice]:
        """Return the default value of each parameter whose dimension includes it."""
        return {name: value for name, value in Params() if value in getattr(self, name)}

    def grid(self) -> list[dict[str, Choice]]:
        """List every point. Raises ValueError if a range has no end of values."""
        axes = {name: _grid_axis(name, dimension) for name, dimension in self}
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def is_whole(name: str) -> bool:
    return Params.model_fields[name].annotation is int


def _typed(name: str, value: Choice) -> Choice:
    if isinstance(value, str):
        return value
    return int(value) if is_whole(name) else float(value)


def _require_in_domain(name: str, values: list[Any]) -> None:
    for value in values:
        if not _DOMAINS[name].allows(value):
            raise ValueError(f"{value!r} is not allowed. Give {_DOMAINS[name].description}.")


def _read_range(name: str, given: dict[str, Any], default: Dimension) -> Range:
    """A missing end is the default range's. So is `log`, wherever a log range is possible."""
    if not isinstance(default, Range):
        raise ValueError("this cannot be a range. Give one value or a list.")

    ends = {"low": default.low, "high": default.high, **given}
    _require_in_domain(name, [ends["low"], ends["high"]])
    if is_whole(name) and given.get("step") is not None:
        _require_in_domain(name, [given["step"]])
    log = default.log and ends["low"] > 0 and not given.get("step")
    return Range.model_validate({"log": log, **ends})


def _grid_axis(name: str, dimension: Dimension) -> list[Choice]:
    if isinstance(dimension, list):
        return dimension

    step = dimension.step or (1 if is_whole(name) else None)
    if step is None:
        raise ValueError(
            f"space.{name} is a continuous range, which a grid cannot cover. "
            "Give a list of values, or a step."
        )
    n_steps = round((dimension.high - dimension.low) / step)
    return [_typed(name, round(dimension.low + i * step, 12)) for i in range(n_steps + 1)]
