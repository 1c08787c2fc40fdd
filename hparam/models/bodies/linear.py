"""The body that leaves a forecast to its linear map over time, in `models/forecast.py`."""

from keras import KerasTensor

from hparam.models.bodies import Output, Site


def build(window: KerasTensor, site: Site) -> Output:
    """Return the last step, since the other channels' latest values may lead the targets."""
    return Output(window[:, -1])
