"""What scoring returns."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class HeadScore:
    loss: float
    """What training minimises: standardised squared error, cross-entropy or KL."""
    loss_error: float
    metrics: dict[str, float]
    """NaN where a metric is undefined."""
    standard_errors: dict[str, float]
    """Of each metric, over the independent units."""
    n_rows: int
    """The rows that were given, whether or not they counted."""
    errors_by_step: list[float]
    """For a forecast, the head's error at each step ahead."""
    threshold: float | None
    """The threshold between two classes, if one was chosen or given."""


Scores = dict[str, HeadScore]
