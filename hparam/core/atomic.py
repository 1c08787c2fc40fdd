"""Writes that a reader, or a crash, sees either whole or not at all."""

import ctypes
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield an unused, hidden path next to `target`, and remove whatever is left at it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.draft")
    try:
        yield scratch
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        else:
            scratch.unlink(missing_ok=True)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It becomes `target` if nothing is raised."""
    with scratch_beside(target) as draft:
        yield draft
        commit(draft, target)


def commit(draft: Path, target: Path) -> None:
    """Flush a file or a folder to the disk, then rename it. A full folder is never replaced."""
    _flush(draft)
    draft.replace(target)


def swap(draft: Path, target: Path) -> None:
    """Flush a folder, and exchange it with a full one: in one step, where the system can."""
    _flush(draft)
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(_HERE, bytes(draft), _HERE, bytes(target), _EXCHANGE) == 0:
        return

    with scratch_beside(target) as old:
        target.replace(old)
        try:
            draft.replace(target)
        finally:
            old.replace(draft if target.exists() else target)


def _flush(draft: Path) -> None:
    for path in (draft, *draft.rglob("*")):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def write_text(target: Path, text: str) -> None:
    with drafting(target) as draft:
        draft.write_text(text, encoding="utf-8")
