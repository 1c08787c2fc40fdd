"""The estimators, as people use them. benchmarks/estimators.py runs scikit-learn's checks."""

import pickle
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hparam
from hparam.data.dataset import open_dataset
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

    with pytest.raises(ValueError, match="'Age'"):
        model.predict(inputs.assign(Age="old"))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.fit(inputs, ["yes", "no"])
    with pytest.raises(NotFittedError):
        model.predict(inputs)
    assert not [name for name in vars(model) if name.endswith("_")]


def begun(estimator, x, y, **arguments):
    """Return the record and the stored rows of the search that a fit begins."""
    found = []

    def stop(study, _):
        dataset = open_dataset(study.dataset_path)
        found.extend([study.record, {n: next(x.blocks()) for n, x in dataset.splits.items()}])
        raise KeyboardInterrupt

    with (
        mock.patch("hparam.searching.run.recovered", stop),
        pytest.raises(KeyboardInterrupt),
    ):
        estimator.fit(x, y, **arguments)
    return found


def noise(n_rows=120):
    x = np.random.default_rng(0).normal(size=(n_rows, 3))
    return x, x[:, 0] + x[:, 1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({}, 1), ({"n_jobs": 3}, 3), ({"workers": 5}, 5), ({"settings": {"workers": 4}}, 4)],
)
def test_a_fit_has_one_worker_unless_it_is_given_more(arguments, expected):
    record, _ = begun(hparam.HparamRegressor(**arguments), *noise())
    assert record.settings.workers == expected


def test_a_random_state_gives_the_seed_and_one_weight_is_every_rows():
    estimator = hparam.HparamRegressor(random_state=np.random.RandomState(7))
    record, rows = begun(estimator, *noise(), sample_weight=2.5)

    assert record.settings.seed == np.random.RandomState(7).randint(2**31 - 1)
    assert set(rows["training"][record.data_schema.row_weights]) == {2.5}


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_groups_are_held_out_whole_and_are_no_input(form):
    x, _ = noise()
    patients = np.arange(len(x)) % 30
    names = [f"patient {number}" for number in patients]
    record, rows = begun(hparam.HparamRegressor(), form(x), patients, groups=names)

    schema = record.data_schema
    training, validation = (set(split[schema.heads["y"].array]) for split in rows.values())
    assert (len(training | validation), training & validation) == (30, set())
    assert sum(schema.arrays[name].size for name in schema.inputs) == 3


def test_a_counting_column_stays_an_input_and_the_target_gets_a_plain_name():
    x, _ = noise()
    table = pd.DataFrame({"day": np.arange(len(x)), "y": x[:, 0]})
    record, _ = begun(hparam.HparamRegressor(), table, table["day"] / 2 + table["y"])

    schema = record.data_schema
    assert [schema.arrays[name].columns for name in schema.inputs] == [["day", "y"]]
    assert list(schema.heads) == ["y_"]


def test_the_positive_class_is_the_later_one_even_if_it_is_the_commoner():
    x, _ = noise()
    labels = np.where(x[:, 0] > 0.8, "fraud", "legit")
    record, rows = begun(hparam.HparamClassifier(), pd.DataFrame(x), labels)

    head = record.data_schema.heads["y"]
    assert head.classes == ["0", "1"]
    assert rows["training"][head.array].mean() > 0.6


@pytest.mark.slow
def test_a_regressor_is_cross_validated_in_a_pipeline():
    x = np.random.default_rng(0).normal(size=(400, 3))
    pipeline = make_pipeline(StandardScaler(), hparam.HparamRegressor(**QUICK))
    assert cross_val_score(pipeline, x, x[:, 0] - np.abs(x[:, 1]), cv=2).min() > 0.8
