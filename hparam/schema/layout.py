"""The geometry of a numeric input's rows: positions on a grid, each with the same channels."""

import math
from typing import Any, Literal, Self

from hparam.base.records import Record, Shape
from hparam.schema.schema import Head, Schema

Form = Literal["flat", "items", "signal", "window", "board", "field", "image"]
"""What a row is.

- `flat`: unrelated numbers, with no grid.
- `items`: a list of things that have the same features.
- `signal`: steps in time, or along a similar axis.
- `window`: neighbouring steps of a series.
- `board`: a small plane.
- `field`: a larger plane with a target for each cell.
- `image`: any other plane.
"""

MAX_ITEMS = 128  # The cost of mixing items grows with the square of their number.
_MIN_SIGNAL_STEPS = 64  # With fewer, only the values can tell steps from items.
_MIN_BOARD_SIDE = 3
_MIN_IMAGE_SIDE = 16


class Layout(Record):
    form: Form
    grid: Shape
    channel_shape: Shape
    """The shape that broadcasts one value per channel over a row."""
    has_steps_last: bool = False
    """Whether it is a signal of [channels, steps]."""

    @classmethod
    def flat(cls, shape: Shape) -> Self:
        return cls(form="flat", grid=(), channel_shape=shape)

    @classmethod
    def along_first_axis(cls, shape: Shape, form: Form) -> Self:
        return cls(form=form, grid=shape[:1], channel_shape=shape[1:])

    @classmethod
    def plane(cls, shape: Shape, schema: Schema) -> Self:
        """Read rows of [height, width], perhaps with channels before or after those."""
        match shape:
            case [channels, height, width] if channels != height == width:
                image = cls(form="image", grid=(height, width), channel_shape=(channels, 1, 1))
            case _:
                image = cls(form="image", grid=shape[:2], channel_shape=shape[2:])

        if is_board(image.grid):
            return image.model_copy(update={"form": "board"})
        if image.has_target(schema):
            return image.model_copy(update={"form": "field"})
        return image

    @classmethod
    def by_shape(cls, shape: Shape, schema: Schema) -> Self:
        """Return the likeliest layout, judged without looking at any values."""
        if schema.windows:
            return cls.along_first_axis(shape, "window")
        if len(shape) == 3 and sorted(shape)[1] > 1:
            return cls.plane(shape, schema)
        if len(shape) != 2 or shape[0] == 1:
            return cls.flat(shape)

        n_items, n_features = shape
        outputs = [head.output_shape for head in schema.heads.values()]
        if n_items <= MAX_ITEMS and any(output[:1] == (n_items,) for output in outputs):
            return cls.along_first_axis(shape, "items")
        if min(shape) >= _MIN_IMAGE_SIDE and max(shape) <= 2 * min(shape):
            return cls.plane(shape, schema)
        if n_items >= _MIN_SIGNAL_STEPS:
            return cls.along_first_axis(shape, "signal")
        return cls.along_first_axis(shape, "items") if n_features > 1 else cls.flat(shape)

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

    def has_target(self, schema: Schema) -> bool:
        """Return whether any head has outputs for each position of the grid."""
        return any(map(self.matches, schema.heads.values()))


def is_board(sides: Shape) -> bool:
    if len(sides) != 2:
        return False
    return _MIN_BOARD_SIDE <= min(sides) < _MIN_IMAGE_SIDE and max(sides) <= 2 * min(sides)


def choose_layouts(schema: Schema) -> dict[str, Layout]:
    """Return each numeric input's likeliest layout, judged by its shape alone."""
    shapes = {n: schema.arrays[n].shape for n in schema.inputs if schema.arrays[n].is_dense}
    return {name: Layout.by_shape(shape, schema) for name, shape in shapes.items()}
