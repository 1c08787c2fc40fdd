"""Matrix products and convolutions, written so that a compiler vectorises them.

The innermost loop adds to a row of sums. So it needs no reordering of additions, which a compiler
may do only under `-ffast-math`. A tile of such rows stays in registers.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hparam.exporting.c.literals import c_type
from hparam.exporting.c.program import Program, index, loops
from hparam.exporting.c.tensors import Tensor, View, moved, transposed

_TILE_ROWS, _TILE_SUMS = 4, 64
_VECTOR = 4  # A loop over a multiple of this is vectorised even at -O2.


def matrix_product(program: Program, left: Tensor, right: Tensor) -> View:
    """Multiply stacks of matrices, as `numpy.matmul` does."""
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    factors = (program.stored(left), program.contiguous(right))
    left, right = (x.moved(lambda p: np.broadcast_to(p, stack + p.shape[-2:])) for x in factors)
    return _product(program, left, right, n_summed=1)


def convolution(
    program: Program, padded: Tensor, kernel: Tensor, strides: Sequence[int], gaps: Sequence[int]
) -> Tensor:
    """Slide (filters, channels, *taps) over (1, channels, *grid). Return (1, filters, *grid)."""
    n_axes = len(strides)
    axes = range(2, 2 + n_axes)
    # As (1, *grid, *taps, channels) and (*taps, channels, filters), the sums run along memory.
    seen = windows(program.stored(padded), kernel.shape[2:], strides, gaps)
    seen = seen.moved(lambda x: np.moveaxis(x, 1, -1))
    weights = program.contiguous(transposed(kernel, [*axes, 1, 0]))
    weights = weights.moved(lambda x: np.broadcast_to(x, seen.shape[:n_axes] + x.shape))
    return moved(_product(program, seen, weights, n_axes + 1), lambda x: np.moveaxis(x, -1, 1))


def windows(grid: View, taps: Sequence[int], strides: Sequence[int], gaps: Sequence[int]) -> View:
    """View (rows, channels, *grid) as (rows, channels, *positions, *taps)."""
    spans = [(n - 1) * gap + 1 for n, gap in zip(taps, gaps, strict=True)]
    axes = tuple(range(2, len(grid.shape)))
    every = grid.moved(lambda x: sliding_window_view(x, spans, axes))
    return every[..., *(slice(None, None, step) for step in (*strides, *gaps))]


def _product(program: Program, left: View, right: View, n_summed: int) -> View:
    """Sum (*stack, rows, *summed) times (*stack, *summed, columns) over the summed axes."""
    *stack, n_rows = left.shape[:-n_summed]
    result = View.new([*stack, n_rows, right.shape[-1]], left.dtype)
    for rows, height in _tilings(n_rows, _TILE_ROWS, 1):
        for columns, width in _tilings(right.shape[-1], _TILE_SUMS // height, _VECTOR):
            own_rows = left[..., rows, *[slice(None)] * n_summed]
            views = result[..., rows, columns], own_rows, right[..., columns]
            program.call("product", views, _tiles(*views, height, width))
    return result


def _tilings(length: int, longest: int, multiple: int) -> Iterator[tuple[slice, int]]:
    """Cut a length into parts that tiles fill exactly. Yield each with the side of its tiles."""
    start = 0
    while n_left := length - start:
        side = min(longest, n_left) // multiple * multiple or n_left
        stop = start + n_left // side * side
        yield slice(start, stop), side
        start = stop


def _tiles(result: View, left: View, right: View, height: int, width: int) -> list[str]:
    """Return loops over the stack and the tiles, and within a tile over the summed axes."""
    *stack, n_rows, n_columns = result.shape
    summed = right.shape[len(stack) : -1]
    outer = [*stack, n_rows // height, n_columns // width]
    *s, m, n = (f"i{axis}" if size > 1 else "" for axis, size in enumerate(outer))
    k = [f"k{axis}" if size > 1 else "" for axis, size in enumerate(summed)]
    column, number = n and f"{width} * {n}", c_type(result.dtype)

    declaring, loading, adding, storing = [], [], [], []
    for i in range(height):
        row = f"({height} * {m} + {i})" if m else str(i or "")
        declaring.append(f"{number} sum{i}[{width}] = {{0}};")
        loading.append(f"const {number} x{i} = p1[{index([*s, row, *k], left.strides)}];")
        adding.append(f"sum{i}[j] += x{i} * w[j];")
        storing.append(f"p0[{index([*s, row, column], result.strides)} + j] = sum{i}[j];")
    loading.append(f"const {number} *w = p2 + {index([*s, *k, column], right.strides)};")

    unrolling = [f'FOR_GCC("GCC unroll {width // _VECTOR}")'] if width > _VECTOR else []
    summing = loops(k, summed, [*loading, *unrolling, *loops(["j"], [width], adding)])
    return loops([*s, m, n], outer, [*declaring, *summing, *loops(["j"], [width], storing)])
