"""The table of parameters. Their types, their checks and their reference all follow from it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_serializer

from hparam.base.errors import listing
from hparam.base.records import Record
from hparam.space.bodies import BODY_NAMES, first_named
from hparam.space.dimensions import Choice, Dimension, Point, Range

Activation = Literal["relu", "elu", "gelu", "silu", "leaky_relu", "swish5", "selu", "mish", "tanh"]

MAX_MEMBERS = 8
_MAX_FLOAT32 = 3e38


@dataclass(frozen=True, slots=True)
class Parameter:
    """What a parameter may be, and what a search tries unless the data or the user narrow that."""

    kind: type[Choice]
    allows: Callable[[Any], bool]
    allowed: str
    """The same in words."""
    searched: Dimension

    def typed(self, value: Any) -> Choice:
        """Return a value in this parameter's type, or raise ValueError."""
        is_number = type(value) in (int, float) and abs(value) <= _MAX_FLOAT32
        if not ((is_number or self.kind is str) and self.allows(value)):
            raise ValueError(f"{value!r} is not allowed. Give {self.allowed}.")
        return self.kind(value)


def _count(low: int, high: int, *, limit: int, log: bool = True) -> Parameter:
    allowed = f"a whole number from 1 to {limit:,}"
    searched = Range(low=low, high=high, log=log)
    return Parameter(int, lambda x: 1 <= x <= limit and x == int(x), allowed, searched)


def _positive(low: float, high: float) -> Parameter:
    searched = Range(low=low, high=high, log=True)
    return Parameter(float, lambda x: x > 0, "a number above 0", searched)


def _rate(low: float, high: float) -> Parameter:
    searched = Range(low=low, high=high, log=True)
    return Parameter(float, lambda x: x >= 0, "a number, 0 or more", searched)


def _share(high: float) -> Parameter:
    allowed, searched = "a number from 0 to below 1", Range(low=0.0, high=high, step=0.05)
    return Parameter(float, lambda x: 0 <= x < 1, allowed, searched)


def _one_of(*words: str, unsearched: Collection[str] = ()) -> Parameter:
    searched: list[Choice] = [word for word in words if word not in unsearched]
    return Parameter(str, lambda x: x in words, f"one of {listing(words)}", searched)


class Params(Record):
    """A trial's parameters. One that the trial does not have reads as its default here.

    A docstring is the entry in docs/reference/settings.md. `Architecture.has_effect` says which
    trials have a parameter.
    """

    depth: Annotated[int, _count(1, 5, limit=1000, log=False)] = 3
    """Hidden layers of an MLP, blocks of a mixer, or convolutions."""
    width: Annotated[int, _count(32, 384, limit=100_000)] = 192
    """Units per layer, features per item (rounded up to a multiple of 4), or channels of the first
    convolution. Default: ¼ to 2 times the portfolio's largest, log."""
    activation: Annotated[
        Activation, _one_of(*get_args(Activation), unsearched=("selu", "mish", "tanh"))
    ] = "relu"
    """`swish5` is x · sigmoid(5x), and `gelu` is the tanh form."""
    learning_rate: Annotated[float, _positive(5e-4, 5e-2)] = 3e-3
    """The rate before any cut."""
    weight_decay: Annotated[float, _rate(1e-3, 1.0)] = 0.05
    """Each step shrinks the weights by the learning rate times this."""
    dropout: Annotated[float, _share(0.5)] = 0.0
    """The share of hidden units dropped."""
    embedding: Annotated[
        str, _one_of("none", "piecewise", "fourier", "periodic", unsearched=("periodic",))
    ] = "none"
    """How continuous columns are encoded."""
    members: Annotated[int, _count(1, MAX_MEMBERS, limit=1024)] = 1
    """How many differently scaled copies of a row pass through the MLP, to be averaged."""
    optimizer: Annotated[str | None, _one_of("adamw", "muon")] = None
    """What updates the weight matrices. It is not searched if `optimizer.method` names one."""
    length: Annotated[float | None, _positive(0.5, 2.0)] = None
    """How long a trial may train, as a multiple of the study's unit of training. Default: it is not
    searched, and [the strategy](search.md#the-strategy) decides."""
    bins: Annotated[int, _count(3, 255, limit=255)] = 255
    """The most bins in a column of a `piecewise` embedding."""
    frequency: Annotated[float, _positive(0.05, 10.0)] = 0.3
    """The typical frequency in a `fourier` or `periodic` embedding, in cycles per interquartile
    range."""
    embedding_size: Annotated[int, _count(2, 16, limit=256)] = 8
    """Features for each column's embedding. With over 32 columns, each gets fewer."""
    category_dropout: Annotated[float, _share(0.5)] = 0.0
    """The share of categories that training replaces with the unknown one."""
    category_encoding: Annotated[str, _one_of("embedding", "target")] = "embedding"
    """How columns with over 100 categories are read."""
    mixing: Annotated[str, _one_of("shared", "residual", unsearched=("residual",))] = "shared"
    """How the blocks of a mixer read the other items."""
    body: Annotated[str | None, _one_of(*BODY_NAMES)] = None
    """The bodies to try, where the shape of the rows leaves that open. Default: all that suit."""
    shift: Annotated[float, _share(0.5)] = 0.0
    """Training moves each signal in time by up to this share of its length, wrapping it around."""
    scaling: Annotated[float, _share(0.5)] = 0.0
    """Training scales each signal by a random factor, whose log has this standard deviation."""
    noise: Annotated[float, _share(0.3)] = 0.0
    """Training adds noise to signals, of this share of each channel's spread."""
    label_smoothing: Annotated[float, _share(0.2)] = 0.0
    """The share of each training label that is spread over all the legal classes. It is searched
    where the body is."""
    custom: Point = Field(default_factory=dict)

    @classmethod
    def at(cls, point: Mapping[str, Any]) -> Self:
        built_in = {name: x for name, x in point.items() if name in PARAMETERS}
        return cls(**built_in, custom={n: x for n, x in point.items() if n not in PARAMETERS})

    @property
    def _built_in(self) -> Point:
        return {name: getattr(self, name) for name in PARAMETERS if name in self.model_fields_set}

    @property
    def point(self) -> Point:
        return self._built_in | self.custom

    @model_serializer
    def _without_defaults(self) -> dict[str, Any]:
        return {**self._built_in, "custom": self.custom}

    @property
    def label(self) -> str:
        """The model's short name, such as `d3w64_relu`, after its body if the search chose that."""
        sizes = f"d{self.depth}w{self.width}_{self.activation}"
        if self.body is None:
            return sizes
        return f"{self.body}_{sizes}" if "depth" in first_named(self.body).parameters else self.body


PARAMETERS: dict[str, Parameter] = {
    name: field.metadata[0] for name, field in Params.model_fields.items() if field.metadata
}
