import io
import tempfile
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset
from hparam.ingest.arrays import archives
from hparam.ingest.arrays.part import Part, RowLengths
from hparam.ingest.sources import format_of

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(40, 3)).astype(np.float32), RANDOM.normal(size=40)


def hdf5(path="rows.h5", options=None, **items):
    with h5py.File(path, "w", **options or {}) as file:
        for name, item in items.items():
            if isinstance(item, h5py.VirtualLayout):
                file.create_virtual_dataset(name, item)
            else:
                file[name] = item
    return Path(path)


def virtual(file, name):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(file, name, X.shape)
    return layout


def contents(part):
    blocks = list(part.blocks(dict.fromkeys(part.names)))
    return {name: np.concatenate([rows[name] for rows in blocks]) for name in part.names if blocks}


@pytest.mark.parametrize(
    ("link", "name"),
    [
        (h5py.ExternalLink("other.h5", "group/z"), "link"),
        (h5py.ExternalLink("other.h5", "group"), "link/z"),
        (virtual("other.h5", "group/z"), "link"),
    ],
)
def test_an_array_in_another_hdf5_file_is_read(link, name):
    Path("folder").mkdir()
    loop = h5py.ExternalLink("rows.h5", "/")
    hdf5("folder/other.h5", **{"group/z": X, "group/loop": loop})
    found = contents(archives.open_hdf5(hdf5("folder/rows.h5", y=Y, link=link)))

    assert found.keys() == {"y", name}
    np.testing.assert_array_equal(found[name], X)


def test_a_second_name_for_the_target_does_not_become_an_input(capsys):
    path = hdf5(x=X, y=Y, answer=h5py.SoftLink("/y"), root=h5py.SoftLink("/"))

    assert open_dataset(hparam.prepare(path, out="out.m", target="y")).schema.inputs == ["x"]
    assert "'answer' is 'y'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("link", "needed"),
    [
        (h5py.ExternalLink("gone.h5", "/z"), "'/z' in gone.h5"),
        (h5py.SoftLink("/gone"), "'/gone' in rows.h5"),
        (h5py.SoftLink("/link"), "'/link' in rows.h5"),
        (virtual("gone.h5", "z"), "gone.h5"),
        (virtual("other.h5", "group/gone"), "'group/gone' in other.h5"),
        (virtual("other.h5", "nested"), "gone.h5"),
    ],
)
def test_a_broken_link_is_refused_unless_it_is_dropped(link, needed):
    hdf5("other.h5", nested=virtual("gone.h5", "z"))
    prepare = partial(hparam.prepare, hdf5(x=X, y=Y, link=link), out="out.m", target="y")

    with pytest.raises(HparamError, match=f"rows.h5: 'link' needs {needed}, which cannot be"):
        prepare()
    assert open_dataset(prepare(drop="link")).schema.inputs == ["x"]


def test_an_hdf5_array_that_declares_far_more_than_it_holds_is_refused():
    with h5py.File("rows.h5", "w") as file:
        file.create_dataset("x", (10**12, 3), X.dtype, chunks=X.shape)[: len(X)] = X

    with pytest.raises(HparamError, match="not all of it was written"):
        next(archives.open_hdf5(Path("rows.h5")).blocks({"x": None}))


def test_an_absent_hdf5_filter_is_named():
    with h5py.File("rows.h5", "w") as file:
        filtered = {"compression": 32_999, "allow_unknown_filter": True, "chunks": X.shape}
        array = file.create_dataset("x", X.shape, X.dtype, **filtered)
        array.id.write_direct_chunk((0, 0), X.tobytes())

    with pytest.raises(HparamError, match="'x' is compressed with the HDF5 filter 32999"):
        contents(archives.open_hdf5(Path("rows.h5")))


@pytest.mark.parametrize("n_bytes", [512, 4096])
def test_a_matlab_file_is_read_past_its_user_block_with_matlabs_axes(n_bytes):
    path = hdf5("rows.mat", {"userblock_size": n_bytes}, x=X.T)
    with h5py.File(path, "r+") as file:
        file["x"].attrs["MATLAB_class"] = np.bytes_("single")

    assert format_of(path) == "hdf5"
    assert format_of(Path(__file__)) is None
    np.testing.assert_array_equal(contents(archives.open_hdf5(path))["x"], X)


def test_an_npz_is_read_in_blocks_and_leaves_no_file_even_while_it_is_read(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", ".")
    x = np.arange(80_000).reshape(-1, 2)
    np.savez("rows.npz", by_row=x, by_column=np.asfortranarray(x))
    part = archives.open_npz(Path("rows.npz"))

    listings = [list(Path().iterdir()) for _ in part.blocks(dict.fromkeys(part.names))]
    assert listings == 3 * [[Path("rows.npz")]]
    np.testing.assert_array_equal(list(contents(part).values()), [x, x])


@pytest.mark.parametrize(("longest", "n_warnings"), [(150, 0), (3000, 1)])
def test_a_sparse_row_that_inflates_the_padding_is_named(longest, n_warnings):
    lengths = RowLengths()
    lengths.add(np.ones((100, 10)), "a.svm", 0)
    lengths.add(np.arange(longest) < np.c_[[10, 10, longest, 10]], "a.svm", 100)

    start = "a.svm: row 102 (counting from 0) has 3,000 entries, and the others 10 on average."
    assert [text[: len(start)] for text in lengths.warnings()] == n_warnings * [start]


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def save_hdf5(file, libver, **storage):
    with h5py.File(file, "w", libver=libver) as root:
        root.create_dataset("group/x", data=X[:4], track_times=False, **storage)
        root.create_dataset("y", data=Y[:4], track_times=False)
        root["link"] = h5py.SoftLink("/y")


def open_npy(path):
    return Part.of_files({"x": path})


def open_zipped_npy(path):
    """The archive is whole, so its checksum hides no damage to the member."""
    with zipfile.ZipFile(path.with_suffix(".npz"), "w") as archive:
        archive.write(path, "x.npy")
    return archives.open_npz(path.with_suffix(".npz"))


FILES = {
    "npy": (open_npy, saved(np.save, X[:4])),
    "member": (open_zipped_npy, saved(np.save, np.asfortranarray(X[:4]))),
    "npz": (archives.open_npz, saved(np.savez, x=X[:4], y=Y[:4])),
    "deflated": (archives.open_npz, saved(np.savez_compressed, x=X[:4], y=Y[:4])),
    "hdf5": (archives.open_hdf5, saved(save_hdf5, "earliest", compression="gzip")),
    "new-hdf5": (archives.open_hdf5, saved(save_hdf5, "latest", chunks=(2, 3))),
}


@pytest.mark.parametrize("kind", FILES)
@settings(derandomize=True, database=None, deadline=None)
@given(data=st.data())
def test_a_damaged_file_gives_rows_or_one_refusal(tmp_path_factory, kind, data):
    open_part, whole = FILES[kind]
    places = st.sampled_from([i for i in range(len(whole)) if any(whole[max(i - 4, 0) : i + 4])])
    damaged = bytearray(whole)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        damaged[place] = value
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(damaged[: data.draw(st.none() | places)])

    with suppress(HparamError):
        found = contents(open_part(path))
        assert len({len(values) for values in found.values()}) <= 1
        assert all(values.dtype.kind in "biuf" for values in found.values())
