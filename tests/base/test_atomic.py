import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hparam import HparamError
from hparam.base import atomic


def test_a_full_disk_is_named_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    target = tmp_path / "record.json"
    atomic.write_text(target, "first")

    def run_out_of_disk():
        with atomic.drafting(target) as draft:
            draft.write_text("sec")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(HparamError, match=r"no room to write to .*Free some space"):
        run_out_of_disk()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("record.json", "first")
    ]


def test_the_next_write_removes_a_killed_writers_draft_but_not_a_live_ones():
    killed = (
        "import os, pathlib; from hparam.base import atomic\n"
        "with atomic.drafting(pathlib.Path('a-[b].m')) as draft:\n"
        "    draft.mkdir(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", killed])
    assert len(list(Path().iterdir())) == 1

    with atomic.scratch_beside(Path("a-[b].m")) as live:
        live.mkdir()
        atomic.write_text(Path("a-[b].m"), "whole")
        assert set(Path().iterdir()) == {live, Path("a-[b].m")}
