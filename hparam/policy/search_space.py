"""Builds a study's search space: defaults that suit the data, overridden by the user's."""

import itertools
import math
from collections.abc import Sequence
from random import Random
from typing import Self

from hparam.base.errors import HparamError, listing, setting
from hparam.base.records import Record
from hparam.policy.portfolio import PORTFOLIO, REFERENCE_ROWS, REFERENCE_WIDTH
from hparam.policy.workload import PLENTY_OF_ROWS, TrialCost, Workload
from hparam.settings.settings import Settings
from hparam.space.architecture import DECIDING
from hparam.space.dimensions import (
    Dimension,
    Point,
    Range,
    every_value,
    nearest,
    nudged,
    varies,
    widened,
)
from hparam.space.parameters import MAX_MEMBERS, PARAMETERS, Params

# Each member has a head of its own, and training holds about ten copies of every weight.
_MAX_HEAD_WEIGHTS = 2_000_000
_MIN_UNITS = 64
_FEW_GRID_ROWS = 10_000
_FEW_CELLS = 128
_FOR_ANY_MODEL = (
    *("depth", "width", "activation", "dropout"),
    *("learning_rate", "weight_decay", "length"),
)
_VARIATIONS = ("shift", "scaling", "noise")

_USUAL: Point = {
    "depth": 3,
    "width": 192,
    "activation": "relu",
    "learning_rate": 3e-3,
    "weight_decay": 0.05,
    "dropout": 0.1,
    "embedding": "piecewise",
    "members": 1,
    "optimizer": "adamw",
    "length": 1.0,
    "bins": 31,
    "frequency": 0.3,
    "embedding_size": 8,
    "category_dropout": 0.0,
}


class SearchSpace(Record):
    """The values that each parameter may take, and the trials to start with."""

    dimensions: dict[str, Dimension]
    initial_trials: list[Point]
    """In order: the default, those listed or inherited, and the portfolio. Or a whole grid.
    Each has a value for every dimension, even where that has no effect."""
    trial_cost: TrialCost

    @property
    def is_expensive(self) -> bool:
        return self.trial_cost == "expensive"

    @classmethod
    def fit(cls, settings: Settings, workload: Workload, inherited: Sequence[Point] = ()) -> Self:
        given = settings.space.given()
        listed = [*settings.enqueue, *inherited]
        first, *others = portfolio(workload, settings.time)
        dimensions = _space_around([first, *others], workload, settings)
        _require_candidates(settings, workload)
        for point in settings.enqueue:
            for name, value in point.items():
                if name in PARAMETERS and name not in dimensions:
                    default = getattr(Params(), name)
                    dimensions[name] = [value if default is None else default]
        for point in listed:
            dimensions |= {n: widened(dimensions[n], point[n]) for n in dimensions if n in point}
        dimensions |= given

        def placed(point: Point, base: Point = first) -> Point:
            wanted = base | point
            return {name: nearest(each, wanted.get(name)) for name, each in dimensions.items()}

        if settings.sampler == "grid":
            axes = [every_value(name, dimension) for name, dimension in given.items()]
            grid = [placed(dict(zip(given, xs, strict=True))) for xs in itertools.product(*axes)]
            return cls(dimensions=dimensions, initial_trials=grid, trial_cost="moderate")

        points = [placed(point) for point in ({}, *listed)]
        if settings.sampler == "tpe":
            random = Random(settings.seed)
            for base in others:  # The portfolio alone would not explore the user's own dimensions.
                point = placed({}, base)
                points.append(point | {n: nudged(x, point[n], random) for n, x in given.items()})
        models = [workload.in_effect(point) for point in points]
        distinct = [point for i, point in enumerate(points) if models[i] not in models[:i]]
        return cls(dimensions=dimensions, initial_trials=distinct, trial_cost=workload.trial_cost)


