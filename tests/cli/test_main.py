import subprocess
import sys

_IMPORT_OPTUNA = """
import sys
from contextlib import nullcontext
from hparam.cli.main import _without_scikit_learn

with {context}():
    import optuna.importance
    optuna.importance.PedAnovaImportanceEvaluator()
print("sklearn" in sys.modules)
"""


def imports_scikit_learn(context):
    command = [sys.executable, "-c", _IMPORT_OPTUNA.format(context=context)]
    return subprocess.check_output(command, text=True).strip() == "True"


def test_scikit_learn_is_hidden_only_for_as_long_as_optuna_would_import_it():
    assert imports_scikit_learn("nullcontext"), "Optuna has changed: remove _without_scikit_learn."
    assert not imports_scikit_learn("_without_scikit_learn")
