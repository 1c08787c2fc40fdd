"""Optional packages, and what to tell a user who lacks them."""

import importlib.util

from hparam.core.errors import HparamError, listing


def how_to_install(extra: str) -> str:
    return f"In hparam's folder, run: pip install '.[{extra}]'"


def require_extra(extra: str, packages: list[str], needed_by: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise HparamError(
            f"{needed_by} needs {listing(missing)}, which is not installed. {how_to_install(extra)}"
        )
