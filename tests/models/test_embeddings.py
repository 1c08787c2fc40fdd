"""Categories and ids that training never saw."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import hparam
from hparam.exporting.formats import FORMATS
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from tests import builders, sessions

EFFECTS = np.array([-4.0, 1.0, 2.0, 3.0, 9.0])


def coded(folder):
    """A hand-written manifest. Code 0 is in training, and code 4 only in validation."""
    codes = np.arange(400)[:, None] % 4
    codes[301::50] = 4
    arrays = {"x": codes.astype(np.int32), "y": EFFECTS[codes[:, 0]]}
    described = {"columns": ["c"], "categories": [["a", "b", "c", "late"]]}
    files = {"x": {"file": "x.npy", **described}, "y": {"file": "y.npy"}}
    builders.write_dataset(folder, arrays, {"y": {"kind": "regression"}})
    splits = {"training": {"range": [0, 300]}, "validation": {"range": [300, 400]}}
    heads = {"y": {"kind": "regression"}}
    return builders.write_manifest(folder, inputs=["x"], arrays=files, heads=heads, splits=splits)


def trained(data):
    session = sessions.Session(data, {"max_epochs": 12}, members=2, learning_rate=0.01)
    session.train()
    return session


def test_a_held_out_category_is_unseen_until_it_is_trained_on():
    session = trained(coded(Path("data.m")))

    def predicted():
        return session.learner.predict({"x": np.arange(5, dtype=np.int32)[:, None]})["y"]

    assert predicted()[4] == predicted()[0]
    assert predicted()[:4] == pytest.approx(EFFECTS[:4], abs=0.3)

    later = {name: tf.constant(x) for name, x in next(session.validation.blocks()).items()}
    for _ in range(40):
        session.learner.step()(later, 16, 0.01, [1.0])
    assert predicted()[4] == pytest.approx(EFFECTS[4], abs=0.5)


@pytest.mark.slow
def test_a_held_out_category_is_unseen_in_every_format():
    bundle = sessions.bundled(trained(coded(Path("data.m"))), Path("trial"))
    for name, kind in FORMATS.items():
        served = ServedModel(publish(bundle, kind, Path(name)))
        late, unseen, known = served({"c": np.array(["late", "never", "a"])})["y"]
        assert late == pytest.approx(unseen, abs=1e-6) != known, name


def test_curves_are_the_same_by_product_in_training_and_by_lookup_afterwards():
    session = sessions.Session(builders.regression(Path("data.m")), {"max_epochs": 2}, n_folds=2)
    session.train()
    network = session.learner.averaged
    encoded = network.encode(next(session.blocks))

    by_product, by_lookup = (network.logits(encoded, training=x)[0] for x in (True, False))
    assert np.std(by_lookup) > 0.1
    np.testing.assert_allclose(by_product, by_lookup, atol=1e-5)


def test_an_id_unseen_in_training_has_no_effect():
    ids = np.arange(400)[:, None] % 4 * 2
    arrays = {"ids": ids, "values": np.ones(ids.shape), "y": ids[:, 0] + 0.5}
    settings = {"read.sparse.ids": "values"}
    session = trained(hparam.prepare(arrays, out="data.m", target="y", settings=settings))

    rows = {"ids": np.array([[3], [99], [6]]), "values": np.ones((3, 1))}
    lacking, beyond, known = session.learner.predict(rows)["y"]
    assert lacking == beyond
    assert known == pytest.approx(6.5, abs=0.3)
