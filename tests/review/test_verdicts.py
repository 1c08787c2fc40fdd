"""What is called noise depends on the rows and their units, and not on their order."""

from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.profiling.inspection import inspect_dataset
from hparam.scoring.objective import Objective
from hparam.study.sample import Sample, error_of_mean
from tests import builders, scripted, shapes


def gain_in_standard_errors(frame, predict):
    """Return by how much a model of the column `x` beats a constant on the validation rows."""
    dataset = open_dataset(hparam.prepare(frame, target="y", out="data.m", force=True))
    schema, statistics = dataset.schema, inspect_dataset(dataset).statistics
    rows = dataset.validation_sample().arrays
    sample, objective = Sample.of(schema, rows), Objective.choose(schema.heads, None)
    x = rows["numbers"][:, 0].astype(float)
    constant = np.full(len(x), statistics.heads["y"].mean[0])
    usual, own = (
        sample.values_by_group([p], statistics, objective) for p in (constant, predict(x))
    )
    return (usual - own).mean() / error_of_mean(usual - own)


@pytest.mark.parametrize("is_class", [True, False])
def test_a_sorted_table_gets_the_verdict_of_the_shuffled_one(is_class):
    frame = shapes.independent(2000)
    frame["y"] = (frame["x"] + 0.1 * frame["y"] > 1.75) if is_class else frame["x"] + frame["y"]

    def predict(x):
        return 1 / (1 + np.exp(-17 * (x - 1.75))) if is_class else x

    shuffled, ordered = (
        gain_in_standard_errors(x, predict) for x in (frame, frame.sort_values("y"))
    )

    assert ordered > 3
    assert ordered == pytest.approx(shuffled, rel=0.5)


def test_the_groups_of_a_verdict_keep_units_whole():
    settings = {"prepare.group": "patient"}
    frame = shapes.grouped(3000).sample(frac=1, random_state=0)
    dataset = open_dataset(hparam.prepare(frame, target="y", out="data.m", settings=settings))
    Sample.of(dataset.schema, dataset.validation_sample().arrays).save(Path("sample.npz"))
    sample = Sample.load(Path("sample.npz"), dataset.schema)

    assert sample.n_units == sample.n_rows / 10
    assert not (np.bincount(sample._groups()) % 10).any()


@pytest.mark.parametrize(
    ("rows", "settings", "finding"),
    [
        (shapes.independent(12), {}, "Validation has only"),
        (shapes.grouped(150), {"prepare.group": "patient", "folds": 1}, "independent groups"),
    ],
)
def test_too_few_rows_or_units_are_said(rows, settings, finding):
    rows.assign(patient=rows.index // 15).to_csv("rows.csv", index=False)
    study = scripted.search(data="rows.csv", target="y", trials=1, **settings)
    (warning,) = study.summary()["warnings"]
    assert finding in warning
    assert "too few" in warning


def test_an_edit_anywhere_in_a_large_split_is_seen_by_the_next_run(monkeypatch):
    monkeypatch.setattr("hparam.data.dataset._FINGERPRINT_BYTES", 1000)
    data = builders.regression(Path("data.m"))
    scripted.search(data=data, trials=1)
    assert len(scripted.search(data=data, trials=2).trials) == 2

    sampled = open_dataset(data).fingerprint()
    np.load(data / "x.npy", "r+")[1, 0] += 1

    assert open_dataset(data).fingerprint() == sampled
    with pytest.raises(hparam.HparamError, match="differs in the checksum of the training rows"):
        scripted.search(data=data, trials=3)
