"""What a machine may lack, such as optional packages, and what to tell its user."""

import importlib.util
import sys

from hparam.base.errors import HparamError, listing


def how_to_install(extra: str) -> str:
    return f"In hparam's folder, run: pip install '.[{extra}]'"


def require_extra(extra: str, packages: list[str], needed_by: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise HparamError(
            f"{needed_by} needs {listing(missing)}, which is not installed. {how_to_install(extra)}"
        )


def require_posix() -> None:
    """Refuse Windows, which lacks the signals, process groups and flushes that recovery uses."""
    if sys.platform == "win32":
        raise HparamError(
            "hparam runs on Linux and macOS. On Windows it needs WSL: run wsl --install, and "
            "install hparam there."
        )
