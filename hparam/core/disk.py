"""Recognises a full disk, in whichever library's words it is reported."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hparam.core.errors import HparamError, causes

_WORDS = [*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "disk is full"]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except HparamError:
        raise
    except Exception as error:
        found = [words for cause in causes(error) for words in _WORDS if words in str(cause)]
        if not found:
            raise
        raise HparamError(
            f"There is no room to write to {folder}: {found[0]}. Free some space, and run the "
            "same command again. What was saved before is whole."
        ) from None
