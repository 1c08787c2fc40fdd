"""Refuses settings that do not fit the work that they are to carry on."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hparam.base.errors import HparamError, listing, suggestion
from hparam.schema.schema import Schema
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.study.data_changes import RunFolder

_MAY_CHANGE = {
    *("trials", "time", "train"),
    *("workers", "devices", "gpu"),
    *("checkpoint_interval", "hang_timeout", "tensorboard"),
}


def require_same_settings(stored: Settings, given: Settings, folder: RunFolder) -> None:
    before, now = (each.model_dump(exclude=_MAY_CHANGE) for each in (stored, given))
    if changes := list(_changes(before, now)):
        raise HparamError(
            f"{folder} was started with other settings: {listing(changes)}. Its results would not "
            f"be comparable. Leave the change out, {folder.START_ANOTHER}."
        )


def require_functions(settings: Settings, overrides: Overrides, place: Path | RunFolder) -> None:
    if absent := [name for name in settings.code.names if name not in overrides.functions.sources]:
        raise HparamError(
            f"{place} trains with {listing(absent)}, and hparam never runs code by itself. "
            "Name the functions again, as before: with --config, with --set, or in Python."
        )


def require_heads(settings: Settings, schema: Schema) -> None:
    if unknown := settings.code.losses.keys() - schema.heads.keys():
        head = min(unknown)
        cure = suggestion(head, schema.heads)
        raise HparamError(f"code.losses names {head!r}, which is not a head of the data. {cure}")


def _changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*before, *now]):
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _changes(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {'unset' if old is None else repr(old)} and is now {new!r}"
