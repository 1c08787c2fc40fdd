"""The outcome of training a model on one small batch until it knows it by heart."""

from hparam.base.records import Record

MOST_SHARE_LEFT = 0.05


class HeadFit(Record):
    loss: float | None
    """The lowest that was reached, or None if it was never finite."""
    constant_loss: float
    """That of a prediction that ignores the inputs, on the same rows."""

    @property
    def is_memorised(self) -> bool:
        return self.loss is not None and self.loss <= MOST_SHARE_LEFT * self.constant_loss + 1e-6


class OverfitResult(Record):
    n_rows: int
    n_steps: int
    n_contradictions: int
    """Rows that have the inputs of another, but not its targets."""
    heads: dict[str, HeadFit]

    @property
    def is_memorised(self) -> bool:
        return all(head.is_memorised for head in self.heads.values())
