"""The database and the trials' folders come to agree, whichever was written last."""

import itertools
import shutil
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy

from hparam import HparamError
from hparam.runs.protocol import Failed
from hparam.searching.recovery import Attempts
from tests.scripted import SHORT, ScriptedPool, outcomes, search


def failing(number):
    return ScriptedPool(lambda task: [Failed("no tea")] if task.number == number else None)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("sampler", ["tpe", pytest.param("random", marks=pytest.mark.slow)])
def test_a_search_that_is_killed_at_any_database_write_ends_as_an_uninterrupted_one(sampler):
    settings = {"trials": 14, "sampler": sampler, "schedule": SHORT}
    settings["space"] = {"width": {"low": 8, "high": 64}, "embedding": "none"}
    unbroken = outcomes(search("unbroken", **settings))
    intervals, n_kills = itertools.cycle([3, 17, 29, 7, 41, 13, 23]), 0
    search("broken", **settings | {"trials": 1})

    def count_down(_, __, statement, *___):
        nonlocal writes_left
        writes_left -= statement.startswith(("INSERT", "UPDATE"))
        if writes_left == 0:
            writes_left = -1
            raise Killed

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", count_down)
    try:
        for writes_left in intervals:  # noqa: B007
            try:
                broken = search("broken", **settings)
                break
            except Killed:
                n_kills += 1
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", count_down)

    assert n_kills > 10
    assert {"pruned", "complete"} == {state for _, state, *_ in unbroken}
    assert outcomes(broken) == unbroken


@pytest.mark.parametrize("database", ["gone", "older"])
def test_an_outdated_database_is_rebuilt_from_the_folders_without_training(database):
    search(trials=3, pool=failing(1))
    shutil.copy("study/study.db", "older.db")
    before = outcomes(search(trials=12))
    Path("study/study.db").unlink()
    if database == "older":
        shutil.copy("older.db", "study/study.db")

    pool = ScriptedPool()
    study = search(pool=pool, trials=1)

    assert (outcomes(study), pool.tasks) == (before, [])
    assert study.trials[1].reason == "no tea"
    extended, unbroken = search(trials=14), search("unbroken", failing(1), trials=14)
    assert [x.params for x in extended.trials] == [x.params for x in unbroken.trials]


def test_a_damaged_database_is_named_with_its_cure():
    search(trials=1)
    Path("study/study.db").write_text("not a database" * 100)
    with pytest.raises(HparamError, match=r"study\.db: file is not a database\. Move it away"):
        search()


def test_a_complete_trial_whose_folder_is_gone_is_trained_again_under_its_number(capsys):
    before = search(trials=3, prune=False)
    shutil.rmtree(before.trials[1].model.parent)

    pool = ScriptedPool()
    assert outcomes(search(pool=pool)) == outcomes(before)
    assert pool.attempts == [(1, 1)]
    assert "trained again: 1." in capsys.readouterr().err


def test_a_search_that_is_killed_while_it_reopens_a_trial_resumes():
    before = search(trials=3, prune=False)
    shutil.rmtree(before.trials[1].model.parent)
    killing = mock.patch("optuna.storages.RDBStorage.create_new_study", side_effect=Killed)
    with killing, pytest.raises(Killed):
        search()

    pool = ScriptedPool()
    assert [trial.state for trial in search(pool=pool).trials] == ["complete"] * 3
    assert pool.attempts == [(1, 1)]


def test_a_result_that_was_never_moved_among_the_trials_is_not_trained_again(monkeypatch):
    def kill(*_):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Attempts, "promote", kill)
        with pytest.raises(Killed):
            search(trials=1)

    pool = ScriptedPool()
    assert [trial.state for trial in search(pool=pool).trials] == ["complete"]
    assert pool.tasks == []
    assert not Path("study/attempts").exists()


@pytest.mark.parametrize("name", ["attempts", "search.log", "study.db-wal"])
def test_a_link_in_someone_elses_study_is_not_followed(name):
    search(trials=1)
    Path("mine/0000").mkdir(parents=True)
    Path("study", name).unlink(missing_ok=True)
    Path("study", name).symlink_to(Path("mine").absolute())

    with pytest.raises(HparamError, match=f"{name} is a link"):
        search(trials=2)
    assert Path("mine/0000").is_dir()
