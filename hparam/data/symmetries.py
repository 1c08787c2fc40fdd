"""Turns and mirrors a board or a field, together with every array that refers to its cells."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.schema.layout import Layout, choose_layouts
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.settings.settings import Settings, Symmetry

Order = NDArray[np.intp]
"""For each place, the place that its value comes from."""

_MOVES: dict[Symmetry, Callable[[Order], Order]] = {
    "left_right": np.fliplr,
    "up_down": np.flipud,
    "transpose": np.transpose,
    "rotate_90": np.rot90,
    "rotate_180": lambda cells: np.rot90(cells, 2),
}


@dataclass(frozen=True, slots=True)
class Symmetries:
    """All the combinations of some symmetries, including the one that changes nothing."""

    n_combinations: int
    orders: dict[str, list[Order]]
    """By array and by combination: the order of a row's flattened values."""
    labels: dict[str, list[Order]]
    """The same for arrays of labels that name cells: the new label for each old one."""

    @classmethod
    def of(cls, schema: Schema, settings: Settings) -> Self:
        """Work out how `settings.symmetries` move each array. Refuse if that is not certain."""
        board = _Board.of(schema, settings.symmetries)
        n_classes = {x.array: x.n_classes for x in schema.heads.values() if x.rules.has_labels}
        moves: dict[str, list[Order]] = {}
        labelled, line_shapes = set(), {}
        for name in schema.used_arrays:
            shape, n = schema.arrays[name].shape, n_classes.get(name, 0)
            if orders := board.orders(shape):
                moves[name] = orders
            elif n > 2 and (orders := board.orders((n,))):
                moves[name] = orders
                labelled.add(name)
            elif shape and shape[0] in board.layout.grid:
                line_shapes[name] = shape
            elif not shape and n in board.layout.grid:
                line_shapes[name] = (n,)
                labelled.add(name)

        moving = _moving_arrays(settings.symmetric_arrays, [*moves], [*line_shapes], schema)
        for name in line_shapes.keys() & moving:
            moves[name] = board.line_orders(line_shapes[name], name)
        return cls(
            len(board.cells),
            {name: moves[name] for name in moving if name not in labelled},
            {name: [np.argsort(x) for x in moves[name]] for name in moving if name in labelled},
        )

    def apply(self, rows: Rows, random: np.random.Generator) -> None:
        """Give each row one of the combinations, in place."""
        drawn = random.integers(self.n_combinations, size=n_rows_in(rows))
        for combination in range(1, self.n_combinations):
            own = np.flatnonzero(drawn == combination)
            for name, orders in self.orders.items():
                flat = rows[name].reshape(len(drawn), -1)
                flat[own] = flat[own][:, orders[combination]]
            for name, labels in self.labels.items():
                rows[name][own] = _relabelled(rows[name][own], labels[combination])


def _relabelled(old: NDArray[Any], labels: Order) -> NDArray[Any]:
    """Replace labels. A missing or masked value, which need not be a label, stays as it is."""
    is_label = (old >= 0) & (old < len(labels))
    return np.where(is_label, labels[np.where(is_label, old, 0).astype(np.intp)], old)


def _moving_arrays(
    moving: Collection[str] | None, on_cells: list[str], on_lines: list[str], schema: Schema
) -> Collection[str]:
    """Return the arrays that the user named, or by default those with a value for each cell."""
    if moving is None and on_lines:
        raise HparamError(
            f"{on_lines[0]!r} has as many values or classes as a side of the grid has cells, so "
            "symmetries may or may not move them. If it names columns or rows, add "
            f"{setting('symmetric_arrays', on_cells + on_lines)}. If not, add "
            f"{setting('symmetric_arrays', on_cells)}."
        )
    for name in moving or ():
        if name not in on_cells + on_lines:
            cause = "has no axis that fits the grid" if name in schema.arrays else "is not an array"
            cure = suggestion(name, on_cells + on_lines)
            raise HparamError(f"symmetric_arrays names {name!r}, which {cause}. {cure}")
    return on_cells if moving is None else moving


@dataclass(frozen=True, slots=True)
class _Board:
    layout: Layout
    cells: list[Order]
    """For each combination, an array of the grid's shape with the number of each cell's source."""

    @classmethod
    def of(cls, schema: Schema, names: Collection[Symmetry]) -> Self:
        n_axes = max(len(schema.arrays[name].shape) for name in schema.inputs)
        if schema.windows or n_axes not in (2, 3):
            raise HparamError(
                "symmetries need an input with rows of shape [height, width], perhaps with "
                "channels, and no windows. Reshape the array, or remove the setting."
            )
        shapes = [schema.arrays[name].shape for name in schema.inputs]
        layouts = [Layout.plane(shape, schema) for shape in shapes if len(shape) == n_axes]
        layouts += [x for x in choose_layouts(schema).values() if len(x.grid) == 2]
        layout = max(layouts, key=lambda each: each.n_positions)

        cells = [np.arange(layout.n_positions).reshape(layout.grid)]
        for name in names:
            if _MOVES[name](cells[0]).shape != layout.grid:
                raise HparamError(
                    f"symmetries has {name!r}, which needs a square grid, but this one is "
                    f"{list(layout.grid)}. Remove it."
                )
        for known in cells:  # The list grows until no move gives anything new.
            for moved in (_MOVES[name](known) for name in sorted(names)):
                if not any(np.array_equal(moved, x) for x in cells):
                    cells.append(moved)
        return cls(layout, cells)

    def orders(self, shape: tuple[int, ...]) -> list[Order]:
        """Return the orders for rows that have the grid's axes, or one axis that lists its cells.

        Such an axis may end with one more entry, as for passing a turn. Other rows get no orders.
        """
        n_cells, axes = self.layout.n_positions, range(len(shape))
        if self.layout.has_channels_first:
            axes = axes[::-1]
        for axis in axes:
            if shape[axis : axis + 2] == self.layout.grid or shape[axis] == n_cells:
                return [_along(shape, axis, x.ravel()) for x in self.cells]
            if shape[axis] == n_cells + 1:
                return [_along(shape, axis, np.append(x, n_cells)) for x in self.cells]
        return []

    def line_orders(self, shape: tuple[int, ...], name: str) -> list[Order]:
        """Return the orders for rows that list the grid's columns, or else its rows."""
        width = self.layout.grid[1]
        lines = [x % width if shape[0] == width else x.T // width for x in self.cells]
        if any((x != x[0]).any() for x in lines):
            raise HparamError(
                f"symmetric_arrays names {name!r}, which lists the grid's columns, but the "
                f"symmetries turn columns into rows. Keep only {listing(list(_MOVES)[:2])}."
            )
        return [_along(shape, 0, x[0]) for x in lines]


def _along(shape: tuple[int, ...], axis: int, order: Order) -> Order:
    """Extend the order of the entries that start at one axis to a whole flattened row."""
    places = np.arange(math.prod(shape)).reshape(math.prod(shape[:axis]), len(order), -1)
    return places[:, order].ravel()
