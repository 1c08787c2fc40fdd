"""From a search for a decision to the model that is shipped."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hparam
from hparam import HparamError
from hparam.study.stored import StoredStudy
from tests import builders, scripted

SMALL = {"space.width": [8, 16], "space.depth": 1, "schedule.max_epochs": 8, "folds": 1}


def customers(n_rows, seed):
    """About a sixth leave. Their calls matter most, then their plan, and the rest not at all."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["calls", "height", "luck"])
    frame["plan"] = random.choice(["day", "night"], n_rows)
    frame["joined"] = pd.Timestamp("2020") + pd.to_timedelta(random.integers(900, size=n_rows), "D")
    risk = 2 * frame.calls + 1.5 * (frame.plan == "day") + random.logistic(size=n_rows)
    return frame.assign(left=np.where(risk > 3.4, "yes", "no"))


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    root, ended = tmp_path_factory.mktemp("churn"), []
    customers(3000, 1).to_csv(root / "test.csv", index=False)
    data = hparam.prepare(
        customers(2000, 0), test=root / "test.csv", out=root / "churn.m", target="left"
    )
    study = hparam.search(
        data, study=root / "study", objective="f1", trials=3, settings=SMALL, callback=ended.append
    )
    return SimpleNamespace(study=study, ended=ended, test=root / "test.csv", data=data)


def f1_of(model, rows):
    decided = hparam.predict(model, rows)["left"] == "yes"
    return metrics.f1_score(pd.read_csv(rows)["left"] == "yes", decided)


def stored_threshold(version):
    return json.loads((version / "signature.json").read_text())["outputs"][0]["threshold"]


def test_the_callback_gets_each_trial(churn):
    assert sorted(churn.ended, key=lambda trial: trial.number) == churn.study.trials


def test_validation_chooses_the_threshold_that_the_test_and_the_export_use(churn):
    summary, version = churn.study.summary(), hparam.export(churn.study)
    threshold = summary["validation"]["thresholds"]["left"]

    assert threshold == summary["test"]["thresholds"]["left"] == stored_threshold(version) != 0.5
    for model in (churn.study, version):
        found = hparam.evaluate(model, churn.test)["value"]
        assert found == summary["test"]["value"] == pytest.approx(f1_of(model, churn.test))


def test_the_user_can_override_the_threshold(churn, cli):
    version = hparam.export(churn.study, threshold=0.9, ensemble=True)
    predicted = hparam.predict(version, churn.test)
    scores = json.loads((version / "card.json").read_text())["scores"]

    assert stored_threshold(version) == scores["validation"]["thresholds"]["left"] == 0.9
    assert "test" not in scores
    assert ((predicted["left"] == "yes") == (predicted["left:yes"] > 0.9)).all()
    assert hparam.evaluate(version, churn.test)["value"] == pytest.approx(
        f1_of(version, churn.test)
    )
    assert "from 0 to 1" in cli("export", churn.study.path, "--threshold", 30).err
    assert "only classes" in cli("predict", version, churn.test, "--interval", 0.9).err


def test_explain_ranks_the_inputs_and_the_report_draws_them(churn, cli):
    found = builders.strict_json(cli("explain", churn.study.path, "--json").out)
    first, second, *useless = found["inputs"]

    assert (first["name"], second["name"], found["split"]) == ("calls", "plan", "test")
    assert second["importance"] > 3 * second["se"]
    assert {each["name"] for each in useless} == {"height", "luck", "joined"}
    assert all(abs(each["importance"]) < 3 * each["se"] for each in useless)
    page = hparam.report(churn.study, out="r.html").read_text()
    assert all(x in page for x in ("Input importance", "ROC curve", "precision against recall"))
    assert (
        "has learnt the training rows" in cli("explain", churn.study.path, "--split=training").err
    )


def test_a_refit_replays_the_winner_on_all_the_rows_that_may_teach(churn, cli):
    best = churn.study.best
    history = churn.study.history(best.number)
    best_epoch = max(history.epoch[history.value.idxmax()], 1)

    out = hparam.train(churn.study, refit=True)

    card = json.loads((out / "1/card.json").read_text())
    replayed = pd.read_csv(out / "1/history.csv")
    assert [path.name for path in out.glob("[0-9]*")] == ["1"]
    assert card["generation"] == {
        "rows_trained": 2000 * best_epoch,
        "data_rows": 2000,
        "weights": "averaged",
    }
    assert replayed.batch_size.iloc[-1] == history.batch_size[history.epoch == best_epoch].item()
    assert stored_threshold(out / "1") == stored_threshold(best.model)

    options = {
        x["model"]: x for x in hparam.load_study(churn.study.path).summary()["ship"]["options"]
    }
    assert options["refit"]["test"] == pytest.approx(f1_of(out, churn.test), abs=1e-3)
    assert options["refit"]["test"] > options["winner"]["test"] - 0.05
    assert options["refit"]["validation"] is None
    assert "too good" in cli("evaluate", out, "--data", churn.data, "--split", "validation").err
    assert "Leave out --epochs" in cli("train", "--out", out, "--epochs", 99).err
    other = ["--trial", (best.number + 1) % 3]
    assert "refit of another trial" in cli("train", churn.study.path, "--refit", *other).err


def test_the_users_metric_is_optimised_and_never_run_unasked(cli):
    def profit(targets, predictions, weights):
        return np.mean((predictions > 0.5) * (10 * targets - 1))

    frame, later = customers(1000, 0), customers(500, 1)
    options = {"target": "left", "objective": profit, "trials": 2, "workers": 1, "settings": SMALL}
    study = hparam.search(frame, **options)
    summary, version = study.summary(), hparam.export(hparam.load_study(), ensemble=True)

    assert (summary["objective"], summary["direction"]) == ("metric", "maximize")
    assert summary["test"]["value"] > summary["constant"]["test"]["value"]
    assert stored_threshold(version) < 0.3
    assert hparam.evaluate(version, later)["value"] is None
    decided = hparam.predict(version, later)["left"] == "yes"
    scored = hparam.evaluate(version, later, settings={"code.metric": profit})["value"]
    assert scored == pytest.approx(profit(later.left == "yes", decided.astype(float), None))
    assert "Ship the" in cli("show").out

    assert hparam.search(frame.copy(), **options).trials == study.trials
    with pytest.raises(HparamError, match="is not the table that"):
        hparam.search(later, study=study.path, **options)


def test_a_metric_that_fails_is_refused_before_any_trial():
    with pytest.raises(HparamError, match=r"code.metric gave no number.*ZeroDivisionError"):
        hparam.search(customers(200, 0), target="left", objective=lambda *_: 1 / 0)


def test_f1_is_that_of_the_rarer_class_of_text():
    rows = customers(200, 0).replace({"left": {"yes": "fraud", "no": "legit"}})
    study = scripted.search(data=rows, target="left", objective="f1", trials=1)
    assert StoredStudy.find(study.path).objective.heads["left"].classes == ["legit", "fraud"]
