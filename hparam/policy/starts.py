"""Fits a recipe's starting models to the data: to its rows, folds, bodies and outputs."""

import itertools
import math

from hparam.policy.portfolio import AUGMENTED, USUAL
from hparam.policy.recipes import recipe_for
from hparam.policy.workload import Workload
from hparam.space.dimensions import Point

_WIDTH_STEP = 16  # Matrix products are fastest for multiples of this.
_TIME_POWER = 0.25
_FEW_CELLS = 128

# Each member has a head of its own, and training holds about ten copies of every weight.
_MAX_HEAD_WEIGHTS = 2_000_000
_MIN_UNITS = 64


def starting_points(workload: Workload, seconds: float | None = None) -> list[Point]:
    """Return the models to try first, the default before the others. `seconds` is a time limit."""
    recipe = recipe_for(workload)
    points = [USUAL | start for start in recipe.starts]
    if workload.searched_bodies:
        points = _for_each_body(points[0], workload)
    if workload.is_stacked:
        points = [x | {"width": int(x["width"]) / workload.fold_discount} for x in points]

    # Where it is possible, target encoding usually wins. Embeddings still help an ensemble.
    encodings = itertools.cycle(["target", "target", "embedding"])
    return [
        _affordable(recipe.scaled(point, workload.n_rows), workload, seconds)
        | {"category_encoding": next(encodings)}
        for point in points
    ]


def _for_each_body(shared: Point, workload: Workload) -> list[Point]:
    """Return a model for each candidate body. The default model never has its signals varied."""
    inputs = workload.statistics.inputs
    n_positions = max(each.layout.n_positions for each in inputs.values())
    is_signal = inputs[str(workload.searched_input)].layout.form == "signal"

    points: list[Point] = []
    for body in workload.searched_bodies:
        point = shared | body.start | {"body": body.name}
        if n_positions > _FEW_CELLS:
            point |= body.start_on_many_cells
        is_augmented = body.is_convolution and is_signal and may_shift(workload)
        if not (is_augmented and points):
            points.append(point)
        if is_augmented:
            points.append(point | AUGMENTED)
    return points


def may_shift(workload: Workload) -> bool:
    """Return whether there are signals whose targets could stay put. Windows slide already."""
    is_fixed = workload.has_target_on_grid or workload.schema.windows
    return bool(workload.statistics.signals) and not is_fixed


def _affordable(point: Point, workload: Workload, seconds: float | None) -> Point:
    """Round a model's width, and keep it to what the time and the heads' memory allow."""
    in_time = recipe_for(workload).width_in_a_second * (seconds or math.inf) ** _TIME_POWER
    n_steps = max(round(min(float(point["width"]), in_time) / _WIDTH_STEP), 1)
    width = min(_WIDTH_STEP * n_steps, max_units(workload))
    members = min(int(point["members"]), max_units(workload) // width)
    return point | {"width": width, "members": members}


def max_units(workload: Workload) -> int:
    """Return the limit on width times members, which lets very large heads fit in memory."""
    n_outputs = max(workload.n_outputs * workload.n_folds, 1)
    return max(_MAX_HEAD_WEIGHTS // n_outputs // _WIDTH_STEP * _WIDTH_STEP, _MIN_UNITS)
