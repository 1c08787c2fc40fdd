"""An export folder: numbered versions, as TensorFlow Serving expects to find them."""

from pathlib import Path

from hparam.base.errors import HparamError
from hparam.export.signature import SIGNATURE


def newest_version(path: Path) -> Path:
    """Return `path` if it is one exported model, and otherwise its newest version."""
    if (path / SIGNATURE).is_file():
        return path

    versions = versions_in(path) if path.is_dir() else {}
    if not versions:
        cause = "holds neither a study nor an exported model" if path.exists() else "does not exist"
        raise HparamError(f"{path} {cause}. Give a study folder, or one that hparam export wrote.")
    return versions[max(versions)]


def versions_in(folder: Path) -> dict[int, Path]:
    return {int(child.name): child for child in folder.iterdir() if child.name.isdecimal()}
