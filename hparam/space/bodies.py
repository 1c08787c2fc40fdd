"""The registry of bodies: what is known of each network without building it.

To add one, give it an entry in `BODIES`, and write its builder in `models/bodies/`. It can then be
asked for by name. For a search to try it unasked, also list it in `bodies_to_try`.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from hparam.schema.layout import MAX_ITEMS, Form, Layout
from hparam.schema.schema import Schema
from hparam.space.dimensions import Point

_LAYERS = ("depth", "width", "activation", "dropout")
_OF_NUMBERS = ("embedding", "bins", "frequency")
_OF_CATEGORIES = ("embedding_size", "category_dropout", "category_encoding")

_FEW_ROWS, _SOME_ROWS = 500, 2000  # Learnt filters need rows to beat fixed ones.


@dataclass(frozen=True, kw_only=True, slots=True)
class BodySpec:
    name: str
    """What users call it. Bodies for different layouts may share a name."""
    builder: str
    """The function that makes its layers, as `module.function` under `models/bodies/`."""
    forms: tuple[Form, ...]
    """The layouts that it reads. An input that asks for this body is taken to be the first."""
    suits: Callable[[Layout, Schema], bool] = lambda layout, schema: True
    """What else the data must be."""
    parameters: Collection[str] = _LAYERS
    """The parameters that shape it."""
    unsearched: Collection[str] = ()
    """The parameters of training that its search leaves alone, unless the user lists them."""

    is_trunk: bool = False
    """Whether it reads flat features. A model has one trunk, which also joins the other bodies."""
    is_sequential: bool = False
    """Whether it is only dense layers in a row, which `space/keras_code.py` can write out."""
    is_convolution: bool = False
    mixes_items: bool = False
    """Whether each position's token already depends on the whole row."""
    has_fixed_features: bool = False
    """Whether it reads the features of `space/kernels.py`, in place of the values."""

    start: Point = field(default_factory=dict)
    """Where a search chooses the body: how its first trial on few rows differs from others'."""
    start_on_many_cells: Point = field(default_factory=dict)


def _has_target_at_each_step(layout: Layout, schema: Schema) -> bool:
    return layout.form == "signal" and layout.has_target(schema)


def _only_forecasts(layout: Layout, schema: Schema) -> bool:
    return schema.forecasts.keys() == schema.heads.keys()


BODIES = {
    "mlp": BodySpec(
        name="mlp",
        builder="mlp.build",
        forms=("flat", "window"),
        parameters=(*_LAYERS, "members", *_OF_NUMBERS, *_OF_CATEGORIES),
        is_trunk=True,
    ),
    "plain": BodySpec(
        name="plain",
        builder="plain.build",
        forms=("flat",),
        unsearched=("optimizer",),
        is_trunk=True,
        is_sequential=True,
    ),
    "mixer": BodySpec(
        name="mixer",
        builder="mixer.build",
        forms=("items", "window"),
        parameters=(*_LAYERS, "mixing"),
        mixes_items=True,
    ),
    "signal_with_changes": BodySpec(
        name="conv1d",
        builder="signal.with_changes",
        forms=("signal",),
        suits=lambda layout, schema: not _has_target_at_each_step(layout, schema),
        is_convolution=True,
    ),
    "signal": BodySpec(
        name="conv1d", builder="signal.build", forms=("window",), is_convolution=True
    ),
    "residual_1d": BodySpec(
        name="conv1d",
        builder="residual.build",
        forms=("signal",),
        suits=_has_target_at_each_step,
        is_convolution=True,
    ),
    "residual_2d": BodySpec(
        name="conv2d",
        builder="residual.build",
        forms=("board", "field"),
        is_convolution=True,
        start={"learning_rate": 0.01, "weight_decay": 0.3, "dropout": 0.2},
        start_on_many_cells={"depth": 2, "width": 16},
    ),
    "image": BodySpec(name="conv2d", builder="image.build", forms=("image",), is_convolution=True),
    "kernels": BodySpec(
        name="kernels",
        builder="kernels.build",
        forms=("signal",),
        parameters=("dropout",),
        has_fixed_features=True,
        start={"optimizer": "adamw", "learning_rate": 0.01, "dropout": 0.2},
    ),
    "linear": BodySpec(
        name="linear",
        builder="linear.build",
        forms=("window",),
        suits=_only_forecasts,
        parameters=(),
    ),
    # These read no form, so no new model gets them. Stored models have them.
    "residual_mixer": BodySpec(
        name="mixer", builder="retired.residual_mixer", forms=(), mixes_items=True
    ),
    "dilated": BodySpec(name="conv1d", builder="retired.dilated", forms=(), is_convolution=True),
}
"""By the key under which a model's statistics store them, which therefore cannot change."""

BODY_NAMES = tuple(dict.fromkeys(spec.name for spec in BODIES.values()))
USUAL_TRUNK = "mlp"
FOR_WINDOWS_OF_CODES = "signal"


def first_named(name: str) -> BodySpec:
    """Return the first body of that name, for what all of that name have in common."""
    return next(spec for spec in BODIES.values() if spec.name == name)


def body_named(name: str, layout: Layout, schema: Schema) -> str | None:
    """Return the key of the body of that name which reads this layout, if there is one."""
    for key, spec in BODIES.items():
        if spec.name == name and layout.form in spec.forms and spec.suits(layout, schema):
            return key
    return None


def bodies_to_try(layout: Layout, by_shape: Form, schema: Schema, n_rows: int) -> tuple[str, ...]:
    """Return the keys of the bodies that are worth a trial, the likeliest first.

    `by_shape` is the form that the rows seemed to have before their values were looked at.
    """
    match layout.form:
        case "flat":
            return ("mlp",)
        case "items":
            return ("mixer",)
        case "image":
            return ("image",)
        case "field":
            return ("residual_2d",)
        case "board" if layout.channel_shape:
            return "residual_2d", "mlp"
        case "board":
            return "residual_2d", "mixer", "mlp"
        case "signal":
            return _for_a_signal(layout, by_shape, schema, n_rows)
        case "window":
            return _for_a_window(schema)


def _for_a_signal(layout: Layout, by_shape: Form, schema: Schema, n_rows: int) -> tuple[str, ...]:
    convolution = "residual_1d" if layout.has_target(schema) else "signal_with_changes"
    if by_shape == "signal" and layout.has_target(schema):
        return (convolution,)

    others = ("mixer", "mlp") if by_shape == "items" else ("mlp",)
    if n_rows <= _FEW_ROWS:
        return "kernels", convolution, *others
    if n_rows <= _SOME_ROWS:
        return convolution, "kernels", *others
    return convolution, *others


def _for_a_window(schema: Schema) -> tuple[str, ...]:
    bodies = []
    n_channels = sum(math.prod(schema.arrays[name].shape[1:]) for name in schema.inputs)
    if schema.forecasts and n_channels <= MAX_ITEMS:
        bodies.append("mixer")
    if schema.forecasts.keys() == schema.heads.keys():
        bodies.append("linear")
    return *bodies, "signal", "mlp"
