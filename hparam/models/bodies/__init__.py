"""A builder for each body in the registry, `space/bodies.py`.

Stored weights are named by the order of the layers, so a body may be added but never changed.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

from keras import KerasTensor

from hparam.models.dense import Stack
from hparam.schema.layout import Layout
from hparam.schema.schema import Schema
from hparam.space.bodies import BodySpec
from hparam.space.parameters import Params


@dataclass(frozen=True, slots=True)
class Site:
    """Where in a model a body is built."""

    schema: Schema
    layout: Layout
    params: Params
    stack: Stack
    may_start_at_zero: bool = False
    """Whether all its inputs may be 0 before training, as embeddings are."""


class Output(NamedTuple):
    summary: KerasTensor
    """(rows, features)."""
    tokens: KerasTensor | None = None
    """(width, rows, positions), if the body keeps the grid."""


def build_body(spec: BodySpec, x: KerasTensor, site: Site) -> Output:
    """Apply a body. A trunk reads (rows, features), and any other (rows, *grid, channels)."""
    module, function = spec.builder.split(".")
    output: Output = getattr(import_module(f"{__name__}.{module}"), function)(x, site)
    return output
