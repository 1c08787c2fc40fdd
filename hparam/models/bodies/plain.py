"""Dense layers in a row, for people who will write the network again in their own code."""

from keras import KerasTensor

from hparam.models.bodies import Output, Site
from hparam.models.dense import Dense
from hparam.models.layers import dropped


def build(features: KerasTensor, site: Site) -> Output:
    """Return (folds * rows, width). `space/keras_code.py` writes out the same layers."""
    params, hidden = site.params, features
    for layer in range(params.depth):
        may_start_at_zero = site.may_start_at_zero and layer == 0
        dense = Dense(
            params.width, params.activation, site.stack, may_start_at_zero=may_start_at_zero
        )
        hidden = dropped(dense(hidden), params.dropout)
    return Output(hidden)
