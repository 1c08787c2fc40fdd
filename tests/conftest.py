import shutil
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from hparam.cli.main import main

pytest_plugins = ["tests.purity"]
pytest.register_assert_rewrite("tests.builders")

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.register_profile("quick", SEEDED, max_examples=25)
settings.register_profile("long", SEEDED, max_examples=1000)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def searched(tmp_path_factory, worker_id):
    """One finished search on a table, with the default space and schedule. Only read from it."""
    from tests import builders

    # Of xdist's workers, the first to come runs the search. Each then takes a copy.
    base = tmp_path_factory.getbasetemp()
    original = (base if worker_id == "master" else base.parent) / "search"
    with FileLock(original.with_suffix(".lock")):
        if not (original / "stdout").exists():
            original.mkdir(exist_ok=True)
            builders.houses().to_csv(original / "houses.csv", index=False)
            options = ["--target", "price", "--target", "size", "--trials", 6]
            finished = builders.run("search", "--data", "houses.csv", *options, cwd=original)
            assert finished.returncode == 0, finished.stderr
            (original / "stderr").write_text(finished.stderr)
            (original / "stdout").write_text(finished.stdout)

    root = shutil.copytree(original, base / "searched")
    out, err = (root / "stdout").read_text(), (root / "stderr").read_text()
    return SimpleNamespace(root=root, study=root / "studies/houses", out=out, err=err)
