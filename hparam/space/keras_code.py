"""Writes out a network of dense layers in a row as lines of Keras, for users to copy.

The user's names appear only in comments, as their `repr`, so they cannot become code.
"""

import math
from typing import NamedTuple

from hparam.space.architecture import Architecture
from hparam.space.sizes import category_size, sparse_size

_ACTIVATIONS = {
    "gelu": "lambda x: keras.activations.gelu(x, approximate=True)",
    "swish5": "lambda x: x * keras.ops.sigmoid(5 * x)",
}
"""Those that Keras does not know by the same name."""


class _Input(NamedTuple):
    lines: list[str]
    variables: list[str]
    """Those that hold a `keras.Input`."""
    features: str
    """The variable that holds (rows, features)."""


def keras_code(architecture: Architecture, n_folds: int = 1) -> str | None:
    """Return lines that build one fold's network as `model`, or None if it is not so simple."""
    if not (architecture.trunk and architecture.trunk.is_sequential):
        return None

    schema, params = architecture.schema, architecture.params
    inputs = [_input(place, name, architecture) for place, name in enumerate(schema.inputs)]
    lines = ["import keras", "from keras import layers", ""]
    if n_folds > 1:
        lines.append(f"# hparam trains {n_folds} of these, one for each fold, and averages them.")
    lines += [line for each in inputs for line in each.lines]
    features = ", ".join(each.features for each in inputs)
    lines.append(f"x = layers.Concatenate()([{features}])" if inputs[1:] else f"x = {features}")

    activation = _ACTIVATIONS.get(params.activation, f'"{params.activation}"')
    lines.append(f"for _ in range({params.depth}):")
    lines.append(f"    x = layers.Dense({params.width}, activation={activation})(x)")
    if params.dropout:
        lines.append(f"    x = layers.Dropout({params.dropout:g})(x)")

    outputs = [f"output_{place}" for place in range(len(schema.heads))]
    for output, (name, head) in zip(outputs, schema.heads.items(), strict=True):
        meaning = "standardised" if head.rules.has_units else "logits"
        size = math.prod(head.output_shape)
        lines.append(f"{output} = layers.Dense({size})(x)  # {name!r}, {meaning}")

    variables = [variable for each in inputs for variable in each.variables]
    lines.append(f"model = keras.Model([{', '.join(variables)}], [{', '.join(outputs)}])")
    return "\n".join(lines)


def _input(place: int, name: str, architecture: Architecture) -> _Input:
    array = architecture.schema.arrays[name]
    own, embedded, values = f"input_{place}", f"embedded_{place}", f"values_{place}"
    if array.categories:
        n_codes = sum(len(names) + 1 for names in array.categories)
        table = f"layers.Embedding({n_codes}, {category_size(architecture, name)})"
        lines = [
            f'{own} = keras.Input(({array.size},), dtype="int32")  # {name!r}, coded in one range',
            f"{embedded} = layers.Flatten()({table}({own}))",
        ]
        return _Input(lines, [own], embedded)

    if array.sparse:
        table = f"layers.Embedding({array.sparse.n_ids}, {sparse_size(array.sparse.n_ids)})"
        lines = [
            f'{own} = keras.Input((None,), dtype="int32")  # {name!r}',
            f"{values} = keras.Input((None,))  # sign(value) * ln(1 + |value|)",
            f"{embedded} = layers.Dot(axes=1)([{values}, {table}({own})])",
        ]
        return _Input(lines, [own, values], embedded)

    size, meaning = array.size, "scaled"
    if array.missing:
        size, meaning = 2 * size, "scaled, and then 1 for each that is missing"
    return _Input([f"{own} = keras.Input(({size},))  # {name!r}, {meaning}"], [own], own)
