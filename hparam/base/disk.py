"""Recognises a full disk, in whichever library's words it is reported."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hparam.base.errors import HparamError, causes

_CAUSES = {
    os.strerror(code): os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
}
_CAUSES |= dict.fromkeys(["disk is full", " requested and "], "the disk is full")  # SQLite, numpy


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except HparamError:
        raise
    except Exception as error:
        found = [
            cause for x in causes(error) for words, cause in _CAUSES.items() if words in str(x)
        ]
        if not found:
            raise
        raise HparamError(
            f"There is no room to write to {folder}: {found[0]}. Free some space, and run the "
            "same command again. What was saved before is whole."
        ) from None
