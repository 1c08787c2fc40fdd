"""What the user asked of a search or a long training."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hparam.base.errors import HparamError, listing, option
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings
from hparam.study.folders import RunFolder

if TYPE_CHECKING:
    from hparam.ingest.sources import Source


@dataclass(frozen=True)
class Request:
    """What the user asked for this time. An existing run supplies the rest."""

    data: Path | None
    targets: list[str]
    overrides: Overrides
    parent: Path | None = None
    """An earlier study, from which a new run inherits what is not given."""
    rows: "Source | None" = None
    """A DataFrame or a dict of arrays, in place of `data`."""

    @cached_property
    def digest(self) -> str | None:
        """The hash of the rows or the table that were given, if any were."""
        if self.rows is not None:
            return _digest_of_rows(self.rows)
        if self.data is None or self.data.is_dir():
            return None
        return digest_of(self.data)


def require_functions(settings: Settings, overrides: Overrides, owner: Path | RunFolder) -> None:
    """Refuse to run stored settings that name user functions, unless the user names them again."""
    if absent := [name for name in settings.code.names if name not in overrides.functions.sources]:
        raise HparamError(
            f"{owner} trains with {listing(absent)}, and hparam never runs code by itself. Name "
            f"the functions again, as before: with {option('config')}, with {option('settings')}, "
            "or as Python arguments."
        )


def digest_of(table: Path) -> str:
    """Return a hash of a table's file, to recognise it later."""
    try:
        with table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise HparamError(f"Cannot read {table}: {error.strerror}. Check the path.") from None


def _digest_of_rows(rows: Any) -> str:
    """Return a hash of the names, types and values of a DataFrame or a dict of arrays."""
    import pandas as pd

    from hparam.ingest.arrays.values import as_array

    digest = hashlib.sha256()
    for name, given in rows.items():
        values = flat = given
        if not isinstance(given, pd.Series):
            values = as_array(given)
            flat = pd.Series(values.ravel(), copy=False)
        hashes = pd.util.hash_pandas_object(flat, index=False, categorize=False)
        digest.update(repr((name, str(values.dtype), values.shape)).encode())
        digest.update(hashes.to_numpy().data)
    return digest.hexdigest()
