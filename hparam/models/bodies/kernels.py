"""The body that learns nothing. The encoder has already turned its signal into fixed features."""

from keras import KerasTensor

from hparam.models.bodies import Output, Site
from hparam.models.layers import dropped


def build(features: KerasTensor, site: Site) -> Output:
    return Output(dropped(features, site.params.dropout))
