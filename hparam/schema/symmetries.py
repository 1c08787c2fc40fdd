"""Turns and mirrors a board or a field, together with every array that refers to its cells."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hparam.base.errors import HparamError, listing, setting, suggestion
from hparam.schema.layout import Layout, choose_layouts
from hparam.schema.schema import Rows, Schema, n_rows_in

Symmetry = Literal["left_right", "up_down", "transpose", "rotate_90", "rotate_180"]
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
    def of(
        cls, schema: Schema, names: Collection[Symmetry], moving: Collection[str] | None
    ) -> Self:
        """Work out how each array moves. Refuse if that is not certain."""
        board = _Board.of(schema, names)
        sizes = {
            head.array: head.n_classes for head in schema.heads.values() if head.rules.has_labels
        }
        found = {name: board.orders(schema.arrays[name].shape) for name in schema.used_arrays}
        relabelled = {x: board.orders((n,)) for x, n in sizes.items() if not found[x] and n > 2}
        on_cells = [name for name in found if found[name] or relabelled.get(name)]

        shapes = {name: schema.arrays[name].shape for name in found if name not in on_cells}
        shapes |= {name: (n,) for name, n in sizes.items() if name in shapes and not shapes[name]}
        on_lines = [name for name, shape in shapes.items() if shape[:1] in board.line_shapes]
        moving = _checked(moving, on_cells, on_lines, schema)
        for name in set(on_lines).intersection(moving):
            is_label = name in sizes and not schema.arrays[name].shape
            (relabelled if is_label else found)[name] = board.line_orders(shapes[name], name)

        return cls(
            len(board.cells),
            {name: found[name] for name in moving if found[name]},
            {x: [np.argsort(order) for order in relabelled[x]] for x in moving if not found[x]},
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


def _checked(
    moving: Collection[str] | None, on_cells: list[str], on_lines: list[str], schema: Schema
) -> Collection[str]:
    """Return the arrays that move."""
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
        layouts = [x for x in choose_layouts(schema, "conv2d").values() if x.body == "conv2d"]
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
                cells += [] if any(np.array_equal(moved, x) for x in cells) else [moved]
        return cls(layout, cells)

    @property
    def line_shapes(self) -> list[tuple[int]]:
        return [(side,) for side in self.layout.grid]

    def orders(self, shape: tuple[int, ...]) -> list[Order]:
        """Return the orders for rows that have the grid's axes, or one axis that lists its cells.

        Such an axis may end with one more entry, as for passing a turn. Other rows get no orders.
        """
        n_cells, axes = self.layout.n_positions, range(len(shape))
        for axis in reversed(axes) if self.layout.has_channels_first else axes:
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
