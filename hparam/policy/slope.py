"""The slope test: have noisy per-step losses stopped falling? The method is dlib's."""

from statistics import NormalDist

import numpy as np

from hparam.scoring.tallies import Floats

_FALLING_Z = NormalDist().inv_cdf(0.51)
_OUTLIER_QUANTILE = 0.9


def is_flat(losses: Floats, window: int) -> bool:
    """Whether the newest `window` or more losses show no fall, with and without their spikes."""
    if len(losses) < window:
        return False
    calm = losses[losses <= np.quantile(losses, _OUTLIER_QUANTILE)]
    return min(steps_without_decrease(losses), steps_without_decrease(calm)) >= window


def steps_without_decrease(losses: Floats) -> int:
    """Return the largest j for which a line through the newest j losses is not likely to fall."""
    if len(losses) < 3:
        return 0

    # Every fit at once, from running sums. x counts steps into the past, so a fall slopes up.
    y = losses[::-1] - losses[-1]
    x = np.arange(len(y), dtype=np.float64)
    j, sum_y = x[2:] + 1, y.cumsum()[2:]
    xx = (j**3 - j) / 12
    xy = (x * y).cumsum()[2:] - (j - 1) / 2 * sum_y
    yy = (y * y).cumsum()[2:] - sum_y**2 / j

    fall = xy / xx
    residual = np.maximum(yy - fall * xy, 0)
    standard_error = np.sqrt(residual / (j - 2) / xx)
    return int(j[fall <= _FALLING_Z * standard_error].max(initial=0))
