"""Builds a model's C into a library, with the user's compiler, and loads it."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.exporting.c.sources import rendered


def compiler() -> list[str]:
    """Return the command that `CC` and `CFLAGS` give, as for make. Raise if it is not there."""
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(command[0]):
        raise HparamError(
            f"C needs a compiler, to check and to run the model, but there is no {command[0]!r}. "
            "Install gcc or clang, or name yours in the variable CC."
        )
    return [*command, *shlex.split(os.environ.get("CFLAGS", "-O2"))]


def load_library(header: Path) -> ctypes.CDLL:
    """Compile the model of a header. The library has the function `hparam_rows`."""
    header = header.absolute()
    with tempfile.TemporaryDirectory(prefix="hparam-") as scratch:
        caller, library = Path(scratch, "rows.c"), Path(scratch, "model.so")
        caller.write_text(rendered("rows.c", prefix=header.stem))
        files = [str(each) for each in (header.with_suffix(".c"), caller)]
        options = ["-shared", "-fPIC", "-iquote", str(header.parent), "-o", str(library)]
        finished = subprocess.run(
            [*compiler(), *options, *files, "-lm"], capture_output=True, errors="replace"
        )
        if finished.returncode:
            raise ValueError(f"the compiler said {finished.stderr}")
        return ctypes.CDLL(str(library))
