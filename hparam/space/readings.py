"""Decides how each input is read: its layout, and the bodies that may read it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.base.records import Shape
from hparam.schema.layout import Layout, is_board
from hparam.schema.schema import Schema
from hparam.schema.statistics import DataKind, Statistics
from hparam.space import bodies
from hparam.space.bodies import BODIES, BodySpec

BodySetting = str | Mapping[str, str]
"""A body's name or `auto`, for all the inputs or for each by its name."""

MIN_STEPS = 16


class Structure(NamedTuple):
    """What a sample of an input's values shows, which its shape does not."""

    is_signal: bool = False
    """Whether neighbours along the first axis are related."""
    is_signal_across: bool = False
    """The same for the second of two axes."""
    has_one_scale: bool = False
    """Whether it has two axes, and all its columns have about the same scale."""


@dataclass(frozen=True, slots=True)
class Readings:
    """How a model reads its inputs. `Statistics` stores this, and describes the fields."""

    layouts: dict[str, Layout]
    bodies: dict[str, tuple[str, ...]]
    kind: DataKind
    category_size: int | None = None

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        layouts = {name: each.layout for name, each in statistics.inputs.items()}
        return cls(layouts, statistics.bodies, statistics.kind, statistics.category_size)

    @classmethod
    def choose(
        cls, schema: Schema, wanted: BodySetting, structures: Mapping[str, Structure], n_rows: int
    ) -> Self:
        """Read each input as `wanted` says, or else as its shape and its structure suggest."""
        layouts, chosen = {}, {}
        for name, body in _wanted_by_input(schema, wanted).items():
            structure = structures.get(name, Structure())
            layouts[name], chosen[name] = _read(name, body, structure, schema, n_rows)

        for_codes = _bodies_for_codes(schema, wanted, chosen)
        by_input = {name: chosen.get(name, for_codes) for name in schema.inputs}
        return cls(layouts, by_input, _kind(schema, layouts.values()))

    @classmethod
    def for_custom_model(cls, schema: Schema, wanted: BodySetting) -> Self:
        """Go by shape alone, with one body for each input, which only decides its scaling."""
        readings = cls.choose(schema, wanted, {}, n_rows=0)
        by_input = {name: _for_scaling(keys) for name, keys in readings.bodies.items()}
        return replace(readings, bodies=by_input)


