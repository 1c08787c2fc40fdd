"""Lists the bodies that a search should try for each input, where its shape leaves that open."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from hparam.base.records import Shape
from hparam.schema.layout import (
    MAX_ITEMS,
    MIN_IMAGE_SIDE,
    Body,
    BodyChoice,
    Layout,
    choose_layouts,
    layout_for,
    wanted_bodies,
)
from hparam.schema.schema import Schema

MIN_STEPS = 16
_MIN_BOARD_SIDE = 3
_FEW_ROWS, _SOME_ROWS = 500, 2000  # Learnt filters need rows to beat fixed ones.


class Traits(NamedTuple):
    """What the training rows look like."""

    n_rows: int
    signals: Collection[str]
    """The inputs whose neighbours along the first axis are related."""
    planes: Collection[str]
    """The inputs with two axes whose columns all have about the same scale."""
    signals_across: Collection[str] = ()
    """The inputs with two axes whose neighbours along the second are related."""


def searched_layouts(
    schema: Schema, wanted: BodyChoice | Mapping[str, BodyChoice], traits: Traits
) -> dict[str, Layout]:
    """Choose each numeric input's layout, with the bodies that may read it.

    A signal of [channels, steps] gets what it would get as [steps, channels].
    """
    chosen = wanted_bodies(schema, wanted)
    turned = [name for name in chosen if _has_steps_last(name, chosen[name], schema, traits)]
    arrays = {
        name: array.model_copy(update={"shape": array.shape[::-1]}) if name in turned else array
        for name, array in schema.arrays.items()
    }
    upright = schema.model_copy(update={"arrays": arrays})
    layouts = _layouts(upright, wanted, traits._replace(signals=[*traits.signals, *turned]))
    for name in turned:
        changes = {"has_steps_last": True, "channel_shape": (layouts[name].n_channels, 1)}
        layouts[name] = layouts[name].model_copy(update=changes)
    return layouts


def _has_steps_last(name: str, choice: BodyChoice, schema: Schema, traits: Traits) -> bool:
    """Return whether an input's second axis is far the longer of its two, and runs in time."""
    shape = schema.arrays[name].shape
    if schema.windows or len(shape) != 2 or shape[1] < max(MIN_STEPS, 2 * shape[0] + 1):
        return False
    if any(head.shape[:1] == shape[:1] != (1,) for head in schema.heads.values()):
        return False  # Each place on the first axis has its own target.

    if choice in ("conv1d", "kernels"):
        return shape[0] < MIN_STEPS or name in traits.signals_across
    return choice == "auto" and name in traits.signals_across


def _layouts(
    schema: Schema, wanted: BodyChoice | Mapping[str, BodyChoice], traits: Traits
) -> dict[str, Layout]:
    chosen, layouts = wanted_bodies(schema, wanted), choose_layouts(schema, wanted)
    for name, plain in layouts.items():
        if chosen[name] == "auto":
            bodies = _candidates(name, plain, schema, traits)
        else:
            is_signal = schema.windows or plain.body in ("conv1d", "kernels")
            is_plain = not (is_signal or _keeps_grid(plain, schema))
            bodies = () if is_plain else (plain.body,)
        if bodies:
            layout = layout_for(name, bodies[0], schema)
            layouts[name] = layout.model_copy(update={"candidates": bodies})
    return layouts


def _candidates(name: str, plain: Layout, schema: Schema, traits: Traits) -> tuple[Body, ...]:
    """Return bodies, the likeliest first. With none, the plain layout has no rival."""
    shape = schema.arrays[name].shape
    if schema.windows:
        n_channels = sum(schema.arrays[x].size for x in schema.inputs) // schema.windows.window
        linear: tuple[Body, ...] = (
            ("linear",) if schema.forecasts.keys() == schema.heads.keys() else ()
        )
        mixer: tuple[Body, ...] = ("mixer",) if schema.forecasts and n_channels <= MAX_ITEMS else ()
        return *mixer, *linear, "conv1d", "mlp"

    if plain.body == "conv2d" and _keeps_grid(plain, schema):
        return ("conv2d", "mlp") if _is_board(plain.grid) else ("conv2d",)
    if plain.body == "conv2d" or schema.is_table or len(shape) not in (1, 2):
        return ()

    outputs = [head.output_shape for head in schema.heads.values()]
    if plain.body == "mixer" and any(x[:1] == shape[:1] and x[:2] != shape for x in outputs):
        return ()  # Each item has its own target.
    if _is_board(shape) and name in traits.planes:
        return "conv2d", "mixer", "mlp"
    if plain.body == "conv1d" and any(map(plain.matches, schema.heads.values())):
        return ("conv1d",)
    if plain.body != "conv1d" and name not in traits.signals:
        return ()

    rivals: tuple[Body, ...] = ("mixer", "mlp") if plain.body == "mixer" else ("mlp",)
    if traits.n_rows <= _FEW_ROWS:
        return "kernels", "conv1d", *rivals
    return ("conv1d", "kernels", *rivals) if traits.n_rows <= _SOME_ROWS else ("conv1d", *rivals)


def _keeps_grid(layout: Layout, schema: Schema) -> bool:
    """Return whether a convnet should keep a plane's size: it is small, or a target lies on it."""
    is_field = any(map(layout.matches, schema.heads.values()))
    return layout.body == "conv2d" and (is_field or _is_board(layout.grid))


def _is_board(sides: Shape) -> bool:
    if len(sides) != 2:
        return False
    return _MIN_BOARD_SIDE <= min(sides) < MIN_IMAGE_SIDE and max(sides) <= 2 * min(sides)
