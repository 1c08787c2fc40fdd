"""Writes that a reader, or a crash, sees either whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    for path in (draft, *draft.rglob("*")):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    draft.replace(target)


def write_text(target: Path, text: str) -> None:
    with drafting(target) as draft:
        draft.write_text(text, encoding="utf-8")
