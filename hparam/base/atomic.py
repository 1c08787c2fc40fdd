"""Writes that a reader, or a crash, sees either whole or not at all."""

import ctypes
import errno
import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hparam.base import permissions
from hparam.base.errors import HparamError, causes

_NO_ROOM = {text: text for text in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))}
_NO_ROOM |= dict.fromkeys(["disk is full", " requested and "], "the disk is full")  # SQLite, numpy
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE.
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full disk, however a library reports it, into a HparamError."""
    try:
        yield
    except HparamError:
        raise
    except Exception as error:
        text = " ".join(map(str, causes(error)))
        found = [cause for words, cause in _NO_ROOM.items() if words in text]
        if not found:
            raise
        raise HparamError(
            f"There is no room to write to {folder}: {found[0]}. Free some space, and run the "
            "same command again. What was saved before is whole."
        ) from None


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yield an unused, hidden path next to `target`, and remove whatever is left at it."""
    scratch = target.with_name(f".{target.name}.{_HOST}-{os.getpid()}-{secrets.token_hex(4)}.draft")
    with writing_to(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(target.parent)
        try:
            yield scratch
        except OSError as error:  # The user has never heard of the draft.
            if str(error.filename).startswith(str(scratch)):
                error.filename, error.filename2 = str(target), None
            raise
        finally:
            with suppress(OSError):  # NFS keeps open files. A later write removes the rest.
                remove(scratch)


@contextmanager
def folder_if_used(path: Path) -> Iterator[None]:
    """Make a folder and its parents. Afterwards, remove the new ones that are still empty."""
    created = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for each in created:
                each.rmdir()


def is_draft(path: Path) -> bool:
    return path.match(".*.*-*-*.draft")


def _remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts of killed processes. A draft's name has its host and its process id."""
    for draft in folder.glob(f".*.{_HOST}-*-*.draft"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(draft.name.split("-")[-2])):
                remove(draft)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at. It becomes `target` if nothing is raised.

    Its permissions are no wider than those of a file that it replaces.
    """
    with scratch_beside(target) as draft:
        yield draft
        if target.is_file():
            permissions.restrict(draft, [target])
        commit(draft, target)


def commit(draft: Path, target: Path) -> None:
    """Flush a file or a folder to the disk, then rename it. It never replaces a full folder."""
    _flush(draft, *draft.rglob("*"))
    rename(draft, target)


def rename(source: Path, target: Path) -> None:
    """Rename, and flush the folder so that the new name survives a power cut."""
    source.replace(target)
    _flush(target.parent)


def swap(draft: Path, target: Path) -> None:
    """Flush a folder and exchange it with an existing one, in one step where the system can."""
    _flush(draft, *draft.rglob("*"))
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if not exchange or exchange(_HERE, bytes(draft), _HERE, bytes(target), _EXCHANGE) != 0:
        with scratch_beside(target) as old:
            target.replace(old)
            try:
                draft.replace(target)
            finally:
                old.replace(draft if target.exists() else target)
    _flush(target.parent)


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not path.is_dir():  # Some network file systems cannot flush a folder.
                raise
        finally:
            os.close(descriptor)


def write_text(target: Path, text: str) -> None:
    with drafting(target) as draft:
        draft.write_text(text, encoding="utf-8")
