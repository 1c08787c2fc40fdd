"""The search space as a study file declares it, without reference to any sampler or any data."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from hparam.base.errors import listing
from hparam.base.records import Record
from hparam.schema.layout import Body
from hparam.space.dimensions import Choice, Dimension, Range

Activation = Literal["relu", "elu", "gelu", "silu", "leaky_relu", "swish5", "selu", "mish", "tanh"]
Embedding = Literal["none", "piecewise", "fourier", "periodic"]
CategoryEncoding = Literal["embedding", "target"]
Mixing = Literal["shared", "residual"]
Optimizer = Literal["adamw", "muon"]
Point = dict[str, Choice]
"""A value for each parameter, built-in or custom, by name."""

MAX_MEMBERS = 8
_LARGEST = 3e38  # In float32.

DEFAULT_SPACE: dict[str, Dimension] = {
    "depth": Range(low=1, high=5),
    "width": Range(low=32, high=384, log=True),
    "activation": ["relu", "elu", "gelu", "silu", "leaky_relu", "swish5"],
    "learning_rate": Range(low=5e-4, high=5e-2, log=True),
    "weight_decay": Range(low=1e-3, high=1.0, log=True),
    "dropout": Range(low=0.0, high=0.5, step=0.05),
    "embedding": ["none", "piecewise", "fourier"],
    "members": Range(low=1, high=MAX_MEMBERS, log=True),
    "optimizer": ["adamw", "muon"],
    "length": Range(low=0.5, high=2.0, log=True),
    "bins": Range(low=3, high=255, log=True),
    "frequency": Range(low=0.05, high=10.0, log=True),
    "embedding_size": Range(low=2, high=16, log=True),
    "category_dropout": Range(low=0.0, high=0.5, step=0.05),
    "category_encoding": ["embedding", "target"],
    "mixing": ["shared", "residual"],
    "body": list(get_args(Body)),
    "shift": Range(low=0.0, high=0.5, step=0.05),
    "scaling": Range(low=0.0, high=0.5, step=0.05),
    "noise": Range(low=0.0, high=0.3, step=0.05),
    "label_smoothing": Range(low=0.0, high=0.2, step=0.05),
}
"""The space that is searched unless the settings give another, before it is scaled to the data."""

OPTIONAL = (
    "optimizer",
    "length",
    "bins",
    "frequency",
    "embedding_size",
    "category_dropout",
    "category_encoding",
    "mixing",
    "body",
    "shift",
    "scaling",
    "noise",
    "label_smoothing",
)
"""A study has these only where they have an effect. `space.custom` may take their names."""

RUN_TIME = ("learning_rate", "weight_decay", "dropout", "length", "category_dropout")
"""Models that differ only in these have the same graph, as long as a 0 stays 0."""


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
    optimizer: Optimizer | None = None
    length: float | None = None
    bins: int | None = None
    frequency: float | None = None
    embedding_size: int | None = None
    category_dropout: float | None = None
    category_encoding: CategoryEncoding | None = None
    mixing: Mixing | None = None
    body: Body | None = None
    shift: float | None = None
    scaling: float | None = None
    noise: float | None = None
    label_smoothing: float | None = None
    custom: Point = Field(default_factory=dict)

    @classmethod
    def at(cls, point: Mapping[str, Any], custom: Collection[str] = ()) -> Self:
        """Read a point. The names in `custom` are the user's, even if one is also built in."""
        built_in = {n: x for n, x in point.items() if n in DEFAULT_SPACE and n not in custom}
        return cls(**built_in, custom={n: x for n, x in point.items() if n not in built_in})

    @property
    def point(self) -> Point:
        built_in = {name: getattr(self, name) for name in DEFAULT_SPACE}
        return {name: x for name, x in built_in.items() if x is not None} | self.custom

    @property
    def architecture(self) -> tuple[object, ...]:
        """What the built-in model's graph depends on."""
        fixed = [item for item in self.point.items() if item[0] not in RUN_TIME]
        return *fixed, bool(self.dropout), bool(self.category_dropout)

    @property
    def label(self) -> str:
        return label_of(self.point | {"body": self.body or ""})


def label_of(point: Point) -> str:
    """Return a model's short name, such as `d3w64_relu` or `conv1d_d3w32_gelu`."""
    body, sizes = point.get("body"), "d{depth}w{width}_{activation}".format_map(point)
    if body in ("kernels", "linear"):  # They have no hidden layers.
        return str(body)
    return f"{body}_{sizes}" if body in get_args(Body) else sizes


