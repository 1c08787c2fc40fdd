"""What a long training has taken in of data that keeps arriving, and the credit that earns."""

from dataclasses import dataclass

from hparam.settings.settings import TrainSettings


@dataclass(frozen=True, slots=True)
class SplitDigest:
    """Tells whether a split is still the one that was seen, perhaps with rows appended."""

    n_rows: int
    digest: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FollowState:
    path: str
    """With every link followed."""
    marks: dict[str, SplitDigest]
    """By split."""
    origin: int = 0
    """The rows that had been trained when the training split last changed."""
    allowed_rows: int = 0
    """The rows trained at which the credit is spent."""


def allowed_after(
    allowed_rows: int, *, rows_seen: int, n_new: int, n_rows: int, settings: TrainSettings
) -> int:
    """Return `allowed_rows` once `n_new` rows have come, to make `n_rows` in all."""
    credit = max(allowed_rows - rows_seen, 0) + settings.rows_per_new_row * n_new
    return rows_seen + round(min(credit, settings.max_credit or settings.rows_per_new_row * n_rows))
