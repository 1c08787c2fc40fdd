"""The ONNX operations that move, look up or combine elements.

Each is a function of the program, the node's inputs in order, and its attributes by name.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hparam.exporting.c import elementwise
from hparam.exporting.c.products import convolution, matrix_product, windows
from hparam.exporting.c.program import Program
from hparam.exporting.c.tensors import Constant, Tensor, View, moved, transposed

Axes = Sequence[int] | Constant | None


def _reshape(program: Program, x: Tensor, shape: Constant, *, allowzero: int) -> Tensor:
    sizes = [size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)]
    return program.reshaped(x, sizes)


def _flatten(program: Program, x: Tensor, *, axis: int) -> Tensor:
    return program.reshaped(x, [math.prod(x.shape[:axis]), -1])


def _squeeze(_: Program, x: Tensor, axes: Constant | None = None) -> Tensor:
    return moved(x, lambda p: p.squeeze(None if axes is None else tuple(axes)))


def _unsqueeze(_: Program, x: Tensor, axes: Constant) -> Tensor:
    return moved(x, lambda p: np.expand_dims(p, tuple(axes)))


def _expand(program: Program, x: Tensor, shape: Constant) -> Tensor:
    return program.expanded(x, np.broadcast_shapes(x.shape, tuple(shape)))


def _tile(program: Program, x: Tensor, repeats: Constant) -> Tensor:
    apart = moved(x, lambda p: np.expand_dims(p, tuple(range(0, 2 * p.ndim, 2))))
    sizes = np.column_stack([repeats, x.shape])
    return program.reshaped(program.expanded(apart, tuple(sizes.flat)), sizes.prod(axis=1))


def _slice(
    _: Program, x: Tensor, starts: Constant, ends: Constant, axes: Axes = None, steps: Axes = None
) -> Tensor:
    parts = [slice(None)] * len(x.shape)
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        parts[axis] = slice(starts[i], ends[i], None if steps is None else steps[i])
    return moved(x, lambda p: p[tuple(parts)])


def _split(program: Program, x: Tensor, sizes: Constant, *, axis: int) -> list[Tensor]:
    return list(_parts(program.stored(x), sizes.tolist(), axis))


def _parts(whole: View, sizes: list[int], axis: int) -> list[View]:
    before = [slice(None)] * (axis % len(whole.shape))
    return [whole[*before, slice(*ends)] for ends in pairwise(accumulate(sizes, initial=0))]


def _concat(program: Program, *parts: Tensor, axis: int) -> Tensor:
    shape, sizes = list(parts[0].shape), [part.shape[axis] for part in parts]
    shape[axis] = sum(sizes)
    whole = program.laid_out_like(parts[0], shape)
    for target, part in zip(_parts(whole, sizes, axis), parts, strict=True):
        program.assign(target, part)
    return whole


def _pad(
    program: Program, x: Tensor, pads: Any, value: Any = None, *, mode: str = "constant"
) -> Tensor:
    if mode != "constant":
        raise ValueError(f"it has no padding by {mode}")
    if not any(pads):
        return x

    before, after = np.reshape(pads, (2, -1))
    padded = program.laid_out_like(x, (before + x.shape + after).tolist())
    program.assign(padded, np.array(0 if value is None else value, x.dtype))
    program.assign(padded[*map(slice, before, before + x.shape)], x)
    return padded


def _gather(program: Program, table: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """Read each element at a distance from the one that index 0 would give."""
    stored, axis = program.stored(table), axis % len(table.shape)
    if isinstance(indices, np.ndarray):
        indices = np.asarray(indices % table.shape[axis], np.int32)

    n_later = len(table.shape) - axis - 1
    firsts = stored[*[slice(None)] * axis, 0, *[None] * len(indices.shape), ...]
    indices = moved(indices, lambda p: p[..., *[None] * n_later])
    template = f"(&{{0}})[{stored.strides[axis]} * {{1}}]"
    return program.formula(template, firsts, indices, dtype=table.dtype)


def _category_mapper(
    program: Program,
    names: Tensor,
    *,
    cats_strings: list[str],
    cats_int64s: list[int],
    default_int64: int,
    **_: object,
) -> Tensor:
    # A C string ends at its first zero, so no caller could name a category that holds one.
    known = sorted(x for x in zip(cats_strings, cats_int64s, strict=True) if "\0" not in x[0])
    vocabulary = program.stored(np.array([name for name, _ in known], object))
    template = f"place_of({{0}}, &{{1}}, {len(known)})"
    places = program.formula(template, names, vocabulary[0, ...], dtype=np.int32)
    return _gather(program, np.array([*(code for _, code in known), default_int64]), places, axis=0)


def _gemm(
    program: Program, left: Tensor, right: Tensor, bias: Tensor | None = None, **attributes: float
) -> Tensor:
    left = transposed(left, [1, 0]) if attributes["transA"] else left
    right = transposed(right, [1, 0]) if attributes["transB"] else right
    alpha, beta = (np.array(attributes[name], left.dtype) for name in ("alpha", "beta"))
    product = program.formula("{0} * {1}", alpha, matrix_product(program, left, right))
    return product if bias is None else program.formula("{0} + {1} * {2}", product, beta, bias)


def _conv(
    program: Program, x: Tensor, kernel: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    if attributes["group"] != 1:
        raise ValueError("it has no convolution in groups")
    padded, strides, gaps = _for_windows(program, x, kernel.shape[2:], 0, attributes)
    result = convolution(program, padded, kernel, strides, gaps)
    return result if bias is None else program.formula("{0} + {1}", result, _by_channel(bias, x))


def _pool(reduction: str, program: Program, x: Tensor, **attributes: Any) -> Tensor:
    taps, filling = attributes["kernel_shape"], -math.inf if reduction == "Max" else 0

    def pooled(grid: Tensor) -> Tensor:
        padded, strides, gaps = _for_windows(program, grid, taps, filling, attributes)
        seen = windows(program.stored(padded), taps, strides, gaps)
        return _reduce(reduction, program, seen, range(-len(taps), 0), keepdims=0)

    if reduction == "Max":
        return pooled(x)
    counts = pooled(np.ones((1, 1, *x.shape[2:]), x.dtype))  # Padding is not part of a mean.
    return program.formula("{0} / {1}", pooled(x), counts)


def _for_windows(
    program: Program, x: Tensor, taps: Sequence[int], filling: float, attributes: dict[str, Any]
) -> tuple[Tensor, list[int], list[int]]:
    """Return the padded grid, the strides between its windows, and the gaps between their taps."""
    n_axes = len(taps)
    strides, gaps = (attributes.get(name, [1] * n_axes) for name in ("strides", "dilations"))
    before, after = np.reshape(attributes.get("pads", [0] * 2 * n_axes), (2, -1))
    if attributes["auto_pad"] == "SAME_UPPER":
        sides = np.array(x.shape[2:])
        reach = (sides - 1) // strides * strides + (np.array(taps) - 1) * gaps + 1
        total = np.maximum(reach - sides, 0)
        before, after = total // 2, total - total // 2
    return _pad(program, x, [0, 0, *before, 0, 0, *after], filling), strides, gaps


def _batch_normalization(
    program: Program, x: Tensor, *statistics: Constant, epsilon: float, **_: object
) -> Tensor:
    scale, bias, mean, variance = statistics
    terms = (mean, scale / np.sqrt(variance + epsilon), bias)
    return program.formula("({0} - {1}) * {2} + {3}", x, *(_by_channel(each, x) for each in terms))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return moved(values, lambda p: p[:, *[None] * (len(x.shape) - 2)])


def _reduce(
    name: str, program: Program, x: Tensor, axes: Axes = None, *, keepdims: int = 1, **_: object
) -> Tensor:
    """Reduce by `Mean`, or by one of the pairwise operations."""
    reduced = tuple(range(len(x.shape)) if axes is None else np.mod(axes, len(x.shape)))
    if name == "Mean":
        count = np.array(math.prod(x.shape[axis] for axis in reduced), x.dtype)
        sums = _reduce("Add", program, x, reduced, keepdims=keepdims)
        return program.formula("{0} / {1}", sums, count)

    first = tuple(slice(1 if axis in reduced else None) for axis in range(len(x.shape)))
    start = np.zeros((), x.dtype) if name == "Add" else moved(x, lambda p: p[first])
    result = program.laid_out_like(x, moved(x, lambda p: p[first]).shape)
    program.assign(result, start)
    program.assign(result, x, f"{{0}} = {elementwise.PAIRWISE[name]};")
    return result if keepdims else result.moved(lambda p: p.squeeze(reduced))


def _pool_globally(name: str, program: Program, x: Tensor) -> Tensor:
    return _reduce(name, program, x, range(2, len(x.shape)))


def _softmax(program: Program, x: Tensor, *, axis: int) -> Tensor:
    x = program.stored(x)
    lowered = program.formula("{0} - {1}", x, _reduce("Max", program, x, [axis]))
    powers = program.stored(elementwise.apply(program, "Exp", lowered))
    return program.formula("{0} / {1}", powers, _reduce("Add", program, powers, [axis]))


OPERATIONS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    "AveragePool": partial(_pool, "Add"),
    "BatchNormalization": _batch_normalization,
    "CategoryMapper": _category_mapper,
    "Concat": _concat,
    "Conv": _conv,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_pool_globally, "Mean"),
    "GlobalMaxPool": partial(_pool_globally, "Max"),
    "Identity": lambda _, x: x,
    "MatMul": matrix_product,
    "MaxPool": partial(_pool, "Max"),
    "Pad": _pad,
    "ReduceMax": partial(_reduce, "Max"),
    "ReduceMean": partial(_reduce, "Mean"),
    "ReduceMin": partial(_reduce, "Min"),
    "ReduceSum": partial(_reduce, "Add"),
    "Reshape": _reshape,
    "Shape": lambda _, x, start: np.array(x.shape[start:], np.int64),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda _, x, perm=None: transposed(x, perm),
    "Unsqueeze": _unsqueeze,
}
