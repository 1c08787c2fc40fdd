"""A program as it is written: its constants, and its steps, each a function of a few pointers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from hparam.exporting.c.literals import c_type, literals
from hparam.exporting.c.tensors import (
    Constant,
    Formula,
    Shape,
    Tensor,
    View,
    broadcast,
    memory_order,
    moved,
    transposed,
)


@dataclass(frozen=True)
class Step:
    """A call of one function. It writes the first view, and reads the others."""

    function: str
    views: Sequence[View]


class Program:
    def __init__(self) -> None:
        self.constants: dict[str, Constant] = {}
        self.functions: dict[tuple[tuple[str, ...], str], str] = {}
        """Each function's name, by its parameters' types and its body. Like steps share one."""
        self.steps: list[Step] = []
        self._names_by_content: dict[tuple[str, bytes], str] = {}

    def call(self, purpose: str, views: Sequence[View], body: Sequence[str]) -> None:
        """Add a step. Its `body` knows the views as the pointers `p0`, `p1` and so on."""
        definition = tuple(c_type(view.dtype) for view in views), "\n".join(body)
        name = self.functions.setdefault(definition, f"{purpose}_{len(self.functions)}")
        self.steps.append(Step(name, views))

    def formula(self, template: str, *operands: Tensor, dtype: DTypeLike | None = None) -> Formula:
        """Combine tensors element by element. The result has the last one's dtype by default."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        spread = tuple(self.expanded(operand, shape) for operand in operands)
        return Formula(template, spread, np.dtype(dtype or operands[-1].dtype))

    def expanded(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Broadcast a tensor, without computing any of its elements twice."""
        if isinstance(tensor, Formula) and math.prod(tensor.shape) < math.prod(shape):
            tensor = self.stored(tensor)
        return broadcast(tensor, shape)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        try:
            return moved(tensor, lambda x: x.reshape(shape, copy=False))
        except ValueError:  # No strides give that shape.
            return self.contiguous(tensor).moved(lambda x: x.reshape(shape))

    def stored(self, tensor: Tensor) -> View:
        """Return a tensor's elements in memory, in whichever order is cheapest."""
        if not isinstance(tensor, Formula):
            return self.contiguous(tensor) if isinstance(tensor, np.ndarray) else tensor
        target = self.laid_out_like(tensor, tensor.shape)
        self.assign(target, tensor)
        return target

    def contiguous(self, tensor: Tensor) -> View:
        """Return a tensor's elements in memory, in C's order."""
        if isinstance(tensor, np.ndarray):
            content = tensor.dtype.str, tensor.tobytes()
            name = self._names_by_content.setdefault(content, f"table_{len(self.constants)}")
            self.constants[name] = tensor
            return View.new(tensor.shape, tensor.dtype, name)
        if isinstance(tensor, View) and tensor.places.flags.c_contiguous:
            return tensor
        target = View.new(tensor.shape, tensor.dtype)
        self.assign(target, tensor)
        return target

    def laid_out_like(self, tensor: Tensor, shape: Sequence[int]) -> View:
        """Return new memory of that shape, whose axes are in the same order as the tensor's."""
        order = memory_order(tensor)
        target = View.new([shape[axis] for axis in order], tensor.dtype)
        return target.moved(lambda x: x.transpose(np.argsort(order)))

    def assign(self, target: View, tensor: Tensor, statement: str = "{0} = {1};") -> None:
        """Run a statement for each pair of elements. Where `target` is broadcast, that reduces."""
        shape = np.broadcast_shapes(target.shape, tensor.shape)
        if not math.prod(shape):
            return
        operands = [broadcast(target, shape), broadcast(tensor, shape)]
        order = memory_order(*operands)
        body = _Body(self)
        elements = [body.element(transposed(each, order)) for each in operands]
        lines = [*body.lines, statement.format(*elements)]

        sizes, strides = _merged([shape[axis] for axis in order], [x.strides for x in body.views])
        counters = [f"i{axis}" for axis in range(len(sizes))]
        indices = [index(counters, own) for own in strides]
        self.call("map", body.views, loops(counters, sizes, [x.format(*indices) for x in lines]))


class _Body:
    """The inside of a loop. Its lines have `{0}` for the index into the first of its views."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.views: list[View] = []
        self.lines: list[str] = []

    def element(self, tensor: Tensor) -> str:
        """Return C for the tensor's current element, after adding any lines that it needs."""
        if isinstance(tensor, Formula):
            value = tensor.template.format(*map(self.element, tensor.operands))
            name = f"t{len(self.lines)}"
            self.lines.append(f"const {c_type(tensor.dtype)} {name} = {value};")
            return name

        if isinstance(tensor, np.ndarray):
            distinct = tensor[*(slice(None if x else 1) for x in tensor.strides), ...]
            if distinct.size == 1:
                (word,) = literals(distinct)
                return f"({word})" if word.startswith("-") else word
            return self.element(broadcast(self._program.contiguous(distinct), tensor.shape))

        number = len(self.views)
        self.views.append(tensor)
        return f"p{number}[{{{number}}}]"


def _merged(shape: list[int], strides: list[Shape]) -> tuple[list[int], list[list[int]]]:
    """Join the axes that every view steps through as one, and drop those of one element."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if kept and all(own[kept[-1]] == size * own[axis] for own in strides):
            kept.pop()
            size *= sizes.pop()
        sizes.append(size)
        kept.append(axis)
    return sizes, [[own[axis] for axis in kept] for own in strides]


def index(counters: Sequence[str], strides: Sequence[int]) -> str:
    """Return the C for an element's place. A counter may be empty, if its loop is left out."""
    terms = [
        counter if stride == 1 else f"{stride} * {counter}"
        for counter, stride in zip(counters, strides, strict=True)
        if counter and stride
    ]
    return " + ".join(terms) or "0"


def loops(counters: Sequence[str], sizes: Sequence[int], body: Sequence[str]) -> list[str]:
    """Nest lines in a loop for each counter that is not empty, the first outermost."""
    lines = list(body)
    for counter, size in reversed(list(zip(counters, sizes, strict=True))):
        if counter:
            head = f"for (int {counter} = 0; {counter} < {size}; {counter}++) {{"
            lines = [head, *(f"    {line}" for line in lines), "}"]
    return lines
