"""`hparam train --distill`: what a student is taught, how large it is, and what it inherits."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.exporting.locate import find_model
from hparam.policy.student import Sizes
from hparam.profiling.inspection import inspect_dataset
from hparam.study.records import TrainingRecord
from hparam.training.mixing import Mixing
from tests import builders
from tests.longrun.test_starting import opened

QUICK = {"space.width": 16, "schedule.max_epochs": 30, "folds": 1}


@pytest.fixture
def study(searched):
    return Path(shutil.copytree(searched.study, "study"))


def n_weights(model):
    return sum(member.n_parameters for member in find_model(model).card.members)


def mixed(data):
    """Return a data set's schema, its training rows, and those rows after mixing."""
    dataset = open_dataset(data)
    rows = dataset.splits["training"].sample(999)
    changed = {name: values.copy() for name, values in rows.items()}
    Mixing(dataset.schema, inspect_dataset(dataset).statistics)(changed, np.random.default_rng(0))
    return dataset.schema, rows, changed


def test_a_made_up_row_takes_a_date_whole_and_some_of_its_categories_are_unknown():
    table = builders.houses().assign(when=pd.date_range("2024", periods=600, freq="31h"))
    settings = {"prepare.split": "random"}
    data = hparam.prepare(table, out="data.m", target="price", settings=settings)
    schema, rows, changed = mixed(data)

    numbers, codes = schema.inputs
    day = schema.arrays[numbers].source_columns["when"]
    real, made_up = ({tuple(x) for x in each[numbers][:, day:]} for each in (rows, changed))
    assert made_up <= real
    assert 0.1 < np.mean(rows[numbers][:, day] != changed[numbers][:, day]) < 0.25
    assert rows[codes].min() > changed[codes].min() == 0


def test_smaller_students_keep_what_the_user_has_fixed():
    first = {"depth": 3, "width": 48, "embedding": "piecewise", "bins": 63}

    free, deep = Sizes.below(first, {}), Sizes.below(first, {"depth": 5, "bins": 31})

    assert [point["width"] for point in free.narrower] == list(range(48, 15, -4))
    assert free.leaner[-1] == {"depth": 1, "width": 1, "embedding": "none", "bins": 6}
    assert {(x["depth"], x["bins"]) for x in deep.narrower + deep.leaner} == {(5, 31)}


@pytest.mark.parametrize("given", [{"refit": True}, {"data": "other.m"}, {"follow": True}])
def test_a_student_takes_only_its_studys_rows(study, given):
    with pytest.raises(
        HparamError, match=f"imitates a study's model.*Leave out {next(iter(given))}"
    ):
        hparam.train(study, distill=True, **given)


def test_a_student_is_not_resumed_with_another_teacher(study):
    with mock.patch("hparam.longrun.successors.tell_study"):
        record = opened(study, distill=True, out="out")
        assert opened(study, distill=True, out="out") == record
        with pytest.raises(HparamError, match="student of another model than trial 0 of study"):
            opened(study, distill=True, trial=0, out="out")

    assert record.teacher.weights == find_model(study).weights
    opened(study, out="plain")
    with pytest.raises(HparamError, match="plain was not started from a teacher"):
        opened(study, distill=True, out="plain")


def test_a_student_imitates_the_ensemble_with_a_tenth_of_its_weights(searched, study, cli):
    assert "hparam train studies/houses --distill" in searched.out + searched.err
    done = cli("train", study, "--distill", "--epochs", 600)

    out, rows = Path(done.out.strip()), builders.houses(300)
    assert out == Path("exports/study-student")
    assert n_weights(out) <= n_weights(study) / 10
    own, taught = (hparam.predict(model, rows, interval=0.9) for model in (out, study))
    assert np.abs(own.price - taught.price).mean() < 0.02 * rows.price.std()
    assert np.abs(own["size:large"] - taught["size:large"]).mean() < 0.01
    widening = (own["price:high"] - own.price) / (taught["price:high"] - taught.price)
    assert widening.min() > 1
    assert 0.85 < rows.price.between(own["price:low"], own["price:high"]).mean() < 0.98

    assert list(json.loads((out / "1/card.json").read_text())["scores"]) == ["test"]
    option = hparam.load_study(study).summary()["ship"]["options"][-1]
    assert (option["model"], option["validation"]) == ("student", None)
    assert option["test"] == find_model(out).card.scores["test"].value


@pytest.mark.slow
def test_a_student_of_every_kind_of_head_keeps_to_its_limit_and_to_the_masks():
    data, arrays = builders.every_head(Path("data.m"))
    study = hparam.search(data, trials=1, settings=QUICK)
    limit = int(0.8 * study.best.n_parameters)

    out = hparam.train(study, distill=True, epochs=100, settings={"max_parameters": limit})

    assert limit / 2 < n_weights(out) <= limit
    request = {name: arrays[name] for name in ("x", "extra", "legal")}
    own, taught = (find_model(x).served(request) for x in (out, study.best.model))
    for name in ("price", "chance", "flag", "move", "policy"):
        assert np.corrcoef(own[name].ravel(), taught[name].ravel())[0, 1] > 0.95, name
    counts = arrays["x"][:, :, 0] == 1
    assert np.corrcoef(own["amount"][counts], taught["amount"][counts])[0, 1] > 0.95
    is_illegal = ~arrays["legal"] & arrays["legal"].any(axis=1, keepdims=True)
    assert own["move"][is_illegal].max() == 0


@pytest.mark.slow
def test_a_student_has_its_teachers_threshold_and_its_weights_of_classes():
    rows = builders.houses().assign(size=lambda x: x["Area (m2)"] + x["Age"].fillna(0) > 220)
    rows["size"] ^= np.random.default_rng(0).random(len(rows)) < 0.05
    settings = QUICK | {"prepare.class_weights": "balanced"}
    study = hparam.search(rows, target="size", trials=1, objective="f1", settings=settings)

    out = hparam.train(study, distill=True, epochs=200, settings={"max_parameters": 5000})

    assert find_model(out).card.thresholds == find_model(study.best.model).card.thresholds != {}
    own, taught = (hparam.predict(x, rows).iloc[:, -1] for x in (out, study))
    assert np.abs(own - taught).mean() < 0.02


@pytest.mark.slow
def test_a_limit_that_no_student_meets_leaves_no_training_and_one_in_c_is_met(study):
    with pytest.raises(HparamError, match=r"Even the smallest student has .* max_parameters is 2"):
        hparam.train(study, distill=True, out="out", settings={"max_parameters": 2})

    settings = {"latency_format": "c", "max_latency_ms": 0.0004}
    out = hparam.train(study, distill=True, out="out", epochs=20, format="c", settings=settings)
    assert TrainingRecord.load(out / "training/training.json").params.width < 128
    assert find_model(out).served.signature == find_model(study).signature


@pytest.mark.slow
def test_a_killed_student_equals_an_unbroken_one(study):
    options = [study, "--distill", "--epochs", 3000, "--set", "checkpoint_interval=0.5"]
    with builders.started("train", *options, "--out", "killed") as process:
        builders.wait_until(lambda: len(list(Path("killed").glob("*/checkpoints/0*.npz"))) > 1)
        process.kill()
    assert not Path("killed/1").exists()

    for out in ("killed", "whole"):
        assert builders.run("train", *options, "--out", out, cwd=".").returncode == 0
    killed, whole = (hparam.predict(out, builders.houses(50)) for out in ("killed", "whole"))
    pd.testing.assert_frame_equal(killed, whole, check_exact=True)
