"""Turn arrays on disk into the best small neural net for them, ready to serve."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hparam.api.public import (
        HparamError,
        Study,
        Trial,
        evaluate,
        export,
        load_study,
        overfit,
        predict,
        prepare,
        report,
        search,
        train,
    )

__all__ = [
    "HparamError",
    "Study",
    "Trial",
    "evaluate",
    "export",
    "load_study",
    "overfit",
    "predict",
    "prepare",
    "report",
    "search",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that workers and `--help` do not pay for Optuna and pandas.
    if name not in __all__:
        raise AttributeError(f"module 'hparam' has no attribute {name!r}")
    from hparam.base.errors import require_posix

    require_posix()
    from hparam.api import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return __all__
