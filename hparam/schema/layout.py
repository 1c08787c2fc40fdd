"""Chooses a body for each input from the shape of its rows: flat, items, a sequence or an image."""

import math
from collections.abc import Mapping
from typing import Literal

from hparam.base.errors import HparamError, suggestion
from hparam.base.records import Record, Shape
from hparam.schema.schema import Head, Schema

Body = Literal["mlp", "mixer", "conv1d", "conv2d"]
BodyChoice = Literal["auto", Body]

_MOST_ITEMS = 128  # The cost of mixing items grows with the square of their number.
_LEAST_IMAGE_SIDE = 16
_SHAPES_READ = {
    "mixer": "[items, features]",
    "conv1d": "[steps] or [steps, channels]",
    "conv2d": "[height, width] or [height, width, channels]",
}


class Layout(Record):
    """A row as positions on a grid, each with the same channels. A flat row has no grid."""

    body: Body
    grid: Shape
    channel_shape: Shape
    """The shape that broadcasts one value per channel over a row."""

    @property
    def n_positions(self) -> int:
        return math.prod(self.grid)

    @property
    def n_channels(self) -> int:
        return math.prod(self.channel_shape)

    @property
    def has_channels_first(self) -> bool:
        return bool(self.grid) and len(self.channel_shape) > 1

    def matches(self, head: Head) -> bool:
        """Return whether the head has outputs for each position of the grid, flattened or not."""
        shape = head.output_shape
        is_on_grid = shape[: len(self.grid)] == self.grid or shape[:1] == (self.n_positions,)
        return bool(self.grid) and is_on_grid


def choose_layouts(
    schema: Schema, wanted: BodyChoice | Mapping[str, BodyChoice] = "auto"
) -> dict[str, Layout]:
    """Choose each numeric input's layout. A single body applies to the inputs with most axes."""
    shapes = {
        name: schema.arrays[name].shape for name in schema.inputs if schema.arrays[name].is_dense
    }
    if isinstance(wanted, str):
        most_axes = max(map(len, shapes.values()), default=0)
        wanted = {n: wanted for n in shapes if wanted == "mlp" or len(shapes[n]) == most_axes}
    if unknown := sorted(wanted.keys() - shapes.keys()):
        cure = suggestion(unknown[0], shapes)
        raise HparamError(f"body names {unknown[0]!r}, which is not a numeric input. {cure}")

    return {n: _layout(n, shape, wanted.get(n, "auto"), schema) for n, shape in shapes.items()}


def _default_body(shape: tuple[int, ...], schema: Schema) -> Body:
    if len(shape) == 3 and sorted(shape)[1] > 1:
        return "conv2d"
    if len(shape) != 2 or shape[0] == 1:
        return "mlp"

    n_items, n_features = shape
    outputs = [head.output_shape for head in schema.heads.values()]
    if n_items <= _MOST_ITEMS and any(output[:1] == (n_items,) for output in outputs):
        return "mixer"
    if min(shape) >= _LEAST_IMAGE_SIDE and max(shape) <= 2 * min(shape):
        return "conv2d"
    if n_items >= _MOST_ITEMS // 2:
        return "conv1d"
    return "mixer" if n_features > 1 else "mlp"


def _layout(name: str, shape: Shape, choice: BodyChoice, schema: Schema) -> Layout:
    body = _default_body(shape, schema) if choice == "auto" else choice
    match body, shape:
        case "mlp", _:
            return Layout(body=body, grid=(), channel_shape=shape)
        case ("conv1d", [_]) | ("conv2d", [_, _]):
            return Layout(body=body, grid=shape, channel_shape=())
        case "conv2d", [channels, height, width] if channels != height == width:
            return Layout(body=body, grid=(height, width), channel_shape=(channels, 1, 1))
        case ("mixer" | "conv1d", [_, _]) | ("conv2d", [_, _, _]):
            return Layout(body=body, grid=shape[:-1], channel_shape=shape[-1:])
    raise HparamError(
        f"body is {body!r}, which reads rows of shape {_SHAPES_READ[body]}, but those of {name!r} "
        f"have shape {list(shape)}. Choose another body, or reshape the array."
    )
