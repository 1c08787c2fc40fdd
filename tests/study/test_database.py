"""The SQLite file of a study."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from tests import scripted


@pytest.mark.parametrize("remote", ["nfs4", "fuse.sshfs"])
def test_the_write_ahead_log_is_used_only_on_a_local_disk(tmp_path, monkeypatch, remote):
    def journal_after_a_search(kind, n_trials):
        kinds = {"/": "ext4", str(tmp_path): kind, f"{tmp_path}/stud": "xfs"}
        mounts = [SimpleNamespace(mountpoint=at, fstype=x) for at, x in kinds.items()]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
        assert len(scripted.search(trials=n_trials).trials) == n_trials
        with closing(sqlite3.connect("study/study.db")) as connection:
            return connection.execute("PRAGMA journal_mode").fetchone()[0]

    assert journal_after_a_search(remote, 1) == "delete"
    assert journal_after_a_search("ext4", 2) == "wal"
    assert journal_after_a_search(remote, 3) == "delete"


def test_an_emptied_database_is_rebuilt(tmp_path):
    before = scripted.outcomes(scripted.search(trials=2))
    (tmp_path / "study/study.db").write_bytes(b"")
    assert scripted.outcomes(scripted.search(trials=3))[:2] == before
