"""The first trial and the space around it, scaled to the size and the shape of the data."""

from hparam.core.dimensions import Dimension, Range
from hparam.core.space import DEFAULT_SPACE, Embedding, Params
from hparam.core.statistics import Statistics

# Beyond this many rows, a small net no longer overfits, and what guards against that only costs.
_PLENTY_OF_ROWS = 300_000


def first_params(statistics: Statistics, n_rows: int) -> Params:
    embedding = _embedding(statistics)

    # On a grid each weight is used once per position, so a narrow body costs as a wide MLP does.
    if statistics.has_mixer:
        width = _width(2.2 * n_rows**0.25, low=16, high=64)
        return Params(width=width, learning_rate=6e-3, dropout=0.0, embedding=embedding)
    if statistics.has_grid:
        width = _width(1.1 * n_rows**0.25, low=16, high=32)
        return Params(width=width, dropout=0.25, embedding=embedding)

    if n_rows > _PLENTY_OF_ROWS:
        width = _width(9 * n_rows**0.25, low=192, high=384)
        return Params(width=width, dropout=0.0, embedding=embedding)

    return Params(
        depth=2,
        width=_width(9 * n_rows**0.25, low=48, high=192),
        weight_decay=0.3,
        dropout=0.2,
        embedding=embedding,
        members=4,
    )


def space_around(
    first: Params, statistics: Statistics, *, is_built_in: bool
) -> dict[str, Dimension]:
    """Parameters that can make no difference to the model are fixed."""
    space = DEFAULT_SPACE | {"width": Range(low=first.width // 4, high=2 * first.width, log=True)}
    if first.embedding == "none" or not is_built_in:
        space["embedding"] = ["none"]
    if statistics.has_grid or not is_built_in:
        space["members"] = [1]
    return space


def _embedding(statistics: Statistics) -> Embedding:
    return "piecewise" if any(each.knots for each in statistics.inputs.values()) else "none"


def _width(wanted: float, *, low: int, high: int) -> int:
    """Matrix products run fastest on multiples of 16."""
    return 16 * round(min(max(wanted, low), high) / 16)
