"""Files that hold several named arrays: `.npz` and HDF5."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hparam.core.errors import HparamError
from hparam.core.schema import Rows
from hparam.data.arrays.part import Part, in_blocks
from hparam.data.memmaps import open_array


def open_npz(path: Path, scratch: Path | None) -> Part:
    """Unpacked into `scratch`, a member is mapped like any other file, and never loaded whole."""

    def unpacked(name: str, file: Path) -> NDArray[Any]:
        try:
            with zipfile.ZipFile(path) as archive, file.open("wb") as copy:
                shutil.copyfileobj(archive.open(f"{name}.npy"), copy)
            return open_array(file)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise HparamError(f"{path} is damaged: {error}. Copy it again.") from None
        except HparamError as error:
            raise HparamError(str(error).replace(str(file), f"{path}: {name!r}")) from None

    def read(names: list[str]) -> Iterator[Rows]:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            arrays = {name: unpacked(name, Path(folder, str(i))) for i, name in enumerate(names)}
            yield from in_blocks(arrays, str(path))

    try:
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
    except zipfile.BadZipFile:
        raise HparamError(f"{path} is not a whole .npz file. Copy it again.") from None
    return Part(str(path), [name.removesuffix(".npy") for name in members], read)


def open_hdf5(path: Path) -> Part:
    import h5py  # Other formats need not wait for it.

    def read(names: list[str]) -> Iterator[Rows]:
        with h5py.File(path, "r") as file:
            yield from in_blocks({name: file[name] for name in names}, str(path))

    items: dict[str, Any] = {}
    try:
        with h5py.File(path, "r") as file:
            file.visititems(items.__setitem__)
            return Part(str(path), [n for n, x in items.items() if getattr(x, "shape", ())], read)
    except OSError as error:
        raise HparamError(f"Cannot read {path}: {error}. Copy it again.") from None
