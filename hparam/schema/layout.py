"""Chooses a body for each input from the shape of its rows: flat, items, a sequence or an image."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Strict

from hparam.base.errors import HparamError, suggestion
from hparam.base.records import Record, Shape
from hparam.schema.schema import Head, Schema

Body = Literal["mlp", "mixer", "conv1d", "conv2d", "kernels", "linear"]
BodyChoice = Literal["auto", Body]

MAX_ITEMS = 128  # The cost of mixing items grows with the square of their number.
MIN_IMAGE_SIDE = 16
_SHAPES_READ = {
    "mixer": "[items, features]",
    "conv1d": "[steps] or [steps, channels]",
    "kernels": "[steps] or [steps, channels]",
    "conv2d": "[height, width] or [height, width, channels]",
}


class Layout(Record):
    """A row as positions on a grid, each with the same channels. A flat row has no grid."""

    body: Body
    grid: Shape
    channel_shape: Shape
    """The shape that broadcasts one value per channel over a row."""
    candidates: Annotated[tuple[Body, ...], Strict(False)] = ()
    """The bodies that a trial may choose from. Without any, `conv1d` and `conv2d` are the plain
    convnets that are right for images, and that formats 1 to 3 had for every grid."""
    has_steps_last: bool = False
    """Whether it is a signal of [channels, steps]."""

    @property
    def n_positions(self) -> int:
        return math.prod(self.grid)

    @property
    def n_channels(self) -> int:
        return math.prod(self.channel_shape)

    @property
    def has_channels_first(self) -> bool:
        return self.has_steps_last or (len(self.grid) == 2 and len(self.channel_shape) > 1)

    def by_position(self, ops: Any, rows: Any) -> Any:
        """Return rows as (rows, positions, channels). `ops` is numpy or `keras.ops`."""
        rows = ops.moveaxis(rows, 1, -1) if self.has_channels_first else rows
        return ops.reshape(rows, [-1, self.n_positions, self.n_channels])

    def matches(self, head: Head) -> bool:
        """Return whether the head has outputs for each position of the grid, flattened or not."""
        shape = head.output_shape
        is_on_grid = shape[: len(self.grid)] == self.grid or shape[:1] == (self.n_positions,)
        return bool(self.grid) and is_on_grid


def choose_layouts(
    schema: Schema, wanted: BodyChoice | Mapping[str, BodyChoice] = "auto"
) -> dict[str, Layout]:
    """Choose each numeric input's layout, from the shape of its rows alone."""
    return {name: layout_for(name, x, schema) for name, x in wanted_bodies(schema, wanted).items()}


def wanted_bodies(
    schema: Schema, wanted: BodyChoice | Mapping[str, BodyChoice]
) -> dict[str, BodyChoice]:
    """Return the choice for each numeric input. A single body applies to those with most axes."""
    shapes = {
        name: schema.arrays[name].shape for name in schema.inputs if schema.arrays[name].is_dense
    }
    if isinstance(wanted, str):
        most_axes = max(map(len, shapes.values()), default=0)
        is_for_all = wanted == "mlp" or schema.windows
        wanted = {n: wanted for n in shapes if is_for_all or len(shapes[n]) == most_axes}
    if unknown := sorted(wanted.keys() - shapes.keys()):
        cure = suggestion(unknown[0], shapes)
        raise HparamError(f"body names {unknown[0]!r}, which is not a numeric input. {cure}")
    return {name: wanted.get(name, "auto") for name in shapes}


def _default_body(shape: tuple[int, ...], schema: Schema) -> Body:
    if len(shape) == 3 and sorted(shape)[1] > 1:
        return "conv2d"
    if len(shape) != 2 or shape[0] == 1:
        return "mlp"

    n_items, n_features = shape
    outputs = [head.output_shape for head in schema.heads.values()]
    if n_items <= MAX_ITEMS and any(output[:1] == (n_items,) for output in outputs):
        return "mixer"
    if min(shape) >= MIN_IMAGE_SIDE and max(shape) <= 2 * min(shape):
        return "conv2d"
    if n_items >= MAX_ITEMS // 2:
        return "conv1d"
    return "mixer" if n_features > 1 else "mlp"


def layout_for(name: str, choice: BodyChoice, schema: Schema) -> Layout:
    shape = schema.arrays[name].shape
    if choice == "linear" and schema.forecasts.keys() != schema.heads.keys():
        raise HparamError("body is 'linear', which only forecasts numbers. Choose another body.")
    if schema.windows:  # A channel has the same scale at every step, whatever the body.
        if choice in ("conv2d", "kernels"):
            raise HparamError(f"body is {choice!r}, which does not read windows. Give conv1d.")
        body: Body = "conv1d" if choice == "auto" else choice
        return Layout(body=body, grid=shape[:1], channel_shape=shape[1:])

    body = _default_body(shape, schema) if choice == "auto" else choice
    match body, shape:
        case "mlp", _:
            return Layout(body=body, grid=(), channel_shape=shape)
        case ("conv1d" | "kernels", [_]) | ("conv2d", [_, _]):
            return Layout(body=body, grid=shape, channel_shape=())
        case "conv2d", [channels, height, width] if channels != height == width:
            return Layout(body=body, grid=(height, width), channel_shape=(channels, 1, 1))
        case ("mixer" | "conv1d" | "kernels", [_, _]) | ("conv2d", [_, _, _]):
            return Layout(body=body, grid=shape[:-1], channel_shape=shape[-1:])
    raise HparamError(
        f"body is {body!r}, which reads rows of shape {_SHAPES_READ[body]}, but those of {name!r} "
        f"have shape {list(shape)}. Choose another body, or reshape the array."
    )
