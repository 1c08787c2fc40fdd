"""Which model and data a long training takes, and what it refuses to resume with."""

import errno
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.exporting.bundles import trial_bundle
from hparam.exporting.card import CARD
from hparam.schema.statistics import Statistics
from hparam.study.records import SuccessorRecord, TrainingRecord
from hparam.study.stored import StoredStudy
from tests import builders, scripted

SMALL = {"space.width": 8, "space.depth": 1, "space.members": 1}


def opened(*study, **arguments):
    """Return the record of a training that is started or resumed, with no worker."""
    with mock.patch("hparam.longrun.supervisor._supervise"):
        out = hparam.train(*study, **arguments)
    return TrainingRecord.load(out / "training/training.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": "april.csv"}, "april.csv is not the table that out was started on"),
        ({"target": "size"}, "started for price, not for size. Leave out target="),
        ({"from_model": "export"}, "was not started from export"),
    ],
)
def test_another_table_target_or_first_model_is_refused(arguments, message):
    builders.houses(100).to_csv("march.csv", index=False)
    builders.houses(101).to_csv("april.csv", index=False)
    first = {"data": "march.csv", "target": "price", "out": "out"}
    record = opened(**first)

    with pytest.raises(HparamError, match=message):
        opened(**first | arguments)
    assert opened(**first) == record
    Path("march.csv").unlink()
    assert opened(out=Path("out").rename("moved")) == record


def test_another_data_set_is_refused_unless_it_is_followed_or_has_only_grown():
    x = np.random.default_rng(0).normal(size=(200, 2))
    for name, y in (("a.m", x[:, 0]), ("b.m", x[:, 1])):
        hparam.prepare({"x": x, "y": y}, out=name, target="y")
    first = opened(data="a.m", out="out")

    with pytest.raises(HparamError, match=r"b\.m is not the data that out .* 'y' in the training"):
        opened(data="b.m", out="out")
    hparam.prepare({"x": x + 1, "y": x[:, 0]}, out="a.m", append=True)
    assert opened(out="out").fingerprint != first.fingerprint
    assert opened(data="b.m", out="out", follow=True).data.endswith("b.m")


def test_a_study_is_used_only_if_it_is_named_or_is_of_that_data():
    other = builders.regression(Path("other.m"), n_rows=300)
    Path("studies").mkdir()
    Path("studies/example.toml").touch()
    assert opened(data=other, out="fresh").trial is None

    study = scripted.search("studies/one", trials=1, space={"width": 13})
    assert opened(data=other, out="unrelated").params.width != 13
    assert opened(study, data=other, out="named").params.width == 13
    second = scripted.search("studies/two", data=other, trials=1, space={"width": 17})
    assert opened(data="data.m", out="own").params.width == 13
    with pytest.raises(HparamError, match=r"own was not started from .*studies/two"):
        opened(second, out="own")


def test_a_trainings_statistics_are_rebuilt_from_a_generation():
    shutil.copytree(builders.ROOT / "tests/formats/1", ".", dirs_exist_ok=True)
    file = Path("trained/training/statistics.json")
    before = Statistics.load(file)
    file.write_text("")

    opened(out="trained", data="data.m")
    assert Statistics.load(file) == before


def test_a_model_keeps_its_bodies_on_data_that_is_scaled_anew():
    shutil.copytree(builders.ROOT / "tests/formats/convnets-1/study", "study")
    shapes = {"wave": (70, 2), "board": (3, 4, 2), "other_target": ()}
    random = np.random.default_rng(0)
    rows = {name: random.normal(size=(99, *shape)) for name, shape in shapes.items()}
    hparam.prepare(rows, out="new.m", target="other_target")

    opened("study", data="new.m", from_model="study", out="continued")
    opened("study", data="new.m", out="fresh")

    folders = ("study", "continued/training", "fresh/training")
    before, continued, fresh = (Statistics.load(Path(x, "statistics.json")) for x in folders)
    assert before.bodies == continued.bodies == fresh.bodies
    assert before.inputs["wave"].center != continued.inputs["wave"].center


def test_a_refit_of_a_read_only_study_only_warns(searched):
    def publish(*_):
        card = trial_bundle(StoredStudy.find(searched.study), None).card
        card.save(Path("out/1", CARD))

    denied = PermissionError(errno.EACCES, "Permission denied", ".refit.json.draft")

    with (
        mock.patch("hparam.longrun.supervisor._supervise", publish),
        mock.patch.object(SuccessorRecord, "save", side_effect=denied),
        mock.patch("hparam.longrun.successors.log.warning") as warning,
    ):
        assert hparam.train(searched.study, refit=True, out="out") == Path("out")

    assert warning.call_args.args[0].endswith(f"write to {searched.study}: Permission denied.")


@pytest.mark.slow
def test_checkpoints_and_generations_stay_the_same_size_and_the_history_stays_whole(tmp_path):
    def count(_, history):
        assert [row["epoch"] for row in history] == list(range(len(history)))

    data = builders.regression(tmp_path / "data.m", n_rows=80)
    settings = SMALL | {"train.rows_per_export": 60 * 60}
    sizes = []
    for epochs in (60, 180):
        out = hparam.train(data=data, out="out", epochs=epochs, settings=settings, hooks=[count])
        sizes.append(max(out.glob("training/checkpoints/*")).stat().st_size)

    assert sizes[1] < 1.05 * sizes[0]
    assert [len(pd.read_csv(out / f"{n}/history.csv")) for n in (1, 3)] == [51, 51]
    assert pd.read_csv(out / "training/history.csv")["epoch"].tolist() == list(range(181))


@pytest.mark.slow
def test_a_training_stops_when_its_data_changes_and_keeps_nothing_that_saw_it(tmp_path):
    target = builders.regression(tmp_path / "data.m") / "y.npy"

    def spoil(_, history):
        if len(history) == 3:
            np.save(target, -np.load(target))

    settings = SMALL | {"train.rows_per_export": 300}
    with pytest.raises(HparamError, match=r"y\.npy changed while in use"):
        hparam.train(data="data.m", out="out", epochs=5, settings=settings, hooks=[spoil])

    assert [path.name for path in Path("out").glob("[0-9]*")] == ["1"]
    assert int(max(Path("out/training/checkpoints").iterdir()).stem) == 300
    with pytest.raises(HparamError, match="is not the data that out was started on"):
        hparam.train(out="out", hooks=[spoil])
