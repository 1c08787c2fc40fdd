"""A conv net that shrinks an image in stages, until it is small."""

import math

from keras import KerasTensor

from hparam.models.bodies import Output, Site
from hparam.models.convolutions import activated_conv, flat_with_maxima
from hparam.models.layers import dropped

_MAX_FINAL_POSITIONS = {1: 16, 2: 64}  # By the number of axes, as are the strides.
_STRIDES = {1: 4, 2: 2}
_MAX_WIDENING = 4


def build(grid: KerasTensor, site: Site) -> Output:
    """The `depth` - 1 residual layers go to the stages in turn, the smallest and cheapest first."""
    params, n_axes = site.params, len(grid.shape) - 2
    stride = _STRIDES[n_axes]
    sides = grid.shape[1:-1]
    n_stages = 0
    while math.prod(sides) > _MAX_FINAL_POSITIONS[n_axes]:
        sides = [math.ceil(side / stride) for side in sides]
        n_stages += 1

    hidden = grid if n_stages else activated_conv(grid, params.width, params)
    for stage in range(n_stages):
        channels = params.width * min(2**stage, _MAX_WIDENING)
        size = stride + 1 if stage else 2 * stride + 1
        hidden = activated_conv(hidden, channels, params, size=size, strides=stride)
        for _ in range(n_stages - 1 - stage, params.depth - 1, n_stages):
            hidden = hidden + activated_conv(hidden, channels, params)
    if n_stages == 0:
        for _ in range(params.depth - 1):
            hidden = hidden + activated_conv(hidden, params.width, params)
    return Output(dropped(flat_with_maxima(hidden), params.dropout))
