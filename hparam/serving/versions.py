"""An export folder: numbered versions, as TensorFlow Serving expects to find them."""

import shutil
from pathlib import Path

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.serving.signature import SIGNATURE


def publish(model: Path, out: Path) -> Path:
    """Copy a model to the next version of `out`. A reader never sees part of a version."""
    if not (model / SIGNATURE).is_file():
        raise HparamError(f"The model at {model} is gone. Restore it, or choose another --trial.")
    if out.is_file():
        raise HparamError(f"{out} is a file. Give --out a folder to hold the versions.")

    with atomic.scratch_beside(out / "version") as draft:
        shutil.copytree(model, draft)
        while True:
            version = out / str(max(_versions(out), default=0) + 1)
            try:
                atomic.commit(draft, version)
                return version
            except OSError:
                if not version.exists():  # Otherwise another export has just taken the number.
                    raise


def newest_version(path: Path) -> Path:
    """Return `path` if it is one exported model, and otherwise its newest version."""
    if (path / SIGNATURE).is_file():
        return path

    versions = _versions(path) if path.is_dir() else {}
    if not versions:
        cause = "holds neither a study nor an exported model" if path.exists() else "does not exist"
        raise HparamError(f"{path} {cause}. Give a study folder, or one that hparam export wrote.")
    return versions[max(versions)]


def _versions(folder: Path) -> dict[int, Path]:
    return {int(child.name): child for child in folder.iterdir() if child.name.isdecimal()}
