"""The models that a search starts with, for each kind of data. `recipes.py` says which apply."""

from hparam.space.dimensions import Point

USUAL: Point = {
    "depth": 3,
    "width": 32,
    "members": 1,
    "activation": "relu",
    "optimizer": "muon",
    "learning_rate": 5e-3,
    "weight_decay": 0.05,
    "embedding": "piecewise",
    "embedding_size": 8,
    "bins": 31,
    "frequency": 0.3,
    "mixing": "shared",
    **dict.fromkeys(["dropout", "category_dropout", "label_smoothing"], 0.0),
    **dict.fromkeys(["shift", "scaling", "noise"], 0.0),
}
"""What a model has, unless it says otherwise below."""

_NAMES = (
    *("depth", "width", "members", "activation"),
    *("optimizer", "learning_rate", "weight_decay", "dropout", "category_dropout"),
    *("embedding", "embedding_size", "bins", "frequency"),
)
_VALUES: list[tuple[int | float | str, ...]] = [
    (3, 128, 2, "gelu", "muon", 0.027, 0.094, 0.2, 0.05, "piecewise", 4, 31, 0.79),
    (2, 128, 2, "elu", "muon", 0.021, 0.39, 0.2, 0.05, "none", 4, 63, 0.63),
    (3, 64, 4, "relu", "adamw", 0.011, 0.035, 0.0, 0.0, "piecewise", 4, 63, 0.15),
    (4, 128, 2, "relu", "muon", 0.011, 0.16, 0.2, 0.0, "piecewise", 4, 31, 0.6),
    # These two gain most from long training: one if targets are noisy, and one if they are exact.
    # The slow learner comes first, since a screening can already show the other's worth.
    (2, 128, 4, "gelu", "muon", 0.01, 0.15, 0.2, 0.15, "piecewise", 4, 255, 0.52),
    (3, 128, 2, "silu", "muon", 0.016, 0.012, 0.0, 0.0, "fourier", 4, 63, 0.48),
]
FOR_TABLES: list[Point] = [dict(zip(_NAMES, values, strict=True)) for values in _VALUES]
"""Models that complement each other in an ensemble. docs/benchmarks.md says how they were found.

The widths are for a model without folds. With eight folds, they are halved.
"""

SMALL_MLP: Point = {
    "depth": 2,
    "width": 64,
    "members": 4,
    "optimizer": "adamw",
    "learning_rate": 3e-3,
    "weight_decay": 0.3,
    "dropout": 0.2,
}
LARGE_MLP: Point = {
    "width": 256,
    "members": 1,
    "learning_rate": 6e-3,
    "weight_decay": 0.01,
    "dropout": 0.0,
    "category_dropout": 0.0,
    "embedding_size": 2,
}

SMALL_MIXER: Point = {"width": 20, "learning_rate": 4e-3, "weight_decay": 0.08, "dropout": 0.1}
LARGE_MIXER: Point = {"depth": 5, "width": 96, "dropout": 0.0}

SMALL_IMAGE: Point = {"width": 16, "optimizer": "adamw", "learning_rate": 3e-3, "dropout": 0.25}
LARGE_IMAGE: Point = {"width": 32}

SMALL_GRID: Point = {"dropout": 0.1, "label_smoothing": 0.05}
LARGE_GRID: Point = {
    "learning_rate": 3e-3,
    "weight_decay": 0.05,
    "dropout": 0.0,
    "label_smoothing": 0.0,
}

AUGMENTED: Point = {"shift": 0.5, "scaling": 0.1}
"""How the signals of a conv net are varied."""
