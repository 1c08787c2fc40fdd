"""The ONNX operations that work element by element, each as a C expression.

In a template, `{0}` is the first operand, `$f` the suffix of libm's function for its type, `$exp`
an exponential that need not overflow, and any other `$name` an attribute.
"""

from functools import reduce
from string import Template
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from hparam.exporting.c.literals import c_type, literals
from hparam.exporting.c.program import Program
from hparam.exporting.c.tensors import Tensor

_OF_LIBM = "Ceil Cos Cosh Erf Exp Floor Log Sin Sinh Sqrt"
_ARITHMETIC = {name: f"{name.lower()}$f({{0}})" for name in _OF_LIBM.split()} | {
    "Abs": "{0} < 0 ? -{0} : {0}",
    "Elu": "{0} > 0 ? {0} : $alpha * ($exp({0}) - 1)",
    "LeakyRelu": "{0} > 0 ? {0} : $alpha * {0}",
    "Neg": "-{0}",
    "Pow": "pow$f({0}, {1})",
    "Reciprocal": "1 / {0}",
    "Relu": "{0} < 0 ? 0 : {0}",
    "Selu": "$gamma * ({0} > 0 ? {0} : $alpha * ($exp({0}) - 1))",
    "Sigmoid": "1 / (1 + $exp(-{0}))",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "Softplus": "({0} > 0 ? {0} : 0) + log1p$f(exp$f(-fabs$f({0})))",
    "Tanh": "2 / (1 + $exp(-2 * {0})) - 1",
    "Where": "{0} ? {1} : {2}",
}
_TESTS = {
    "And": "{0} && {1}",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "IsNaN": "isnan({0})",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Not": "!{0}",
    "Or": "{0} || {1}",
}
PAIRWISE = {
    "Add": "{0} + {1}",
    "Div": "{0} / {1}",
    "Max": "{0} < {1} ? {1} : {0}",
    "Min": "{0} > {1} ? {1} : {0}",
    "Mul": "{0} * {1}",
    "Sub": "{0} - {1}",
    "Sum": "{0} + {1}",
}
"""With more than two operands, they are applied from left to right."""

_LARGEST_WHOLE = 1e13  # Seconds, and so many days in seconds, fit in int64.

NAMES = {*_ARITHMETIC, *_TESTS, *PAIRWISE, "Cast", "Clip"}


def apply(program: Program, name: str, *operands: Any, **attributes: Any) -> Tensor:
    """Apply one of `NAMES`. Only Clip's operands may be None."""
    if name == "Cast":
        dtype = tensor_dtype_to_np_dtype(attributes["to"])
        template = f"({c_type(dtype)}){{0}}"
        if dtype.kind == "i" and operands[0].dtype.kind == "f":  # NaN would be undefined.
            template = f"fabs({{0}}) < {_LARGEST_WHOLE} ? {template} : 0"
        return program.formula(template, *operands, dtype=dtype)
    if name == "Clip":
        clipped: Tensor = operands[0]
        for side, limit in zip(("Max", "Min"), operands[1:], strict=False):
            if limit is not None:
                clipped = apply(program, side, clipped, limit)
        return clipped
    if name in PAIRWISE:
        joined: Tensor = reduce(lambda a, b: program.formula(PAIRWISE[name], a, b), operands)
        return joined
    if name in _TESTS:
        return program.formula(_TESTS[name], *operands, dtype=bool)

    dtype = operands[-1].dtype
    numbers = {key: literals(np.array(x, dtype))[0] for key, x in attributes.items()}
    words = {"f": "f", "exp": "bounded_exp"} if dtype == "float32" else {"f": "", "exp": "exp"}
    return program.formula(Template(_ARITHMETIC[name]).substitute(numbers | words), *operands)
