"""The bodies that only stored models have."""

from dataclasses import replace

from keras import KerasTensor

from hparam.models.bodies import Output, Site, mixer
from hparam.models.convolutions import activated_conv
from hparam.models.tokens import grid_to_tokens, pooled


def residual_mixer(grid: KerasTensor, site: Site) -> Output:
    """A mixer that has no choice of `mixing`."""
    params = site.params.model_copy(update={"mixing": "residual"})
    return mixer.build(grid, replace(site, params=params))


def dilated(grid: KerasTensor, site: Site) -> Output:
    """Convolutions at full size. On a sequence, a growing dilation lets a few layers see far."""
    params, sides = site.params, site.layout.grid
    hidden = activated_conv(grid, params.width, params)
    for layer in range(params.depth):
        rate = min(3 ** (layer + 1), max(sides[0] // 4, 1)) if len(sides) == 1 else 1
        hidden = hidden + activated_conv(hidden, params.width, params, dilation_rate=rate)
    tokens = grid_to_tokens(hidden)
    return Output(pooled(tokens), tokens)
