from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from hparam.cli.main import main

pytest_plugins = ["tests.tensorflow_gate"]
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
def searched(tmp_path_factory):
    """One finished search on a table, with the default space and schedule. Only read from it."""
    from tests import builders

    root = tmp_path_factory.mktemp("searched")
    builders.houses().to_csv(root / "houses.csv", index=False)
    targets = ["--target", "price", "--target", "size"]
    finished = builders.run("search", "--data", "houses.csv", *targets, "--trials", 6, cwd=root)
    assert finished.returncode == 0, finished.stderr
    return SimpleNamespace(
        root=root, study=root / "studies/houses", out=finished.stdout, err=finished.stderr
    )
