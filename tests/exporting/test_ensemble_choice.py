"""Greedy selection, on predictions whose best mixture is known."""

from pathlib import Path

import numpy as np
import pytest

from hparam.exporting.ensemble import choose_ensemble
from hparam.study.sample import save_predictions
from hparam.study.stored import StoredStudy
from tests import scripted


@pytest.mark.parametrize(
    ("objective", "widths", "perfect"), [("rmse", [10, 20, 30], 0), ("r2", [30, 20, 10], 1)]
)
def test_trials_whose_errors_cancel_are_mixed_in_either_direction(objective, widths, perfect):
    scripted.search(sampler="grid", prune=False, objective=objective, space={"width": widths})
    study = StoredStudy.find(Path("study"))
    (elements,) = study.sample.elements
    error, other = np.random.default_rng(0).normal(size=(2, len(elements.targets)))
    for trial, own in zip(study.trials, [error, 5 * other, -2 * error], strict=True):
        trial.model.mkdir()
        save_predictions([elements.targets + own], study.files(trial).predictions)

    ensemble = choose_ensemble(study)

    assert ensemble.weights == pytest.approx({"0": 2 / 3, "2": 1 / 3})
    assert ensemble.validation.value == pytest.approx(perfect, abs=1e-4)
