"""The configurations that a search on a table starts with.

benchmarks/portfolio.py chose them, each as the one that most improved an ensemble of those before.
"""

from hparam.space.dimensions import Point

REFERENCE_ROWS, REFERENCE_WIDTH = 4000, 64
"""The bins and the widths below suit a table of so many rows, and whose usual width is this."""

_NAMES = (
    *("depth", "width", "members", "activation"),
    *("optimizer", "learning_rate", "weight_decay", "dropout", "category_dropout"),
    *("embedding", "embedding_size", "bins", "frequency"),
)
_VALUES: list[tuple[int | float | str, ...]] = [
    (3, 32, 8, "relu", "adamw", 0.02, 0.04, 0.1, 0.0, "piecewise", 2, 15, 0.3),
    (3, 48, 2, "silu", "adamw", 0.01, 0.03, 0.0, 0.0, "piecewise", 4, 31, 0.5),
    (3, 64, 2, "gelu", "muon", 0.02, 0.05, 0.35, 0.0, "fourier", 8, 7, 0.2),
    (3, 64, 2, "elu", "muon", 0.008, 0.1, 0.0, 0.25, "piecewise", 4, 63, 0.3),
    (4, 96, 4, "elu", "adamw", 0.03, 0.4, 0.35, 0.0, "piecewise", 4, 15, 0.5),
    (3, 48, 1, "gelu", "adamw", 0.03, 0.2, 0.2, 0.1, "fourier", 8, 7, 0.5),
    (3, 96, 4, "elu", "adamw", 0.03, 0.07, 0.0, 0.25, "piecewise", 2, 63, 0.6),
    (4, 32, 8, "gelu", "muon", 0.007, 0.001, 0.0, 0.0, "piecewise", 4, 63, 0.5),
    (3, 32, 8, "silu", "adamw", 0.04, 0.07, 0.35, 0.0, "piecewise", 4, 31, 0.2),
    (4, 48, 2, "relu", "muon", 0.008, 0.05, 0.0, 0.0, "fourier", 2, 7, 0.4),
]

PORTFOLIO: list[Point] = [dict(zip(_NAMES, values, strict=True)) for values in _VALUES]
