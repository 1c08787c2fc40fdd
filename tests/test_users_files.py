"""Nothing that hparam writes replaces a user's file, or is more open than its source."""

import os
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam import HparamError
from hparam.base import atomic, permissions
from hparam.exporting.publishing import require_same_requests
from hparam.exporting.signature import SIGNATURE, Signature
from hparam.pools.resources import Resources
from hparam.runs.request import Request
from hparam.searching.new_study import create_study
from hparam.settings.overrides import Overrides
from hparam.study.folders import StudyFolder
from tests import builders


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def stored():
    """A study with its data set, its table `rows.csv` and an `export`."""
    shutil.copytree(builders.ROOT / "tests/formats/4", ".", dirs_exist_ok=True)
    record = Path("study/study.json")
    record.write_text(record.read_text().replace("/elsewhere", str(Path.cwd())))


def table(name, mode=0o644):
    builders.houses(60).to_csv(name, index=False)
    Path(name).chmod(mode)
    return name


def modes(*paths):
    """Return the permissions of the group and of others, over these paths and all within them."""
    found = [each for path in map(Path, paths) for each in (path, *path.rglob("*"))]
    return {each.stat().st_mode & 0o077 for each in found}


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(
    ("model", "source", "out", "role"),
    [
        ("export", "inbox", "inbox/b.csv", "the input"),
        ("export", "inbox/*.csv", "inbox/../inbox/a.csv", "the input"),
        ("export", "inbox", "linked.csv", "the input"),
        ("export", "inbox", "arrays/labels.npy", "a file of the data set .*arrays.m"),
        ("study", "inbox", "study/sample.npz", "a file of the model"),
        ("study", "inbox", "study/trials/0001-d1w4_silu/history.csv", "a file of the model"),
    ],
)
def test_predictions_replace_no_input_and_no_data(cli, model, source, out, role):
    for folder in ("inbox", "arrays"):
        Path(folder).mkdir()
    for name in ("a", "b"):
        shutil.copy("rows.csv", f"inbox/{name}.csv")
    Path("linked.csv").hardlink_to("inbox/a.csv")
    x = np.random.default_rng(0).normal(size=(60, 3))
    np.save("arrays/x.npy", x)
    np.save("arrays/labels.npy", x.sum(axis=1))
    hparam.prepare("arrays", out="arrays.m", target="labels")
    before = Path(out).read_bytes()

    refused = cli("predict", model, source, "--out", out)

    assert refused.status == 2
    assert re.search(f"which is also {role}", refused.err)
    assert Path(out).read_bytes() == before


@pytest.mark.usefixtures("stored")
def test_predictions_replace_earlier_ones_and_are_as_private_as_their_input(cli):
    Path("rows.csv").chmod(0o600)

    assert cli("predict", "export", "rows.csv", "--out", "predictions.csv").status == 0

    assert Path("predictions.csv").read_text().startswith("price\n")
    assert modes("predictions.csv") == {0}


@pytest.mark.parametrize("name", ["notes.txt", "training/mine.bin", "study/study.json"])
def test_force_deletes_no_file_that_prepare_did_not_write(name):
    out = hparam.prepare(table("rows.csv"), out="data.m", target="price")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")

    with pytest.raises(HparamError, match=f"holds {name}, which prepare did not write"):
        hparam.prepare("rows.csv", out=out, target="size", force=True)

    assert (out / name).read_text() == "mine"


@pytest.mark.usefixtures("stored")
def test_a_report_replaces_only_a_report_and_is_as_private_as_its_study():
    Path("index.html").write_text("<title>Mine</title>")
    with pytest.raises(HparamError, match="is not a report"):
        hparam.report("study", out="index.html")
    assert Path("index.html").read_text() == "<title>Mine</title>"

    Path("report.html").write_text("<title>older: hparam report</title>")
    Path("study").chmod(0o700)
    assert "<title>study: hparam report" in hparam.report("study", out="report.html").read_text()
    assert modes("report.html") == {0}


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o600, {0}), (0o640, {0o040, 0o050}), (0o444, {0o044, 0o055})]
)
def test_a_data_set_is_no_more_open_than_its_sources(mode, expected):
    builders.houses(90)[70:].to_csv("test.csv", index=False)
    Path("test.csv").chmod(mode)

    hparam.prepare(table("rows.csv"), test="test.csv", out="data.m", target="price")

    assert modes("data.m") == expected


@pytest.mark.parametrize(("first", "second"), [(0o600, 0o644), (0o644, 0o600)])
def test_appending_opens_nothing(first, second):
    hparam.prepare(table("a.csv", first), out="data.m", target="price")
    builders.houses(90)[70:].to_csv("b.csv", index=False)
    Path("b.csv").chmod(second)

    hparam.prepare("b.csv", out="data.m", append=True)

    assert modes("data.m") == {0}


def test_a_study_is_no_more_open_than_the_arrays_that_it_reads_in_place():
    data = builders.regression(Path("data.m"))
    (data / "y.npy").chmod(0o600)
    folder = StudyFolder(Path("study"))

    with folder.locked():
        create_study(folder, Request(data, [], Overrides.gather(None, {}, {})), Resources.detect())

    assert modes(folder.sample, folder.probe) == {0}
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700


def test_a_rewritten_file_stays_private_and_a_link_is_not_followed():
    atomic.write_text(Path(table("own.csv", 0o600)), "new")
    Path("copy").mkdir()
    Path("copy/link").symlink_to(Path(table("other.csv")).absolute())

    permissions.restrict(Path("copy"), [Path("own.csv")])

    assert (modes("own.csv"), modes("other.csv")) == ({0}, {0o044})


@pytest.mark.usefixtures("stored")
def test_a_model_with_other_inputs_joins_a_folder_of_versions_only_by_force(cli):
    signature = Path("export/1") / SIGNATURE
    signature.write_text(signature.read_text().replace('"name": "Age"', '"name": "years"'))

    refused = cli("export", "study", "--out", "export")

    assert refused.status == 2
    assert "the input 'years'" in refused.err
    assert "--force" in refused.err
    assert not Path("export/2").exists()
    assert hparam.export("study", out="export", force=True) == Path("export/2")


@pytest.mark.usefixtures("stored")
def test_other_categories_may_join_a_folder_of_versions_but_other_outputs_may_not():
    signature = Signature.load(Path("export/1") / SIGNATURE)
    inputs = [
        x.model_copy(update={"categories": x.categories and ["Oslo"]}) for x in signature.inputs
    ]
    require_same_requests(signature.model_copy(update={"inputs": inputs}), Path("export"))

    outputs = [x.model_copy(update={"shape": [None, 2]}) for x in signature.outputs]
    with pytest.raises(HparamError, match="the output 'price'"):
        require_same_requests(signature.model_copy(update={"outputs": outputs}), Path("export"))
