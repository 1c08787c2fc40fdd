"""An export folder: numbered versions, as TensorFlow Serving expects to find them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from hparam.core import atomic
from hparam.core.errors import HparamError
from hparam.serving.signature import SIGNATURE
from hparam.training import runtime


def publish(models: Mapping[Path, float], out: Path) -> Path:
    """Make a weighted mean of models the next version of `out`. No reader sees part of one."""
    for model in models:
        if not (model / SIGNATURE).is_file():
            raise HparamError(
                f"The model at {model} is gone. Restore it, or choose another --trial."
            )
    if out.is_file():
        raise HparamError(f"{out} is a file. Give --out a folder to hold the versions.")

    with atomic.scratch_beside(out / "version") as draft:
        _write(models, draft)
        while True:
            version = out / str(max(_versions(out), default=0) + 1)
            try:
                atomic.commit(draft, version)
                return version
            except OSError:
                if not version.exists():  # Otherwise another export has just taken the number.
                    raise


def _write(models: Mapping[Path, float], folder: Path) -> None:
    if len(models) == 1:
        shutil.copytree(next(iter(models)), folder)
        return

    runtime.start_quietly()
    from hparam.serving.savedmodel import save_ensemble

    save_ensemble(models, folder)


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
