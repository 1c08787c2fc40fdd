"""Runs scikit-learn's own checks on an estimator. Each of their many fits is a real search.

python benchmarks/estimators.py HparamClassifier|HparamRegressor
"""

import argparse
import sys
from collections import Counter

from commands import report
from sklearn.utils.estimator_checks import check_estimator

import hparam

EXPECTED_TO_FAIL = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating a row changes the split and the batches, and so the model. Its weight does not."
    ),
    "check_methods_subset_invariance": (
        "Models compute in float32, whose last digit depends on the batch. The check allows 1e-7."
    ),
    "check_methods_sample_order_invariance": (
        "On some processors, that digit also depends on a row's place in the batch."
    ),
}
QUICK = {"folds": 1, "schedule.max_epochs": 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=["HparamClassifier", "HparamRegressor"])
    name = parser.parse_args().name

    def note(*, check_name: str, status: str, exception: Exception | None, **_: object) -> None:
        if status != "passed":
            report(check=check_name, status=status, cause=repr(exception)[:400])

    results = check_estimator(
        getattr(hparam, name)(trials=1, workers=1, settings=QUICK),
        expected_failed_checks=EXPECTED_TO_FAIL,
        on_fail=None,
        on_skip=None,
        callback=note,
    )
    counts = Counter(result["status"] for result in results)
    report(estimator=name, **counts)
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
