"""Turn arrays on disk into the best small neural net for them, ready to serve."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hparam.api.estimators import HparamClassifier as HparamClassifier
    from hparam.api.estimators import HparamRegressor as HparamRegressor
    from hparam.api.public import (
        HparamError,
        Model,
        Study,
        Trial,
        evaluate,
        explain,
        export,
        load_model,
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
    "Model",
    "Study",
    "Trial",
    "evaluate",
    "explain",
    "export",
    "load_model",
    "load_study",
    "overfit",
    "predict",
    "prepare",
    "report",
    "search",
    "train",
]
_ESTIMATORS = ["HparamClassifier", "HparamRegressor"]
"""Public too. They need scikit-learn, which `from hparam import *` should not."""


def __getattr__(name: str) -> Any:
    # On first use, so that workers and `--help` do not pay for Optuna and pandas.
    if name not in (*__all__, *_ESTIMATORS):
        raise AttributeError(f"module 'hparam' has no attribute {name!r}")
    from hparam.base.errors import require_extra, require_posix

    require_posix()
    if name in _ESTIMATORS:
        require_extra("sklearn", ["sklearn"], name)
        from hparam.api import estimators

        return getattr(estimators, name)
    from hparam.api import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return __all__