class SpaceSettings(Record):
    """Each parameter is a range, a list of choices or one fixed value. None follows the data."""

    depth: Dimension | None = None
    """Hidden layers of an MLP, blocks of a mixer, or convolutions; up to 1,000. Default: 1 to 5."""
    width: Dimension | None = None
    """Units per layer, features per item (rounded up to a multiple of 4), or channels of the first
    convolution; up to 100,000. Default: ¼ to 2 times the portfolio's largest, log."""
    activation: Dimension | None = None
    """Also `selu`, `mish` and `tanh`. `swish5` is x · sigmoid(5x), and `gelu` is the tanh form.
    Default: `relu`, `elu`, `gelu`, `silu`, `leaky_relu`, `swish5`."""
    learning_rate: Dimension | None = None
    """The rate before any cut. Default: 0.0005 to 0.05, log."""
    weight_decay: Dimension | None = None
    """Each step shrinks the weights by the learning rate times this. Default: 0.001 to 1, log."""
    dropout: Dimension | None = None
    """The share of hidden units dropped. Default: 0 to 0.5, step 0.05."""
    embedding: Dimension | None = None
    """How continuous columns are encoded. Also `periodic`. Default: `none`, `piecewise`,
    `fourier`."""
    members: Dimension | None = None
    """How many differently scaled copies of a row pass through the MLP, to be averaged; up to
    1,024. Default: 1 to 8, log."""
    optimizer: Dimension | None = None
    """What updates the weight matrices. Default: `adamw`, `muon`, unless `optimizer.method` names
    one."""
    length: Dimension | None = None
    """How long a trial may train, as a multiple of the study's unit of compute. Default: 0.5 to 2,
    log; 1 with expensive data."""
    bins: Dimension | None = None
    """The most bins in a column of a `piecewise` embedding. Default: 3 to 255, log."""
    frequency: Dimension | None = None
    """The typical frequency in a `fourier` or `periodic` embedding, in cycles per interquartile
    range. Default: 0.05 to 10, log."""
    embedding_size: Dimension | None = None
    """Features for each column's embedding, up to 256. With over 32 columns, each gets fewer.
    Default: 2 to 16, log."""
    category_dropout: Dimension | None = None
    """The share of categories that training replaces with the unknown one. Default: 0 to 0.5,
    step 0.05."""
    category_encoding: Dimension | None = None
    """How columns with over 100 categories are read. Default: `embedding`, `target`."""
    mixing: Dimension | None = None
    """How the blocks of a mixer read the other items. Default: `shared`, `residual`."""
    body: Dimension | None = None
    """The bodies to try, where the shape of the rows leaves that open. Default: all that suit."""
    shift: Dimension | None = None
    """Training moves each signal in time by up to this share of its length, wrapping it around.
    Default: 0 to 0.5, step 0.05."""
    scaling: Dimension | None = None
    """Training scales each signal by a random factor, whose log has this standard deviation.
    Default: 0 to 0.5, step 0.05."""
    noise: Dimension | None = None
    """Training adds noise to signals, of this share of each channel's spread. Default: 0 to 0.3,
    step 0.05."""
    label_smoothing: Dimension | None = None
    """The share of each training label that is spread over all the legal classes. Default: 0 to
    0.2, step 0.05, where the search chooses the body."""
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
        if built_in := given.keys() & DEFAULT_SPACE.keys() - set(OPTIONAL):
            name = min(built_in)
            raise ValueError(f"{name!r} is built in. Set it as space.{name}.")
        return {name: _read_custom_dimension(name, each) for name, each in given.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in OPTIONAL:
            if name in self.custom and getattr(self, name) is not None:
                raise ValueError(f"{name!r} is also under custom. Rename that one.")
        return self

    def is_built_in(self, name: str) -> bool:
        return name in DEFAULT_SPACE and name not in self.custom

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


_POSITIVE = _numbers(float, lambda x: x > 0, "a number above 0")
_SHARE = _numbers(float, lambda x: 0 <= x < 1, "a number from 0 to below 1")
_DOMAINS = {
    "depth": _counts(1000),
    "width": _counts(100_000),
    "activation": _words(get_args(Activation)),
    "learning_rate": _POSITIVE,
    "weight_decay": _numbers(float, lambda x: x >= 0, "a number, 0 or more"),
    "dropout": _SHARE,
    "embedding": _words(get_args(Embedding)),
    "members": _counts(1024),
    "optimizer": _words(get_args(Optimizer)),
    "length": _POSITIVE,
    "bins": _counts(255),
    "frequency": _POSITIVE,
    "embedding_size": _counts(256),
    "category_dropout": _SHARE,
    "category_encoding": _words(get_args(CategoryEncoding)),
    "mixing": _words(get_args(Mixing)),
    "body": _words(get_args(Body)),
    "shift": _SHARE,
    "scaling": _SHARE,
    "noise": _SHARE,
    "label_smoothing": _SHARE,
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
