"""The residual MLP, which reads flat rows and joins the results of the other bodies."""

from functools import partial

from keras import KerasTensor

from hparam.models.bodies import Output, Site
from hparam.models.dense import Dense, Members
from hparam.models.layers import dropped


def build(features: KerasTensor, site: Site) -> Output:
    """Return (folds * members * rows, width). Each layer after the first is residual."""
    params = site.params
    dense = partial(Dense, params.width, params.activation, site.stack)
    first = dense(may_start_at_zero=site.may_start_at_zero)
    if params.members > 1:
        first = Members(first, params.members)
    hidden = first(features)
    if params.depth == 1:
        return Output(dropped(hidden, params.dropout))

    # The skip path has no dropout, because its noise would reach every later layer.
    for _ in range(params.depth - 1):
        hidden = hidden + dropped(dense()(hidden), params.dropout)
    return Output(hidden)
