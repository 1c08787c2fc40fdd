"""Brings what earlier releases stored up to date, so that the rest knows one format.

Each module `to_N` turns the values of an earlier file into those of format N. This happens in
memory: a file changes only when it is saved for some other reason.
"""

from collections.abc import Callable

from hparam.migrations import to_5
from hparam.migrations.values import Values

FORMAT = 5
"""The version of everything that is stored."""

_STEPS = {5: to_5.upgrade}


def upgrade(name: str, values: Values, stored_format: int, read: Callable[[str], Values]) -> Values:
    """Return the values of the file called `name`, as today's format has them.

    `read` returns the stored values of another file in the same folder, or {} if it is unreadable.
    Damaged values may raise a LookupError, a TypeError, an AttributeError or a ValueError.
    """
    for next_format, step in _STEPS.items():
        if stored_format < next_format:
            values = step(name, values, read)
    return values
