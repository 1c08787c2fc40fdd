"""Brings what earlier releases stored up to date, so that the rest knows one format.

Each module `to_N` turns the values of an earlier file into those of format N. This happens in
memory: a file changes only when it is saved for some other reason.
"""

from pathlib import Path

from hparam.migrations import to_5
from hparam.migrations.values import Values, without

FORMAT = 5
"""The version of everything that is stored."""


def upgrade(values: Values, path: Path) -> Values:
    """Return the values that were read from `path` as today's format has them, without `format`.

    Raises ValueError, with the cause, if they are too damaged for that.
    """
    try:
        if values.get("format", 1) < 5:
            values = to_5.upgrade(values, path)
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from error
    except (IndexError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ValueError("it is damaged") from error
    return without(values, "format")
