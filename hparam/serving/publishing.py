"""Publishes models as the next version of an export folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from hparam.core import atomic, quiet
from hparam.core.errors import HparamError
from hparam.serving.signature import SIGNATURE
from hparam.serving.versions import versions_in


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
            version = out / str(max(versions_in(out), default=0) + 1)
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

    quiet.import_tensorflow()
    from hparam.serving.savedmodel import save_ensemble

    save_ensemble(models, folder)
