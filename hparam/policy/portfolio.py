"""The configurations that a search on a table starts with.

benchmarks/portfolio.py chose them, each as the one that most improved an ensemble of those before.
"""

from hparam.settings.space import Point

REFERENCE_WIDTH = 64
"""The widths below are for data whose default width is this, and are scaled with it."""

PORTFOLIO: list[Point] = [
    dict(
        depth=3,
        width=64,
        activation="relu",
        learning_rate=0.01,
        weight_decay=0.05,
        dropout=0.1,
        embedding="piecewise",
        members=1,
        optimizer="muon",
        bins=31,
    ),
]
