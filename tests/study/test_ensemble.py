"""Greedy selection, on predictions whose best mixture is known."""

import numpy as np
import pytest

from hparam.review.study import record_of
from hparam.study.ensemble import choose_ensemble
from hparam.study.folders import StudyFolder
from hparam.study.sample import Sample, save_predictions
from hparam.study.trials import folder_of
from tests import scripted


@pytest.mark.parametrize(
    ("objective", "widths", "perfect"), [("rmse", [10, 20, 30], 0), ("r2", [30, 20, 10], 1)]
)
def test_trials_whose_errors_cancel_are_mixed_in_either_direction(objective, widths, perfect):
    study = scripted.search(
        sampler="grid", prune=False, objective=objective, space={"width": widths}
    )
    folder, record = StudyFolder(study.path), record_of(study)
    (elements,) = Sample.load(folder.sample, record.data_schema).elements
    error, other = np.random.default_rng(0).normal(size=(2, len(elements.targets)))
    for trial, own in zip(study.trials, [error, 5 * other, -2 * error], strict=True):
        trial.model.mkdir()
        save_predictions([elements.targets + own], folder_of(trial).predictions)

    ensemble = choose_ensemble(folder, record, study.trials)

    assert ensemble.weights == pytest.approx({"0": 2 / 3, "2": 1 / 3})
    assert ensemble.validation.value == pytest.approx(perfect, abs=1e-4)
