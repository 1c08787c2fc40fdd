"""Shrinks a proposed model that would be over a serving limit, so that no trial is spent on it."""

from collections.abc import Collection, Iterator

from hparam.policy.schedule import Stop
from hparam.space.architecture import Architecture
from hparam.space.dimensions import Point, nearest
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel
from hparam.study.stored import StoredStudy, Trial

_SHRINKING = 0.85
_MIN_USEFUL_WIDTH = 24
_OUTER_LAYERS = 3  # The inputs and the heads stay at any depth, and weigh about as many layers.


def within_limits(point: Point, study: StoredStudy, trials: Collection[Trial]) -> Point:
    """Return the first of ever smaller models that should fit, or else the smallest of all."""
    settings = study.record.settings
    if not (settings.max_parameters or settings.max_latency_ms):
        return point
    for smaller in _ever_smaller(point, study):
        if not _is_over(smaller, study, trials):
            break
    return smaller


def _ever_smaller(point: Point, study: StoredStudy) -> Iterator[Point]:
    """Yield `point`, and then models that each give up a little more of what matters least."""
    space = study.record.settings.space
    dimensions = study.record.search_space.dimensions
    yield point

    def shrunk(name: str, least: int) -> Iterator[Point]:
        nonlocal point
        wanted = int(point[name]) if name in dimensions else 0
        while wanted > least:
            wanted = int(wanted * _SHRINKING)
            point = point | {name: nearest(dimensions[name], wanted)}
            yield point

    yield from shrunk("members", 1)
    yield from shrunk("bins", 7)
    yield from shrunk("embedding_size", 2)
    yield from shrunk("width", _MIN_USEFUL_WIDTH)
    for name, plainest in (("category_encoding", "embedding"), ("embedding", "none")):
        if name in dimensions and name not in space.given():
            point = point | {name: plainest}
            yield point
    yield from shrunk("depth", 1)
    yield from shrunk("width", 1)


def _is_over(point: Point, study: StoredStudy, trials: Collection[Trial]) -> bool:
    """Count a flat model's weights. Judge anything else by the trials that were refused."""
    record, settings = study.record, study.record.settings
    refusals = [Stop.TOO_SLOW, Stop.TOO_LARGE]
    if not settings.code.model and study.statistics.kind == "flat":
        model = FlatModel.of(Architecture(record.data_schema, study.statistics, Params.at(point)))
        if record.n_folds * model.n_parameters > (settings.max_parameters or float("inf")):
            return True
        refusals.remove(Stop.TOO_LARGE)

    for trial in trials:
        if trial.reason in refusals:
            excesses = settings.excesses(trial.n_parameters or 0, trial.latency_ms or 0)
            if (1 + max(excesses.values())) * _rough_size(point) > _rough_size(trial.params):
                return True
    return False


def _rough_size(point: Point) -> int:
    return int(point["members"]) * int(point["width"]) * (int(point["depth"]) + _OUTER_LAYERS)
