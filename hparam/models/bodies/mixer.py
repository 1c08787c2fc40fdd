"""The mixer, whose blocks mix the items of a row, and then apply one small MLP to each."""

import math

from keras import KerasTensor, ops

from hparam.models.bodies import Output, Site
from hparam.models.tokens import (
    N_MIXTURES,
    POLICIES,
    ItemBias,
    ItemDense,
    ItemMix,
    pooled,
    to_tokens,
    within_items,
)


def build(grid: KerasTensor, site: Site) -> Output:
    """The tokens stay in the precision of training from layer to layer."""
    params, precision = site.params, site.stack.precision
    width, policy = N_MIXTURES * math.ceil(params.width / N_MIXTURES), POLICIES[precision]
    items = _as_items(grid, site)
    tokens = ItemBias(dtype=policy)(ItemDense(width, dtype=policy)([to_tokens(items)]))
    if params.mixing == "shared":  # How items relate is learnt once, from every block's gradient.
        mix = ItemMix(dtype=policy)
        for _ in range(params.depth):
            tokens = within_items(tokens, params, precision, beside=[mix(tokens)])
    else:
        for _ in range(params.depth):
            mix = ItemMix(dtype=policy, is_residual=True)
            tokens = within_items(mix(tokens), params, precision)
    return Output(pooled(tokens), tokens)


def _as_items(grid: KerasTensor, site: Site) -> KerasTensor:
    """Return (rows, items, features). A forecast's items are channels, and a board's are rows."""
    if site.schema.forecasts:
        return ops.transpose(grid, [0, 2, 1])
    if len(grid.shape) == 3:
        return grid
    return ops.reshape(grid, [-1, grid.shape[1], grid.shape[2] * grid.shape[3]])
