"""The server, `predict` and `evaluate` read awkward cells alike."""

import json

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.publishing import publish
from hparam.serving.protocol import read_request
from hparam.serving.versions import Versions
from tests import sessions

SECONDS = 1_709_251_200  # 1 March 2024.
USUAL = {
    "tier": "Silver",
    "size": "8",
    "depth": 3.5,
    "member": True,
    "day": "2024-01-20",
    "share": "30%",
}


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    folder, random, n_rows = tmp_path_factory.mktemp("model"), np.random.default_rng(0), 300
    rows = pd.DataFrame(
        {
            "tier": random.choice(["Silver", "Gold", "?"], n_rows),
            "size": random.choice(["8", "10", "XL"], n_rows),
            "depth": np.where(random.random(n_rows) < 0.2, -999, random.uniform(0, 9, n_rows)),
            "share": [f"{each}%" for each in random.integers(0, 60, n_rows)],
            "member": random.random(n_rows) < 0.5,
            "day": pd.to_datetime(random.integers(19_700, 19_900, n_rows), unit="D"),
        }
    )
    rows["y"] = (rows["tier"] == "Gold") + random.normal(size=n_rows)
    settings = {
        "read.missing": ["?", -999],
        "prepare.kinds": {"size": "category", "share": "number"},
    }
    data = hparam.prepare(rows, out=folder / "d.m", target="y", settings=settings)
    session = sessions.Session(data, {"max_epochs": 1}, depth=1, embedding="none")
    weights = session.learner.averaged.get_weights()  # Every input must matter.
    session.learner.averaged.set_weights([random.normal(0, 0.3, x.shape) for x in weights])
    bundle = sessions.bundled(session, folder / "trial")
    return Versions(publish(bundle, FORMATS["savedmodel"], folder / "out")).current


@pytest.fixture(scope="module")
def loaded(version):
    return hparam.load_model(version.folder)


def served(version, **changes):
    body = json.dumps({"instances": [USUAL | changes]}).encode()
    return version.model(read_request(body, version.signature, version.reader)[0])["y"].item()


AWKWARD = [
    ("tier", None, "?"),
    ("tier", "", "?"),
    ("tier", float("nan"), "?"),
    ("tier", " gold ", "Gold"),
    ("tier", "Lead", "Tin"),
    ("size", 10, "10"),
    ("size", "10.0", "10"),
    ("depth", -999, None),
    ("depth", "?", None),
    ("depth", " 7.25", 7.25),
    ("share", "21%", 21),
    ("member", "false", 0),
    ("day", "2024-03-01", SECONDS),
    ("day", "1 Mar 2024", SECONDS),
    ("day", SECONDS * 1000, SECONDS),
    ("day", 20240301, SECONDS),
]


@pytest.mark.parametrize(("column", "awkward", "plain"), AWKWARD)
def test_a_request_gets_what_predict_gives(version, loaded, column, awkward, plain):
    found = served(version, **{column: awkward})

    assert found == served(version, **{column: plain}) != served(version)
    assert found == loaded.predict(USUAL | {column: awkward})["y"].item()


@pytest.mark.parametrize("day", ["2024-03-01", SECONDS, SECONDS * 1000])
def test_evaluate_scores_what_the_server_answers(version, day):
    changes = [{column: awkward, "day": day} for column, awkward, _ in AWKWARD if column != "day"]
    rows = pd.DataFrame([USUAL | each | {"y": served(version, **each)} for each in changes])

    assert hparam.evaluate(version.folder, rows)["value"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("column", "bad"),
    [
        ("depth", "deep"),
        ("depth", 1e39),
        ("share", 0.21),
        ("member", 2),
        ("day", "soon"),
        ("day", 5e10),
    ],
)
def test_both_refuse_a_cell_that_has_no_value(version, loaded, column, bad):
    with pytest.raises(HparamError, match=f"The request: column '{column}' has"):
        served(version, **{column: bad})
    with pytest.raises(HparamError, match=f"column '{column}' has"):
        loaded.predict(USUAL | {column: bad})


@pytest.mark.parametrize("seconds", [0, -86_400, 20_044_800])
def test_days_around_1970_stay_seconds(version, seconds):
    (day,) = (tensor for tensor in version.signature.inputs if tensor.reading == "date")
    assert version.reader.column(day, [seconds]).tolist() == [seconds]
