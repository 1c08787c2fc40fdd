"""What a tensor is while C is being written: a constant, a view of a buffer, or a formula."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

Constant = NDArray[Any]
Shape = tuple[int, ...]


class Buffer:
    """An array in the program. One without an `address` is working memory, and is placed last."""

    def __init__(self, size: int, dtype: DTypeLike, address: str | None = None) -> None:
        self.size, self.dtype, self.address = size, np.dtype(dtype), address
        self.places = np.empty(size, np.int8)
        """A stand-in of one byte for each element, so that numpy works out the views' strides."""


@dataclass(frozen=True, eq=False)
class View:
    buffer: Buffer
    places: NDArray[np.int8]
    """A view of the buffer's `places`."""

    @classmethod
    def new(cls, shape: Sequence[int], dtype: DTypeLike, address: str | None = None) -> Self:
        buffer = Buffer(math.prod(shape), dtype, address)
        return cls(buffer, buffer.places.reshape(shape))

    @property
    def shape(self) -> Shape:
        return self.places.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def strides(self) -> Shape:
        return self.places.strides

    @property
    def offset(self) -> int:
        return self.places.ctypes.data - self.buffer.places.ctypes.data

    def moved(self, move: "Move") -> Self:
        return replace(self, places=move(self.places))

    def __getitem__(self, index: tuple[Any, ...]) -> Self:
        return replace(self, places=self.places[index])


@dataclass(frozen=True, eq=False)
class Formula:
    """Elements that are not stored, but computed in the loop that reads them."""

    template: str
    """A C expression, with `{0}` for an element of the first operand."""
    operands: tuple["Tensor", ...]
    """All have the formula's shape."""
    dtype: np.dtype[Any]

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape


Tensor = Constant | View | Formula
Move = Callable[[NDArray[Any]], NDArray[Any]]
"""A function of numpy's that returns a view, such as a slice or a transpose."""


def moved(tensor: Tensor, move: Move) -> Tensor:
    """Rearrange a tensor's elements, at no cost to the program."""
    if isinstance(tensor, Formula):
        return replace(tensor, operands=tuple(moved(each, move) for each in tensor.operands))
    return tensor.moved(move) if isinstance(tensor, View) else move(tensor)


def broadcast(tensor: Tensor, shape: Shape) -> Tensor:
    return moved(tensor, lambda x: np.broadcast_to(x, shape))


def transposed(tensor: Tensor, axes: Sequence[int] | None) -> Tensor:
    return moved(tensor, lambda x: x.transpose(axes))


def memory_order(*tensors: Tensor) -> list[int]:
    """Order the axes of equally shaped tensors, from the longest strides to the shortest."""
    strides = np.zeros(len(tensors[0].shape), int)
    for tensor in tensors:
        for view in _views_in(tensor):
            strides += np.abs(np.array(view.strides, int))

    # An axis of one element has no stride to go by, and keeps its place.
    long_axes = [axis for axis, size in enumerate(tensors[0].shape) if size > 1]
    by_stride = iter(sorted(long_axes, key=lambda axis: -strides[axis]))
    return [next(by_stride) if axis in long_axes else axis for axis in range(len(strides))]


def _views_in(tensor: Tensor) -> Iterator[View]:
    if isinstance(tensor, View):
        yield tensor
    elif isinstance(tensor, Formula):
        for operand in tensor.operands:
            yield from _views_in(operand)
