import numpy as np
import pytest

from hparam import HparamError
from hparam.data.memmaps import open_array
from hparam.data.split import Split

VALUES = np.arange(60, dtype=np.float32).reshape(10, 6)


@pytest.fixture
def npy(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    return tmp_path / "x.npy"


def test_a_npy_under_another_name_is_recognised_by_its_header(npy):
    renamed = npy.rename(npy.with_name("x.np.mmap"))
    np.testing.assert_array_equal(open_array(renamed, "float32", (6,)), VALUES)


def test_the_map_is_read_only(npy):
    with pytest.raises(ValueError, match="read-only"):
        open_array(npy)[0] = 1


@pytest.mark.parametrize(
    ("keep", "message"), [(-24, "x.npy holds 216 bytes of data, .* needs 240"), (20, "damaged")]
)
def test_a_truncated_npy_is_named(npy, keep, message):
    npy.write_bytes(npy.read_bytes()[:keep])
    with pytest.raises(HparamError, match=message):
        open_array(npy)


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("int32", (6,), "x.npy holds float32 values, but int32 is expected"),
        ("float32", (2, 3), r"x.npy has rows of shape \[6\], but \[2, 3\] is expected"),
    ],
)
def test_a_header_that_disagrees_with_the_manifest_is_named(npy, dtype, shape, message):
    with pytest.raises(HparamError, match=message):
        open_array(npy, dtype, shape)


@pytest.mark.parametrize("values", [np.array([{}]), np.array(["a"]), np.array([1j]), np.array(3)])
def test_only_rows_of_real_numbers_are_opened(tmp_path, values):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(HparamError, match="only rows of real numbers"):
        open_array(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("float32", (7,), "x.bin holds 240 bytes, which is not a whole number"),
        (None, None, "unknown"),
    ],
)
def test_a_raw_file_needs_a_shape_that_fits(tmp_path, dtype, shape, message):
    VALUES.tofile(tmp_path / "x.bin")
    with pytest.raises(HparamError, match=message):
        open_array(tmp_path / "x.bin", dtype, shape)


def test_bytes_past_the_committed_rows_are_an_unfinished_append(tmp_path):
    path = tmp_path / "x.bin"
    path.write_bytes(VALUES.tobytes() + b"half a ro")

    np.testing.assert_array_equal(open_array(path, "float32", (6,), committed_rows=10), VALUES)
    with pytest.raises(HparamError, match="needs 264"):
        open_array(path, "float32", (6,), committed_rows=11)


def test_the_last_row_of_a_file_over_2_gib_is_read(tmp_path):
    n_rows = 2**19 + 3
    with (tmp_path / "x.bin").open("wb") as file:  # The rest is a hole, and takes no disk.
        file.seek((n_rows - 1) * 4096)
        np.full(1024, 7, np.float32).tofile(file)
    split = Split({"x": open_array(tmp_path / "x.bin", "float32", (1024,))}, {}, range(n_rows))

    split.prefetch(np.array([n_rows - 2]), 64)
    assert split.take(np.array([n_rows - 2, n_rows - 1]))["x"][:, -1].tolist() == [0, 7]