def _require_candidates(settings: Settings, workload: Workload) -> None:
    """Refuse a body to try that these inputs have no layout for."""
    candidates = [body.name for body in workload.searched_bodies]
    listed = every_value("body", settings.space.given().get("body", []))
    enqueued = [point["body"] for point in settings.enqueue if "body" in point]
    if wrong := [body for body in (*listed, *enqueued) if body not in candidates]:
        choice = f"chooses only among {listing(candidates)}" if candidates else "has no choice"
        raise HparamError(
            f"The space or enqueue has the body {wrong[0]!r}, but for this data the search "
            f"{choice}. To fix the body instead, add {setting('body', str(wrong[0]))}."
        )


def portfolio(workload: Workload, seconds: float | None = None) -> list[Point]:
    """Return the configurations to try first, starting with the default model's.

    `seconds` is the search's time limit. With plenty of rows, that is what limits the width.
    """
    statistics, size = workload.statistics, workload.n_rows**0.25
    max_units = _max_units(workload)

    # On a grid each weight is used once per position, so even a narrow body is expensive.
    changes: list[Point]
    if workload.searched_bodies:
        changes = _body_portfolio(workload)
    elif workload.is_built_in and any(x.layout.form == "items" for x in statistics.inputs.values()):
        width = _width(2.2 * size, low=16, high=64)
        changes = [
            {
                "width": width,
                "learning_rate": 6e-3,
                "dropout": 0.0,
                "optimizer": "muon",
                "mixing": "shared",
            }
        ]
    elif workload.kind == "grid":
        changes = [{"width": _width(1.1 * size, low=16, high=32), "dropout": 0.25}]
    elif workload.n_rows > PLENTY_OF_ROWS:
        affordable = math.inf if seconds is None else 32 * seconds**0.25
        width = _width(min(6 * size, affordable), low=96, high=384)
        changes = [
            {
                "width": min(width, max_units),
                "dropout": 0.0,
                "optimizer": "muon",
                "embedding_size": 2,
                "learning_rate": 6e-3,
                "weight_decay": 0.01,
            }
        ]
    elif not workload.is_stacked:
        width = min(_width(9 * size, low=48, high=192), max_units)
        members = min(4, max_units // width)
        changes = [
            {"depth": 2, "width": width, "weight_decay": 0.3, "dropout": 0.2, "members": members}
        ]
    else:
        changes = _scaled_portfolio(workload)
    # Where it is possible, target encoding usually wins. Embeddings still help an ensemble.
    encodings = itertools.cycle(["target", "target", "embedding"])
    return [_USUAL | each | {"category_encoding": next(encodings)} for each in changes]


def _body_portfolio(workload: Workload) -> list[Point]:
    """Return a configuration for each candidate body, and one more with augmented signals."""
    is_small = workload.n_rows <= _FEW_GRID_ROWS
    n_positions = max(each.layout.n_positions for each in workload.statistics.inputs.values())
    shared: Point = {
        "width": 32,
        "optimizer": "muon",
        "learning_rate": 6e-3,
        "dropout": 0.1 if is_small or workload.schema.horizon else 0.0,
        "mixing": "shared",
        "label_smoothing": 0.05 if is_small else 0.0,
        **dict.fromkeys(_VARIATIONS, 0.0),
    }
    layout = workload.statistics.inputs[str(workload.searched_input)].layout

    points = []
    for body in workload.searched_bodies:
        point = shared | body.start | {"body": body.name}
        if is_small:
            point |= body.start_on_few_rows
        if n_positions > _FEW_CELLS:
            point |= body.start_on_many_cells
        points.append(point)
        if body.is_convolution and layout.form == "signal" and _may_shift(workload):
            points.append(point | {"shift": 0.5, "scaling": 0.1})
    return points


def _may_shift(workload: Workload) -> bool:
    """Return whether there are signals whose targets could stay put. Windows slide already."""
    is_fixed = workload.has_target_on_grid or workload.schema.windows
    return bool(workload.statistics.signals) and not is_fixed


def _scaled_portfolio(workload: Workload) -> list[Point]:
    """Return the portfolio, which was chosen on small tables with folds, adapted to this table."""
    points, widening, slowing = PORTFOLIO, 1.0, 1.0
    if workload.n_folds == 1:  # A model alone may be wider, and takes more steps, so smaller ones.
        points = [PORTFOLIO[1], PORTFOLIO[0], *PORTFOLIO[2:]]  # The first gains less from those.
        widening = _width(9 * workload.n_rows**0.25, low=64, high=192) / REFERENCE_WIDTH
        slowing = 2.0
    refining = 2 ** round(math.log2(min(max(workload.n_rows / REFERENCE_ROWS, 1), 4)))

    max_units, scaled = _max_units(workload), []
    for point in points:
        width = min(_width(widening * int(point["width"]), low=16, high=1024), max_units)
        is_adam = point["optimizer"] == "adamw"  # Muon gains nothing from smaller steps.
        changes: Point = {
            "width": width,
            "members": min(int(point["members"]), max_units // width),
            "learning_rate": float(point["learning_rate"]) / (slowing if is_adam else 1),
            "bins": (int(point["bins"]) + 1) * refining - 1,
        }
        scaled.append(point | changes)
    return scaled


def _space_around(
    points: list[Point], workload: Workload, settings: Settings
) -> dict[str, Dimension]:
    """Return the default dimensions, with ranges around `points`."""
    width, max_units = max(int(point["width"]) for point in points), _max_units(workload)
    widest = min(2 * width, max_units)
    max_members = min(MAX_MEMBERS, max(max_units // widest, int(points[0]["members"])))
    knots = [column for each in workload.statistics.inputs.values() for column in each.knots]
    max_bins = max([3, *(len(column.values) - 1 for column in knots)])

    space = {name: parameter.searched for name, parameter in PARAMETERS.items()}
    space["width"] = Range(low=width // 4, high=widest, log=True)
    space["members"] = Range(low=1, high=max_members, log=True) if max_members > 1 else [1]
    space["bins"] = Range(low=3, high=max_bins, log=True)
    space["body"] = [body.name for body in workload.searched_bodies]
    if workload.trial_cost == "expensive":  # Trials are compared at one length. Finals are longer.
        space["length"] = Range(low=1.0, high=1.0, log=True)

    is_searched = {
        "optimizer": settings.optimizer.method == "auto",
        "length": settings.prune and settings.sampler != "grid",
        "body": bool(space["body"]),
        "shift": _may_shift(workload),
        "scaling": not workload.schema.horizon,
        "label_smoothing": bool(space["body"]),
    }
    space = {name: each for name, each in space.items() if is_searched.get(name, True)}
    if not workload.is_built_in:
        return {name: each for name, each in space.items() if name in _FOR_ANY_MODEL}

    trunk = workload.at({}).trunk
    left_out = without_effect(space, workload)
    if trunk:
        left_out += [name for name in trunk.unsearched if varies(space.get(name, []))]
    return {name: each for name, each in space.items() if name not in left_out}


def without_effect(space: dict[str, Dimension], workload: Workload) -> list[str]:
    """Return the parameters that would have no effect on any trial of this space."""
    axes = {name: every_value(name, space[name]) for name in DECIDING if name in space}
    corners = [dict(zip(axes, xs, strict=True)) for xs in itertools.product(*axes.values())]
    return [name for name in space if not any(workload.has_effect(name, x) for x in corners)]


def _max_units(workload: Workload) -> int:
    """Return the limit on width times members, which lets very large heads fit in memory."""
    n_outputs = max(workload.n_outputs * workload.n_folds, 1)
    return max(_MAX_HEAD_WEIGHTS // n_outputs // 16 * 16, _MIN_UNITS)


def _width(wanted: float, *, low: int, high: int) -> int:
    """Clip a width, and round it to a multiple of 16, for which matrix products are fastest."""
    return 16 * round(min(max(wanted, low), high) / 16)
