"""Writes the files of a model in C: its header, its source, and an example of a caller."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np
import onnx

from hparam.base.errors import listing
from hparam.exporting.c.graph import translate
from hparam.exporting.c.literals import c_type, field_names, literals
from hparam.exporting.c.memory import Memory, plan_memory
from hparam.exporting.c.tensors import Constant, View
from hparam.exporting.signature import Signature, TensorSpec
from hparam.schema.schema import Rows

_MAX_STACK_BYTES = 4 * 2**20  # Half of what Linux gives a thread.
_VALUES_PER_LINE = 6


@dataclass(frozen=True)
class Field:
    """A member of the struct of inputs, or of that of outputs."""

    name: str
    tensor: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, struct: str) -> View:
        address = f"{struct}->{self.name}" if self.shape else f"&{struct}->{self.name}"
        return View.new([1, *self.shape], self.dtype, address)


def fields_of(tensors: Sequence[TensorSpec]) -> list[Field]:
    if lists := [tensor.name for tensor in tensors if None in tensor.shape[1:]]:
        raise ValueError(f"{listing(lists)} have no fixed length, which a struct needs")
    names = field_names(tensor.name for tensor in tensors)
    return [
        Field(names[x.name], x.name, np.dtype(x.numpy_dtype), tuple(filter(None, x.shape)))
        for x in tensors
    ]


def sources(
    model: onnx.ModelProto, signature: Signature, example: Rows, prefix: str
) -> dict[str, str]:
    """Return each file's text, by its name. Each input of `example` has one value throughout."""
    inputs, outputs = fields_of(signature.inputs), fields_of(signature.outputs)
    program = translate(
        model, {x.tensor: x.view("in") for x in inputs}, {x.tensor: x.view("out") for x in outputs}
    )
    memory = plan_memory(program.steps)
    if memory.n_bytes > _MAX_STACK_BYTES:
        raise ValueError(
            f"one row needs {memory.n_bytes:,} bytes of stack, and the most is {_MAX_STACK_BYTES:,}"
        )

    used = {view.buffer.address for step in program.steps for view in step.views}
    parts = {
        "prefix": prefix,
        "inputs": inputs,
        "outputs": outputs,
        "memory": memory,
        "constants": {name: x for name, x in program.constants.items() if name in used},
        "functions": program.functions,
        "calls": [(x.function, [_pointer(v, memory) for v in x.views]) for x in program.steps],
        "example": {name: literals(values.ravel()[:1])[0] for name, values in example.items()},
    }
    files = {f"{prefix}.h": "model.h", f"{prefix}.c": "model.c", "example.c": "example.c"}
    return {name: rendered(template, **parts) for name, template in files.items()}


def _pointer(view: View, memory: Memory) -> str:
    address, offset = view.buffer.address, view.offset
    if address is None:
        address, offset = f"{view.dtype.name}s", memory.starts[view.buffer] + offset
    return f"{address} + {offset}" if offset else address


def rendered(template: str, **parts: object) -> str:
    return _templates().get_template(f"{template}.jinja").render(parts)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"c_type": c_type, "lines": _lines}
    return environment


def _lines(values: Constant) -> list[str]:
    words = literals(values)
    starts = range(0, len(words), _VALUES_PER_LINE)
    return [", ".join(words[start : start + _VALUES_PER_LINE]) for start in starts]
