"""Turns an ONNX graph into a program, one node at a time."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from hparam.exporting.c import elementwise
from hparam.exporting.c.operations import OPERATIONS
from hparam.exporting.c.program import Program
from hparam.exporting.c.tensors import Formula, Tensor, View


def translate(
    model: onnx.ModelProto, inputs: Mapping[str, View], outputs: Mapping[str, View]
) -> Program:
    """Return a program that reads the views of the model's inputs, and fills those of its outputs.

    Raises ValueError if the graph has an operation that cannot be written.
    """
    graph, program = model.graph, Program()
    opsets = {each.domain: each.version for each in model.opset_import}
    tensors: dict[str, Tensor] = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    tensors |= inputs
    readers = [node for node in graph.node if node.op_type != "Shape"]
    n_reads = Counter(name for node in readers for name in node.input)

    for node in graph.node:
        given = {name: tensors[name] for name in node.input if name}
        if all(isinstance(each, np.ndarray) for each in given.values()):
            results = ReferenceEvaluator(node, opsets).run(None, given)
            tensors.update(zip(node.output, map(np.asarray, results), strict=True))
            continue

        results = _apply(program, node, given, _attributes(node, opsets))
        for name, result in zip(node.output, results, strict=True):
            is_shared = isinstance(result, Formula) and n_reads[name] > 1
            tensors[name] = program.stored(result) if is_shared else result

    for name, target in outputs.items():
        program.assign(target, tensors[name])
    return program


def _apply(
    program: Program, node: onnx.NodeProto, given: dict[str, Tensor], attributes: dict[str, Any]
) -> list[Tensor]:
    kind, operands = node.op_type, [given.get(name) for name in node.input]
    if kind in elementwise.NAMES:
        return [elementwise.apply(program, kind, *operands, **attributes)]
    if kind not in OPERATIONS:
        raise ValueError(f"it has no operation {kind}")
    if kind == "Split" and len(operands) == 1:  # The parts are then equal.
        n_parts, length = len(node.output), given[node.input[0]].shape[attributes["axis"]]
        operands.append(np.full(n_parts, length // n_parts))

    results = OPERATIONS[kind](program, *operands, **attributes)
    return results if isinstance(results, list) else [results]


def _attributes(node: onnx.NodeProto, opsets: dict[str, int]) -> dict[str, Any]:
    """Return a node's attributes, with the standard's defaults for those that it leaves out."""
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    defaults = [each.default_value for each in schema.attributes.values()]
    return {
        each.name: _decoded(onnx.helper.get_attribute_value(each))
        for each in (*defaults, *node.attribute)
        if each.name
    }


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value
