"""Sets studies side by side, and says whether their scores are from the same rows."""

from collections.abc import Sequence

from hparam.base.records import Record
from hparam.review.summary import Summary, summarise
from hparam.study.stored import StoredStudy


class Comparison(Record):
    """What `hparam show A B` says."""

    same_data: bool
    same_split: bool
    studies: list[Summary]


def compare(studies: Sequence[StoredStudy]) -> Comparison:
    first, *others = studies
    return Comparison(
        same_data=all(_has_same_data(first, other) for other in others),
        same_split=all(_held_out_targets(first) == _held_out_targets(x) for x in others),
        studies=[summarise(study) for study in studies],
    )


def _has_same_data(one: StoredStudy, other: StoredStudy) -> bool:
    """Return whether both began with the same table, or with data sets of the same arrays."""
    digest = one.record.table_digest
    is_same_table = digest is not None and digest == other.record.table_digest
    return is_same_table or _splits(one) == _splits(other)


def _splits(study: StoredStudy) -> dict[str, str]:
    return {part: x for part, x in study.record.fingerprint.items() if part.endswith(" split")}


def _held_out_targets(study: StoredStudy) -> dict[str, str]:
    """Return the hashes of the held-out targets. Those tell the rows, whatever the inputs."""
    arrays = [head.array for head in study.record.data_schema.heads.values()]
    parts = [f"{x!r} in the {split} split" for x in arrays for split in ("validation", "test")]
    return {part: digest for part, digest in _splits(study).items() if part in parts}
