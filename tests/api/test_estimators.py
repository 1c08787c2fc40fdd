"""The estimators, as people use them. benchmarks/estimators.py runs scikit-learn's checks."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hparam
from tests import builders

QUICK = {"trials": 1, "settings": {"folds": 1, "schedule.max_epochs": 30}}


def test_a_classifier_reads_a_table_survives_pickle_and_leaves_no_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    rows = builders.houses(300).set_index(np.arange(300)[::-1])
    inputs, towns = rows.drop(columns="class"), rows["class"]
    weights = np.where(towns == "Cork", 0, 1)

    model = hparam.HparamClassifier(**QUICK).fit(inputs, towns, sample_weight=weights)
    probabilities = model.predict_proba(inputs)
    copy = pickle.loads(pickle.dumps(model))

    assert list(model.classes_) == ["Bern", "Cork", "Århus"]
    assert "Cork" not in copy.predict(inputs)
    assert copy.score(inputs, towns, weights) > 0.9
    np.testing.assert_array_equal(copy.predict_proba(inputs), probabilities)
    assert [
        path.name for path in Path().iterdir() if path.is_dir() and "pycache" not in path.name
    ] == []


@pytest.mark.slow
def test_a_regressor_is_cross_validated_in_a_pipeline():
    x = np.random.default_rng(0).normal(size=(400, 3))
    pipeline = make_pipeline(StandardScaler(), hparam.HparamRegressor(**QUICK))
    assert cross_val_score(pipeline, x, x[:, 0] - np.abs(x[:, 1]), cv=2).min() > 0.8
