"""Keeps the copies of a user's rows as private as the files that they came from."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path


def restrict(copy: Path, sources: Iterable[Path]) -> None:
    """Close a file, or a folder and all in it, to those whose permissions bar them from a source.

    It never opens anything, and follows no link within the folder.
    """
    group, closed = copy.stat().st_gid, 0
    for source in sources:
        closed |= _closed_to(source.stat(), group)
    if not closed:
        return

    for path in (copy, *(inner for inner in copy.rglob("*") if not inner.is_symlink())):
        mode = path.stat().st_mode
        if mode & closed:
            path.chmod(stat.S_IMODE(mode) & ~closed)


def _closed_to(source: os.stat_result, group: int) -> int:
    """Return the permission bits that a copy in `group` must not have."""
    others_read, group_reads = source.st_mode & stat.S_IROTH, source.st_mode & stat.S_IRGRP
    if others_read and group_reads:
        return 0
    is_same_group = source.st_gid == group
    return stat.S_IRWXO if group_reads and is_same_group else stat.S_IRWXO | stat.S_IRWXG
