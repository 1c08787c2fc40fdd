"""The configurations that a search on a table starts with.

benchmarks/replay.py chose them, each as the one that most improved an ensemble of those before.
"""

from hparam.space.dimensions import Point

_NAMES = (
    *("depth", "width", "members", "activation"),
    *("optimizer", "learning_rate", "weight_decay", "dropout", "category_dropout"),
    *("embedding", "embedding_size", "bins", "frequency"),
)
_VALUES: list[tuple[int | float | str, ...]] = [
    (3, 128, 2, "silu", "muon", 0.02, 0.2, 0.15, 0.05, "piecewise", 4, 31, 0.3),
]

PORTFOLIO: list[Point] = [dict(zip(_NAMES, values, strict=True)) for values in _VALUES]
"""The widths are for a model without folds. With eight folds, they are halved."""
