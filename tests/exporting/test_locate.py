"""Which model a path names, and the one list of formats."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.exporting.locate import find_model, find_models
from tests import builders

STORED = builders.ROOT / "tests/formats/4"


def test_a_folder_of_versions_names_the_highest_number_and_then_the_others():
    for name in ("2", "10", "1", "training"):
        shutil.copytree(STORED / "export/1", f"served/{name}")

    assert [found.folder.name for found in find_models(Path("served"))] == ["10", "2", "1"]
    (only,) = find_models(Path("served/2"))
    assert (only.folder, only.own_data) == (Path("served/2"), None)


def test_a_study_names_its_best_trial_and_a_trials_folders_name_that_trial():
    best = find_model(STORED / "study")
    assert best.trial == best.study.best.number

    for trial in best.study.trials:
        for place in (trial.model, trial.model.parent):
            found = find_model(place)
            assert (found.folder, found.card.members[0].trial) == (trial.model, trial.number)


@pytest.mark.parametrize(("place", "cause"), [(".", "holds neither"), ("gone", "does not exist")])
def test_a_path_without_a_model_is_refused(place, cause):
    with pytest.raises(HparamError, match=cause):
        find_model(Path(place))


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_its_module(name):
    assert importlib.util.find_spec(f"hparam.exporting.formats.{name}")
