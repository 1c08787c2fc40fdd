import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hparam
from hparam.exporting.locate import find_model


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_exports_are_numbered_from_one(searched, cli):
    study = hparam.load_study(searched.study)

    assert cli("export", searched.study, "--out", "served", "--trial", "best").out == "served/1\n"
    assert cli("export", searched.study, "--out", "served", "--trial", 3).out == "served/2\n"
    assert Path("served/1/saved_model.pb").is_file()
    assert files(Path("served/1")).items() > files(study.best.model).items()
    assert files(Path("served/2")).items() > files(study.trials[3].model).items()


@pytest.mark.parametrize("fails", [False, True])
def test_a_half_written_version_is_never_visible(searched, monkeypatch, fails):
    hparam.export(searched.study, out="served", trial="best")
    visible, copy = [], shutil.copyfile

    def copy_and_look(*arguments, **options):
        copy(*arguments, **options)
        visible.append([path.name for path in Path("served").glob("[!.]*")])
        if fails and len(visible) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfile", copy_and_look)
    with pytest.raises(KeyboardInterrupt) if fails else contextlib.nullcontext():
        hparam.export(searched.study, out="served", trial="best")

    assert len(visible) >= 2
    assert all(names == ["1"] for names in visible)
    assert sorted(path.name for path in Path("served").iterdir()) == (
        ["1"] if fails else ["1", "2"]
    )


def test_exports_at_the_same_time_each_get_a_version(searched):
    study = hparam.load_study(searched.study)
    with ThreadPoolExecutor(6) as threads:
        versions = list(threads.map(lambda _: hparam.export(study, out="served"), range(6)))

    assert sorted(int(version.name) for version in versions) == list(range(1, 7))
    assert find_model(Path("served")).folder == Path("served/6")
