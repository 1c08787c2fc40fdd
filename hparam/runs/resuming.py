"""Refuses to resume a run with other settings, targets or another table than it began with."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hparam.base.errors import HparamError, listing, option
from hparam.runs.request import Request, require_functions
from hparam.study.folders import RunFolder
from hparam.study.records import RunRecord

AnyRunRecord = TypeVar("AnyRunRecord", bound=RunRecord)

_MAY_CHANGE = {
    *("trials", "time", "stop_after_stale_trials", "train"),
    *("workers", "devices", "gpu"),
    *("checkpoint_interval", "hang_timeout", "tensorboard"),
}
"""The settings that may differ when a run is resumed."""


def resumed_record(folder: RunFolder, stored: AnyRunRecord, request: Request) -> AnyRunRecord:
    """Return the record to resume with: with the present limits, and the data's present path."""
    settings = request.overrides.applied(stored.settings)
    before = stored.settings.model_dump(exclude=_MAY_CHANGE)
    now = settings.model_dump(exclude=_MAY_CHANGE)
    if changes := list(_describe_changes(before, now)):
        raise HparamError(
            f"{folder} was started with other settings: {listing(changes)}. Its results would not "
            f"be comparable. Leave the change out, {folder.start_another}."
        )
    require_functions(settings, request.overrides, folder)
    if request.targets and request.targets != stored.targets:
        raise HparamError(
            f"{folder} was started for {listing(stored.data_schema.heads)}, not for "
            f"{listing(request.targets)}. Leave out {option('target')}, {folder.start_another}."
        )

    # A run has its own copy of a table, so the table itself is compared only if it is named.
    data = request.data or Path(stored.data)
    is_given = request.rows is not None or (request.data and stored.table_digest)
    if is_given and request.digest != stored.table_digest:
        raise HparamError(
            f"{request.data or 'This'} is not the table that {folder} was started on. Leave out "
            f"{option('data')} to resume with the stored copy of that table, "
            f"{folder.start_another}."
        )
    return stored.model_copy(update={"settings": settings, "data": str(data.absolute())})


def _describe_changes(
    before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    for key in dict.fromkeys([*before, *now]):
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _describe_changes(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {'unset' if old is None else repr(old)} and is now {new!r}"