def _for_scaling(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return a convolution if that is among the bodies, and otherwise the first."""
    convolutions = tuple(key for key in keys if BODIES[key].is_convolution)
    return convolutions or keys[:1]


def _kind(schema: Schema, layouts: Iterable[Layout]) -> DataKind:
    if schema.windows or any(layout.grid for layout in layouts):
        return "grid"
    return "sparse" if schema.sparse_pairs else "flat"


def _read(
    name: str, body: str, structure: Structure, schema: Schema, n_rows: int
) -> tuple[Layout, tuple[str, ...]]:
    """Return a numeric input's layout, and the keys of its bodies."""
    shape = schema.arrays[name].shape
    has_steps_last = _has_steps_last(shape, body, structure, schema)
    if has_steps_last:  # It is read as [steps, channels] would be.
        shape, structure = shape[::-1], Structure(is_signal=True)

    if body == "auto":
        by_shape = Layout.by_shape(shape, schema)
        layout = _by_structure(by_shape, shape, structure, schema)
        keys = bodies.bodies_to_try(layout, by_shape.form, schema, n_rows)
    else:
        layout = _as_asked(name, shape, bodies.first_named(body), schema)
        keys = (_require_body(body, layout, schema),)

    if has_steps_last:
        turned = {"has_steps_last": True, "channel_shape": (layout.n_channels, 1)}
        layout = layout.model_copy(update=turned)
    return layout, keys


def _wanted_by_input(schema: Schema, wanted: BodySetting) -> dict[str, str]:
    """Return the wish for each numeric input. A body for a grid goes to those with most axes."""
    n_axes = {n: len(schema.arrays[n].shape) for n in schema.inputs if schema.arrays[n].is_dense}
    if isinstance(wanted, str):
        if schema.windows or _is_trunk(wanted):
            return dict.fromkeys(n_axes, wanted)
        return {name: wanted if n == max(n_axes.values()) else "auto" for name, n in n_axes.items()}

    for name, body in wanted.items():
        if name not in n_axes:
            cure = suggestion(name, n_axes)
            raise HparamError(f"body names {name!r}, which is not a numeric input. {cure}")
        if _is_trunk(body) and body != bodies.USUAL_TRUNK:
            raise HparamError(
                f"body gives {name!r} the body {body!r}, which is a whole network and cannot be "
                f"joined to others. Give it to all the inputs, with {setting('body', body)}."
            )
    return {name: wanted.get(name, "auto") for name in n_axes}


def _is_trunk(body: str) -> bool:
    return body != "auto" and bodies.first_named(body).is_trunk


def _bodies_for_codes(
    schema: Schema, wanted: BodySetting, numeric: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """Return what reads categories and ids: the body of their window, or else the trunk."""
    if schema.windows and numeric:
        return next(iter(numeric.values()))
    if schema.windows:
        return (bodies.FOR_WINDOWS_OF_CODES,)
    if isinstance(wanted, str) and _is_trunk(wanted):
        return (_require_body(wanted, Layout.flat(()), schema),)
    return (bodies.USUAL_TRUNK,)


def _has_steps_last(shape: Shape, body: str, structure: Structure, schema: Schema) -> bool:
    """Return whether a row's second axis is far the longer of its two, and runs in time."""
    if schema.windows or len(shape) != 2 or shape[1] < max(MIN_STEPS, 2 * shape[0] + 1):
        return False
    if shape[0] > 1 and any(head.shape[:1] == shape[:1] for head in schema.heads.values()):
        return False  # Each place on the first axis has its own target.

    if body == "auto":
        return structure.is_signal_across
    if bodies.first_named(body).forms[0] != "signal":
        return False
    return shape[0] < MIN_STEPS or structure.is_signal_across


def _by_structure(by_shape: Layout, shape: Shape, structure: Structure, schema: Schema) -> Layout:
    """Return a board or a signal if the values show one, and otherwise `by_shape`."""
    if by_shape.form not in ("flat", "items") or schema.is_table:
        return by_shape
    outputs = [head.output_shape for head in schema.heads.values()]
    if by_shape.form == "items" and any(x[:1] == shape[:1] and x[:2] != shape for x in outputs):
        return by_shape  # Each item has its own target.

    if is_board(shape) and structure.has_one_scale:
        return Layout.plane(shape, schema)
    if structure.is_signal:
        return Layout.along_first_axis(shape, "signal")
    return by_shape


def _as_asked(name: str, shape: Shape, spec: BodySpec, schema: Schema) -> Layout:
    """Return the layout that a body reads. Refuse rows that cannot have it."""
    if schema.windows:  # A channel has the same scale at every step, whatever the body.
        return Layout.along_first_axis(shape, "window")

    match spec.forms[0], len(shape):
        case "flat", _:
            return Layout.flat(shape)
        case ("items", 2) | ("signal", 1 | 2):
            return Layout.along_first_axis(shape, spec.forms[0])
        case "window", _:
            raise HparamError(f"body is {spec.name!r}, which only forecasts. Choose another body.")
        case "items", _:
            shapes = "[items, features]"
        case "signal", _:
            shapes = "[steps] or [steps, channels]"
        case _, 2 | 3:
            return Layout.plane(shape, schema)
        case _:
            shapes = "[height, width] or [height, width, channels]"
    raise HparamError(
        f"body is {spec.name!r}, which reads rows of shape {shapes}, but those of {name!r} "
        f"have shape {list(shape)}. Choose another body, or reshape the array."
    )


def _require_body(name: str, layout: Layout, schema: Schema) -> str:
    """Return the key of the body that the user has named. Only windows may be beyond it."""
    if key := bodies.body_named(name, layout, schema):
        return key
    suitable = [BODIES[key].name for key in bodies.bodies_to_try(layout, layout.form, schema, 0)]
    raise HparamError(
        f"body is {name!r}, which cannot read these windows. Choose from: {listing(suitable)}."
    )
