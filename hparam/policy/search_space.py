"""Builds a study's search space: defaults that suit the data, overridden by the user's."""

import itertools
from collections.abc import Sequence
from typing import Literal, Self

from hparam.base.errors import HparamError, listing, setting
from hparam.base.records import Record
from hparam.policy.recipes import recipe_for
from hparam.policy.starts import max_units, may_shift, starting_points
from hparam.policy.workload import Workload
from hparam.settings.settings import Settings
from hparam.space.architecture import DECIDING
from hparam.space.dimensions import Dimension, Point, Range, every_value, nearest, varies, widened
from hparam.space.parameters import MAX_MEMBERS, PARAMETERS, Params

Role = Literal["default", "enqueued", "inherited", "portfolio", "grid", "sampled", "resized"]
"""Why a trial was run."""

_FOR_ANY_MODEL = ("depth", "width", "activation", "dropout", "learning_rate", "weight_decay")
_NARROWEST, _WIDEST = 0.25, 2  # Times the widest starting model.


class InitialTrial(Record):
    """A trial that is planned before the search starts."""

    role: Role
    point: Point
    """The sampler chooses the parameters that this lacks."""
    length: float | None = None
    """Its units of training, or None if it is screened like any other."""


class SearchSpace(Record):
    """The values that each parameter may take, and the trials to start with."""

    dimensions: dict[str, Dimension]
    initial_trials: list[InitialTrial]
    """In order: the default, those enqueued or inherited, and the portfolio. Or a whole grid."""

    @property
    def default_point(self) -> Point:
        """Trial 0's value in every dimension, even where that has no effect."""
        return self.initial_trials[0].point

    @classmethod
    def fit(
        cls, settings: Settings, workload: Workload, inherited: Sequence[InitialTrial] = ()
    ) -> Self:
        _require_candidates(settings, workload)
        given = settings.space.given()
        enqueued = [InitialTrial(role="enqueued", point=x, length=1.0) for x in settings.enqueue]
        first, *others = starting_points(workload, settings.time)
        dimensions = _space_around([first, *others], workload, settings)
        dimensions = _allowing([*enqueued, *inherited], dimensions) | given

        def placed(point: Point) -> Point:
            wanted = first | point
            return {name: nearest(each, wanted.get(name)) for name, each in dimensions.items()}

        if settings.sampler == "grid":
            axes = [every_value(name, dimension) for name, dimension in given.items()]
            points = (placed(dict(zip(given, xs, strict=True))) for xs in itertools.product(*axes))
            grid = [InitialTrial(role="grid", point=point) for point in points]
            return cls(dimensions=dimensions, initial_trials=grid)

        lengths = _starting_lengths(workload)
        trials = [InitialTrial(role="default", point=placed({}), length=lengths[0])]
        trials += [x.model_copy(update={"point": placed(x.point)}) for x in (*enqueued, *inherited)]
        if settings.sampler == "tpe":  # The portfolio alone would not explore the user's ranges.
            explored = [name for name, dimension in given.items() if varies(dimension)]
            for point, length in itertools.zip_longest(others, lengths[1:]):
                fixed = {name: x for name, x in placed(point).items() if name not in explored}
                trials.append(InitialTrial(role="portfolio", point=fixed, length=length))
        return cls(dimensions=dimensions, initial_trials=_distinct(trials, workload))


def _starting_lengths(workload: Workload) -> list[float | None]:
    """Return a length for each of a recipe's starts. The more rows, the fewer go unscreened."""
    recipe = recipe_for(workload)
    n_unscreened = round(recipe.n_unscreened * (1 - recipe.plenty(workload.n_rows)))
    return [1.0 if i < n_unscreened else None for i in range(len(recipe.starts))]


def _distinct(trials: list[InitialTrial], workload: Workload) -> list[InitialTrial]:
    """Return the first trial of each model, with the greatest length that any of them has."""
    by_model: dict[frozenset[object], InitialTrial] = {}
    for trial in trials:
        model = frozenset(workload.in_effect(trial.point).items())
        first = by_model.setdefault(model, trial)
        if (trial.length or 0) > (first.length or 0):
            by_model[model] = first.model_copy(update={"length": trial.length})
    return list(by_model.values())


def _allowing(trials: list[InitialTrial], space: dict[str, Dimension]) -> dict[str, Dimension]:
    """Widen the space for these trials. The user's own may add a parameter that is not searched."""
    space = dict(space)
    for trial in trials:
        for name, value in trial.point.items():
            if trial.role == "enqueued" and name in PARAMETERS and name not in space:
                default = getattr(Params(), name)
                space[name] = [value if default is None else default]
            if name in space:
                space[name] = widened(space[name], value)
    return space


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


def _space_around(
    points: list[Point], workload: Workload, settings: Settings
) -> dict[str, Dimension]:
    """Return the default dimensions, with ranges around `points`."""
    width = max(int(point["width"]) for point in points)
    widest = min(_WIDEST * width, max_units(workload))
    max_members = min(MAX_MEMBERS, max(max_units(workload) // widest, int(points[0]["members"])))
    knots = [column for each in workload.statistics.inputs.values() for column in each.knots]
    max_bins = max([3, *(len(column.values) - 1 for column in knots)])

    space = {name: parameter.searched for name, parameter in PARAMETERS.items()}
    space["width"] = Range(low=round(_NARROWEST * width), high=widest, log=True)
    space["members"] = Range(low=1, high=max_members, log=True) if max_members > 1 else [1]
    space["bins"] = Range(low=3, high=max_bins, log=True)
    space["body"] = [body.name for body in workload.searched_bodies]

    is_searched = {
        "optimizer": settings.optimizer.method == "auto",
        "length": False,
        "body": bool(space["body"]),
        "shift": may_shift(workload),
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
