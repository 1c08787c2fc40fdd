import json
import shutil
from pathlib import Path

import pytest

from hparam import migrations
from hparam.base.errors import HparamError
from hparam.base.records import read_document
from hparam.data.manifest import Manifest
from hparam.exporting.card import Card
from hparam.exporting.signature import Signature
from hparam.schema.statistics import Statistics
from hparam.study.records import Entry, Result, StudyRecord, TrainingRecord, TrialRecord

SAMPLES = Path(__file__).parents[1] / "formats"
RECORDS = {
    "manifest.toml": Manifest,
    "study.json": StudyRecord,
    "training.json": TrainingRecord,
    "statistics.json": Statistics,
    "entry.json": Entry,
    "trial.json": TrialRecord,
    "test.json": Result,
    "card.json": Card,
    "signature.json": Signature,
}
ARCHIVES = [x for x in SAMPLES.rglob("*.zip") if x.parent.name != "data"]
FOLDERS = ["1", "4", "killed-1", "mixer-1", "convnets-1"]


def unpack(name):
    if name.endswith(".zip"):
        shutil.unpack_archive(SAMPLES / name)
    else:
        shutil.copytree(SAMPLES / name, ".", dirs_exist_ok=True)


def rewrite(path, **changes):
    Path(path).write_text(json.dumps(read_document(Path(path)) | changes))


@pytest.fixture(params=[*FOLDERS, *sorted(str(x.relative_to(SAMPLES)) for x in ARCHIVES)])
def files(request):
    """The records of one sample, with `study.json` and `training.json` first."""
    unpack(request.param)
    return [path for name in RECORDS for path in Path().rglob(name)]


def test_loading_changes_no_file(files):
    for path in files:
        stored = path.read_bytes()
        RECORDS[path.name].load(path)
        assert path.read_bytes() == stored


def test_a_record_loads_the_same_after_it_or_one_beside_it_is_saved(files):
    records = {path: RECORDS[path.name].load(path) for path in files}

    for saved, record in records.items():
        record.save(saved)

        assert read_document(saved)["format"] == migrations.FORMAT
        for path in filter(lambda path: path.parent == saved.parent, files):
            assert RECORDS[path.name].load(path) == records[path]


@pytest.mark.parametrize("name", sorted(RECORDS.keys() - {"manifest.toml", "entry.json"}))
@pytest.mark.parametrize("sample", ["1", "4"])
def test_a_damaged_value_gives_one_error_that_names_the_file(sample, name):
    unpack(sample)
    path = next(Path().rglob(name))
    stored = read_document(path)

    for key in stored:
        path.write_text(json.dumps(stored | {key: [[None]]}))
        with pytest.raises(HparamError, match=name):
            RECORDS[name].load(path)


def test_a_lost_key_is_named():
    unpack("1")
    Path("study/study.json").write_text("{}")

    with pytest.raises(HparamError, match=r"study\.json: it lacks '\w+'\. Restore it\."):
        StudyRecord.load(Path("study/study.json"))


def test_damaged_statistics_do_not_keep_a_study_from_opening():
    unpack("4")
    before = StudyRecord.load(Path("study/study.json"))
    Path("study/statistics.json").write_text("[")

    assert StudyRecord.load(Path("study/study.json")).id == before.id


def test_old_models_keep_their_rare_categories_and_their_statistics():
    unpack("networks-4/encoded.zip")
    study = StudyRecord.load(Path("study/study.json"))

    assert (study.min_rows, study.has_rebuildable_statistics) == (1, False)
    assert Card.load(Path("export/1/card.json")).min_rows == 1
    assert Statistics.load(Path("study/statistics.json")).crosses["categories"].min_rows == 1


@pytest.mark.parametrize(("name", "is_global"), [("forecast", True), ("table", False)])
def test_an_old_forecast_keeps_its_scaling(name, is_global):
    unpack(f"networks-4/{name}.zip")
    schema = StudyRecord.load(Path("study/study.json")).data_schema

    assert (schema.is_scaled_globally, schema.is_relative) == (is_global, False)


def test_a_study_of_format_1_gets_its_epochs_as_its_budget_and_a_training_gets_none():
    unpack("1")
    study = StudyRecord.load(Path("study/study.json"))
    training = TrainingRecord.load(Path("trained/training/training.json")).plan

    assert (study.budget.unit_rows, study.plan.is_trial) == (study.plan.max_rows, True)
    assert not training.is_trial


def test_a_refit_of_format_4_has_no_decay():
    unpack("4")
    path = Path("trained/training/training.json")
    rewrite(path, plan=read_document(path)["plan"] | {"decay_share": 1e-9})

    assert TrainingRecord.load(path).plan.decay_share is None


@pytest.mark.parametrize(("has_table", "targets"), [(True, ["price"]), (False, [])])
def test_a_training_of_format_1_finds_its_own_table(has_table, targets):
    unpack("1")
    rewrite("trained/training/training.json", data="/elsewhere/trained/training/data.m")
    if has_table:
        shutil.move("data.m", "trained/training")

    assert TrainingRecord.load(Path("trained/training/training.json")).targets == targets


@pytest.mark.parametrize(
    ("tensor", "threshold"),
    [
        ({"kind": "binary", "classes": ["a", "b"]}, 0.5),
        ({"kind": "classes", "classes": ["a", "b"]}, 0.5),
        ({"kind": "classes", "classes": ["a", "b"], "threshold": 0.2}, 0.2),
        ({"kind": "classes", "classes": ["a", "b", "c"]}, None),
        ({"kind": "distribution", "classes": ["a", "b"]}, None),
        ({"kind": "regression", "classes": None}, None),
    ],
)
def test_two_labels_are_divided_at_a_half(tensor, threshold):
    signature = migrations.upgrade({"format": 1, "outputs": [tensor]}, Path("signature.json"))

    assert signature["outputs"][0]["threshold"] == threshold


def upgraded_manifest(**values):
    stored = {"format": 4, "prepared": True, "heads": {}} | values
    return migrations.upgrade(stored, Path("manifest.toml"))


def test_signed_labels_are_listed():
    heads = {"y": {"array": "t", "classes": ["-1", "1"]}, "z": {"classes": ["0", "1"]}}

    assert upgraded_manifest(format=1, heads=heads)["dialect"] == {"labelled": ["t"]}


def test_a_file_of_groups_is_named_if_there_is_one():
    assert "groups" not in upgraded_manifest(drawn_by="groups")
    Path("groups.npy").touch()
    assert upgraded_manifest(drawn_by="groups")["groups"] == "groups.npy"


@pytest.mark.parametrize(
    ("runs", "series"),
    [
        ([[0, 0, 80]], {"only": {"split": "training", "stop": 100, "time": 990}}),
        ([[0, 0, 40], [50, 50, 90]], None),
    ],
)
def test_a_clock_becomes_a_pace_and_the_end_of_a_lone_series(runs, series):
    manifest = upgraded_manifest(
        windows={"window": 8},
        clock={"last": 990, "step": 10.0},
        splits={"training": {"rows": 100, "runs": runs}},
    )

    assert "clock" not in manifest
    assert manifest["windows"] == {"window": 8, "pace": {"step": 10.0, "is_even": False}}
    assert manifest.get("series") == series


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("manifest.toml", {"heads": 3}, id="hand-written"),
        pytest.param("study.json", {"format": migrations.FORMAT, "heads": 3}, id="up-to-date"),
    ],
)
def test_other_files_are_left_for_their_record_to_check(name, values):
    assert migrations.upgrade(values, Path(name)) == {"heads": 3}
