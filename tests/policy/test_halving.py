import numpy as np
import optuna
import pytest

from hparam.policy.halving import Halving


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_verdicts_are_optunas_and_can_be_asked_for_twice(direction):
    pruner = optuna.pruners.SuccessiveHalvingPruner(2, 3)
    study = optuna.create_study(direction=direction, pruner=pruner)
    halving = Halving(2, maximize=direction == "maximize")
    random = np.random.default_rng(0)
    verdicts = []

    for number in range(60):
        trial = study.ask()
        for rows_seen in range(20):
            value = float(random.integers(10))
            trial.report(value, rows_seen)
            halving.enter(number, rows_seen, value)
            verdicts.append(trial.should_prune())
            assert (
                halving.lags(number, rows_seen) == halving.lags(number, rows_seen) == verdicts[-1]
            )
            if verdicts[-1]:
                break
    assert 30 < sum(verdicts) < 60
