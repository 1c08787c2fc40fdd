"""The search space as a study file declares it, without reference to any sampler or any data."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, ValidationInfo, field_validator

from hparam.base.errors import listing
from hparam.base.records import Record
from hparam.settings.dimensions import Choice, Dimension, Range

Activation = Literal["relu", "elu", "gelu", "silu", "leaky_relu", "swish5", "selu", "mish", "tanh"]
Embedding = Literal["none", "piecewise", "periodic"]
Point = dict[str, Choice]
"""A value for each parameter, built-in or custom, by name."""

LABEL = "d{depth}w{width}_{activation}"
MOST_MEMBERS = 8
_LARGEST = 3e38  # In float32.

DEFAULT_SPACE: dict[str, Dimension] = {
    "depth": Range(low=1, high=5),
    "width": Range(low=32, high=384, log=True),
    "activation": ["relu", "elu", "gelu", "silu", "leaky_relu", "swish5"],
    "learning_rate": Range(low=5e-4, high=2e-2, log=True),
    "weight_decay": Range(low=1e-3, high=1.0, log=True),
    "dropout": Range(low=0.0, high=0.4, step=0.05),
    "embedding": ["none", "piecewise", "periodic"],
    "members": Range(low=1, high=MOST_MEMBERS, log=True),
}
"""The space that is searched unless the settings give another, before it is scaled to the data."""


class Params(Record):
    """One point of the space."""

    depth: int = 3
    width: int = 192
    activation: Activation = "relu"
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    dropout: float = 0.1
    embedding: Embedding = "piecewise"
    members: int = 1
    custom: Point = Field(default_factory=dict)

    @classmethod
    def at(cls, point: Mapping[str, Any]) -> Self:
        custom = {name: value for name, value in point.items() if name not in DEFAULT_SPACE}
        return cls(**{name: point[name] for name in DEFAULT_SPACE}, custom=custom)

    @property
    def point(self) -> Point:
        return {name: getattr(self, name) for name in DEFAULT_SPACE} | self.custom

    @property
    def label(self) -> str:
        return LABEL.format_map(self.point)


class SpaceSettings(Record):
    """Each parameter is a range, a list of choices or one fixed value. None follows the data."""

    depth: Dimension | None = None
    """Hidden layers of an MLP, blocks of a mixer, or convolutions; up to 1,000. Default: 1 to 5."""
    width: Dimension | None = None
    """Units per layer, features per item (rounded up to a multiple of 4), or channels of the first
    convolution; up to 100,000. Default: ¼ to 2 times the default model's, log."""
    activation: Dimension | None = None
    """Also `selu`, `mish` and `tanh`. `swish5` is x · sigmoid(5x), and `gelu` is the tanh form.
    Default: `relu`, `elu`, `gelu`, `silu`, `leaky_relu`, `swish5`."""
    learning_rate: Dimension | None = None
    """The rate before any cut. Default: 0.0005 to 0.02, log."""
    weight_decay: Dimension | None = None
    """Each step shrinks the weights by the learning rate times this. Default: 0.001 to 1, log."""
    dropout: Dimension | None = None
    """The share of hidden units dropped, rounded to 256ths. Default: 0 to 0.4, step 0.05."""
    embedding: Dimension | None = None
    """How continuous columns are encoded. Default: `none`, `piecewise`, `periodic`."""
    members: Dimension | None = None
    """How many differently scaled copies of a row pass through the MLP, to be averaged; up to
    1,024. Default: 1 to 8, log."""
    custom: dict[str, Dimension] = Field(default_factory=dict)
    """A table of further parameters, which only your own functions read."""

    @field_validator(*DEFAULT_SPACE, mode="before")
    @classmethod
    def _read(cls, given: Any, info: ValidationInfo) -> Dimension | None:
        name = str(info.field_name)
        if isinstance(given, dict):
            return _read_range(name, given)
        return None if given is None else _listed([typed(name, x) for x in _as_list(given)])

    @field_validator("custom", mode="before")
    @classmethod
    def _read_custom(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if built_in := given.keys() & DEFAULT_SPACE.keys():
            name = min(built_in)
            raise ValueError(f"{name!r} is built in. Set it as space.{name}.")
        return {name: _read_custom_dimension(name, each) for name, each in given.items()}

    def given(self) -> dict[str, Dimension]:
        built_in = {name: getattr(self, name) for name in DEFAULT_SPACE}
        return {name: each for name, each in built_in.items() if each is not None} | self.custom


class _Domain(NamedTuple):
    kind: type[Choice]
    allows: Callable[[Any], bool]
    description: str


def _numbers(kind: type[Choice], allows: Callable[[float], bool], description: str) -> _Domain:
    return _Domain(
        kind, lambda x: type(x) in (int, float) and abs(x) <= _LARGEST and allows(x), description
    )


def _counts(most: int) -> _Domain:
    wanted = f"a whole number from 1 to {most:,}"
    return _numbers(int, lambda x: 1 <= x <= most and x == int(x), wanted)


def _words(allowed: tuple[str, ...]) -> _Domain:
    return _Domain(str, lambda x: x in allowed, f"one of {listing(allowed)}")


_DOMAINS = {
    "depth": _counts(1000),
    "width": _counts(100_000),
    "activation": _words(get_args(Activation)),
    "learning_rate": _numbers(float, lambda x: x > 0, "a number above 0"),
    "weight_decay": _numbers(float, lambda x: x >= 0, "a number, 0 or more"),
    "dropout": _numbers(float, lambda x: 0 <= x < 1, "a number from 0 to below 1"),
    "embedding": _words(get_args(Embedding)),
    "members": _counts(1024),
}


def typed(name: str, value: Any) -> Choice:
    """Return a value of a built-in parameter in that parameter's type, or raise ValueError."""
    domain = _DOMAINS[name]
    if not domain.allows(value):
        raise ValueError(f"{value!r} is not allowed. Give {domain.description}.")
    return domain.kind(value)


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _listed(choices: list[Choice]) -> list[Choice]:
    if not choices:
        raise ValueError("the list is empty. Give at least one value.")
    return list(dict.fromkeys(choices))


def _read_range(name: str, given: dict[str, Any]) -> Range:
    """Read a range. The default range supplies a missing end, and `log` where that is possible."""
    default = DEFAULT_SPACE[name]
    if not isinstance(default, Range):
        raise ValueError("this cannot be a range. Give one value or a list.")

    ends: dict[str, Any] = {
        end: typed(name, given.get(end, getattr(default, end))) for end in ("low", "high")
    }
    if default.is_whole and given.get("step") is not None:
        ends["step"] = typed(name, given["step"])
    log = default.log and ends["low"] > 0 and not given.get("step")
    return Range.model_validate({"log": log, **given, **ends})


def _read_custom_dimension(name: str, given: Any) -> Dimension:
    if isinstance(given, dict):
        if not all(type(given.get(end)) in (int, float) for end in ("low", "high")):
            raise ValueError(f"the range of {name!r} needs a number for both low and high.")
        return Range.model_validate(given)

    for choice in _as_list(given):
        if not isinstance(choice, Choice):
            raise ValueError(f"{name!r} has {choice!r}. Give numbers, words, or true and false.")
    return _listed(_as_list(given))
