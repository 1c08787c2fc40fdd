import numpy as np
import pytest
import tensorflow as tf

from hparam.data.split import Split
from hparam.scoring.scorer import Scorer
from tests import builders, sessions


def as_tensors(rows):
    return {name: tf.constant(values) for name, values in rows.items()}


def trained_a_little(folder, **options):
    """Train on one block, without averaging, so that `averaged` shows what the step sees."""
    _, arrays = builders.every_head(folder, **options)
    session = sessions.Session(folder, optimizer={"average_decay": 0})
    session.learner.step()(next(session.blocks), 32, 0.01, [1 / 6] * 6)
    return session, arrays


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Tests may train it further, so each must take its expectations from the present weights."""
    return trained_a_little(tmp_path_factory.mktemp("trained"), n_rows=1500, n_validation=1001)


def predictions(session, rows):
    outputs = session.learner.averaged.predict(as_tensors(rows))
    return {name: values.numpy().astype(float) for name, values in outputs.items()}


def test_masked_and_weighted_losses_match_numpy(trained):
    session, _ = trained
    (rows,) = session.validation.blocks()
    p, w = predictions(session, rows), rows["w"]

    report = session.learner.step()(as_tensors(rows), 32, 0.0, [1 / 6] * 6)

    counts, has_move = rows["x"][:, :, 0] == 1, rows["legal"].any(axis=1)
    amount = ((p["amount"] - rows["amount"]) / session.statistics.heads["amount"].spread) ** 2
    price = (np.log(p["price"] / rows["price"]) / session.statistics.heads["price"].spread) ** 2
    move = -np.log(p["move"][has_move, rows["move"][has_move].astype(int)])
    policy = np.nansum(rows["policy"] * np.log(rows["policy"] / p["policy"]), axis=1)
    expected = [
        np.average(amount[counts], weights=(w[:, None] * counts)[counts]),
        np.average(price, weights=w),
        np.average(((p["chance"] - rows["chance"]) ** 2).mean(axis=1), weights=w),
        np.average(-np.log(np.where(rows["flag"], p["flag"], 1 - p["flag"])), weights=w),
        np.average(move, weights=w[has_move]),
        np.average(policy[has_move], weights=w[has_move]),
    ]
    in_training = report.row_losses.sum(axis=0) / report.row_weights.sum(axis=0)
    in_evaluation = [score.loss for score in session.learner.score(session.validation).values()]
    assert in_training == pytest.approx(expected, rel=1e-4)
    assert in_evaluation == pytest.approx(expected, rel=1e-4)


def test_nan_under_a_mask_changes_nothing(tmp_path):
    with_nan, _ = trained_a_little(tmp_path / "nan", under_masks=np.nan)
    with_junk, _ = trained_a_little(tmp_path / "junk", under_masks=-7e30)

    weights = [session.learner.averaged.get_weights() for session in (with_nan, with_junk)]
    for one, other in zip(*weights, strict=True):
        assert np.isfinite(one).all()
        np.testing.assert_array_equal(one, other)


def test_a_fully_masked_batch_has_zero_loss_and_finite_gradients(trained):
    session, _ = trained
    rows = {name: values.copy() for name, values in next(session.validation.blocks()).items()}
    rows["x"][:, :, 0], rows["legal"][:] = 0, False
    for name in ("amount", "move", "policy"):
        rows[name][:] = np.nan

    report = session.learner.step()(as_tensors(rows), 32, 0.01, [1, 0, 0, 0, 1, 1])

    assert report.gradient_norm_sum == 0
    assert (report.row_losses[:, [0, 4, 5]] == 0).all()
    assert all(np.isfinite(values).all() for values in predictions(session, rows).values())


def test_a_missing_target_is_masked_and_a_missing_input_is_learnt_from(tmp_path):
    is_missing = np.arange(400) % 3 == 0
    x = np.where(is_missing, np.nan, np.random.default_rng(0).normal(size=400))
    y = np.where(np.arange(400) % 5 == 0, np.nan, is_missing * 10.0)
    builders.write_dataset(tmp_path, {"x": x, "y": y}, {"y": {"kind": "regression"}}, missing="xy")

    progress, _ = sessions.Session(tmp_path, {"max_epochs": 15}).train()
    assert progress.best.scores["y"].metrics["r2"] > 0.95


@pytest.mark.parametrize("block_rows", [7, 256, 4096])
def test_1001_validation_rows_score_the_same_at_any_batch_size(trained, monkeypatch, block_rows):
    session, arrays = trained
    rows = {name: values[-1001:] for name, values in arrays.items()}
    predicted = predictions(session, rows)
    at_once = Scorer(session.schema, session.statistics)
    at_once.add(rows, predicted)

    monkeypatch.setattr(Split, "block_rows", block_rows)
    scores = session.learner.score(session.validation)

    weights = rows["w"][:, None] * rows["x"][:, :, 0]
    rmse = np.sqrt(np.nansum(weights * (predicted["amount"] - rows["amount"]) ** 2) / weights.sum())
    assert scores["amount"].metrics["rmse"] == pytest.approx(rmse, rel=1e-6)
    for name, expected in at_once.scores().items():
        assert scores[name].metrics == pytest.approx(expected.metrics, rel=1e-5)
        assert scores[name].loss_error == pytest.approx(expected.loss_error, rel=1e-5)


def test_subnormal_numbers_are_flushed_in_the_step(tmp_path):
    session = sessions.Session(builders.regression(tmp_path))
    momenta = session.learner.optimizer.momenta
    least_normal = np.finfo(np.float32).tiny
    for momentum in momenta:
        momentum.assign(tf.fill(momentum.shape, least_normal))

    session.learner.step()(next(session.blocks), 300, 0.01, [0])

    # Compared as bits, since a comparison of floats may flush too.
    bits = np.concatenate([momentum.numpy().view(np.uint32).ravel() for momentum in momenta])
    assert not ((bits > 0) & (bits < least_normal.view(np.uint32))).any()


def test_bfloat16_products_learn_as_float32_does_and_predictions_stay_float32(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    options = {"schedule": {"max_epochs": 4}, "optimizer": {"method": "muon"}, "width": 128}
    exact, rounded = (
        sessions.Session(data, precision=x, **options) for x in ("float32", "bfloat16")
    )
    expected, found = (session.train()[0].best.value for session in (exact, rounded))

    assert found != expected
    assert found == pytest.approx(expected, rel=0.05)
    exact.learner.averaged.set_weights(rounded.learner.averaged.get_weights())
    assert exact.learner.score(exact.validation)["y"].metrics["rmse"] == found


@pytest.mark.parametrize(("n_classes", "surest"), [(2, 0.85), (4, 0.8)])
def test_label_smoothing_spreads_its_share_over_the_legal_classes(tmp_path, n_classes, surest):
    y = np.arange(400) % min(n_classes, 3)
    arrays, head = {"x": np.eye(4)[y], "y": y}, {"kind": "binary"}
    if n_classes > 2:
        arrays["legal"] = np.tile(np.arange(4) < 3, (400, 1))
        head = {"kind": "classes", "classes": 4, "mask": "legal"}
    data = builders.write_dataset(tmp_path, arrays, {"y": head})
    session = sessions.Session(data, label_smoothing=0.3, learning_rate=0.01, weight_decay=0.0)
    for _ in range(60):
        session.learner.step()(next(session.blocks), 32, 0.003, [1.0])

    predicted = session.learner.predict(next(session.validation.blocks()))["y"]
    assert predicted.max() == pytest.approx(surest, abs=0.01)
