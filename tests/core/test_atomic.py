import pytest

from hparam.core import atomic


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    target = tmp_path / "record.json"
    atomic.write_text(target, "first")

    def run_out_of_disk():
        with atomic.drafting(target) as draft:
            draft.write_text("sec")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        run_out_of_disk()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("record.json", "first")
    ]
