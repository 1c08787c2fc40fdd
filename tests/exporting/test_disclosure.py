"""An export holds no name, total or difference of totals that is of fewer than five rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import hparam
from hparam.base.export_formats import FORMATS
from hparam.data.dataset import open_dataset
from hparam.exporting import savedmodel
from hparam.exporting.card import CARD, Card
from hparam.exporting.publishing import publish
from hparam.models.network import predict_rows
from hparam.models.target_encoding import TargetEncoding
from hparam.profiling.crosses import with_keys
from hparam.schema.statistics import Crosses
from tests import sessions
from tests.exporting.test_few_rows import (
    assert_no_difference_is_of_a_few_rows,
    prepared_visits,
    slots_of,
    visits,
)


def exported_totals(version):
    reader = tf.train.load_checkpoint(str(version / "variables/variables"))
    names = [name for name in reader.get_variable_to_shape_map() if "TargetEncoding" in name]
    return np.concatenate([reader.get_tensor(name) for name in names])


def test_the_folds_of_an_export_share_one_table_and_their_study_keeps_their_own():
    session = sessions.Session(
        prepared_visits(), {"max_epochs": 2}, n_folds=3, category_encoding="target", width=4
    )
    session.train()
    version = publish(sessions.bundled(session, Path("trial")), FORMATS["savedmodel"], Path("out"))

    first, *others = exported_totals(version)
    np.testing.assert_array_equal(others, [first, first])
    rows, crosses = session.training.arrays, session.statistics.crosses["categories"]
    codes, is_shown = rows["categories"].astype(np.int64), first[:, 1] > 0
    counts = np.bincount(slots_of(crosses, codes).ravel())
    np.testing.assert_array_equal(first[is_shown, 1], counts[is_shown])
    assert_no_difference_is_of_a_few_rows(crosses, codes, is_shown)
    assert Card.load(version / CARD).statistics.crosses["categories"].keys == []

    model = savedmodel.load_by_fold(Path("trial/model"))
    found = predict_rows(model.predict_by_fold, session.schema, rows)["y"]
    out_of_fold = session.learner.predict(rows)["y"]
    np.testing.assert_allclose(found, out_of_fold, 1e-5)

    card = Card.load(version / CARD)
    assert with_keys(card.statistics, open_dataset(Path("data.m"))) == session.statistics


@pytest.mark.parametrize("n_folds", [1, 3, 8])
def test_a_learnt_row_reads_a_total_only_if_five_other_rows_are_in_it(n_folds):
    codes = np.repeat([1, 2], [5, 6])[:, None]
    own = np.ones((11, 2), np.float32)
    crosses = Crosses(pairs=[[0, 0, 0, 0]], keys=[-1, 1, 2], min_rows=5)
    layer = TargetEncoding("x", crosses, n_folds)
    layer.count([({"x": {"slots": codes, "own": own, "values": codes}}, np.arange(11) % n_folds)])

    def is_read(own, *, training):
        features = layer([tf.constant(codes), tf.constant(own)], training=training).numpy()
        return features.reshape(n_folds, 11, 2).all(axis=(0, 2)).tolist()

    assert is_read(own, training=True) == [False] * 5 + [True] * 6
    with layer.pooled():
        assert all(is_read(0 * own, training=False))


def files_in(version):
    """Return all that a version holds, with a Keras file unzipped."""
    for archive in version.glob("*.keras"):
        shutil.unpack_archive(archive, version / "unzipped", "zip")
    return b"".join(path.read_bytes() for path in version.rglob("*") if path.is_file())


@pytest.mark.slow
def test_no_export_of_a_study_or_a_training_names_a_rare_category():
    rows = visits().assign(code=lambda x: [f"seldom-{i // 3}" for i in x.index])
    rows.to_csv("visits.csv", index=False)
    settings = {"space.width": 8, "space.depth": 1, "schedule.max_epochs": 15, "folds": 3}
    study = hparam.search("visits.csv", target="y", trials=1, workers=1, settings=settings)
    assert study.best.params["category_encoding"] == "target"

    versions = [hparam.export(study, format=name) for name in ("savedmodel", "keras")]
    once = {"epochs": 1, "settings": {"train.rows_per_export": 10**6}}
    trained = hparam.train(data="visits.csv", target="y", from_model=versions[0], **once)
    refit = hparam.train(study, refit=True, out="refit")

    regulars = rows[rows["patient"].str.startswith("often")]
    for version in (*versions, trained / "1", refit / "1"):
        assert np.corrcoef(hparam.predict(version, regulars)["y"], regulars["y"])[0, 1] > 0.8
        content = files_in(version)
        assert (b"often-" in content, b"seldom-" in content) == (True, False)

    assert json.loads((versions[0] / "request.json").read_text())["inputs"]["patient"] == [""]
    on_test = hparam.evaluate(versions[0], study.path / "data.m")
    assert on_test["value"] == pytest.approx(study.summary()["test"]["value"], 1e-5)
    out_of_fold = hparam.explain(study, split="validation")
    assert out_of_fold["value"] == pytest.approx(study.best.value, 1e-5)
