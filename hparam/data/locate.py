"""Finds the manifest for what `--data` names: a data set's folder, or the paired layout."""

import json
from dataclasses import dataclass
from pathlib import Path

from hparam.base.errors import HparamError, option
from hparam.base.records import FORMAT
from hparam.data.manifest import MAIN_SPLITS, MANIFEST, Manifest, SplitEntry
from hparam.data.memmaps import has_npy_header
from hparam.data.raw_files import describing, looks_raw, stem_of

_PRESETS = Path(__file__).with_name("presets")


@dataclass(frozen=True, slots=True)
class Located:
    manifest: Manifest
    root: Path
    """What the manifest's paths are relative to."""
    source: str
    """Where the manifest came from, for messages."""


def is_dataset(path: Path) -> bool:
    """Return whether the path names a data set, and not files that must be prepared."""
    halves = (path.parent / "training" / path.name, path.parent.parent / "training" / path.name)
    is_half = halves[0].is_dir() or (path.parent.name in MAIN_SPLITS and halves[1].is_dir())
    return is_half or path.name == MANIFEST or (path / MANIFEST).is_file()


def locate(path: Path) -> Located:
    """Find the manifest of a data set's folder, of a paired layout, or of one half of a pair."""
    path = path.parent if path.name == MANIFEST else path
    if path.is_file():
        raise HparamError(
            f"{path} is a file, not a data set. For a table or an archive, name what to predict "
            f"with {option('target')}. For .npy or raw files, run hparam prepare on them first."
        )

    own = Manifest.load(path / MANIFEST) if (path / MANIFEST).is_file() else None
    if own and own.splits:
        return Located(own, path, str(path / MANIFEST))

    if path.parent.name in MAIN_SPLITS and path.is_dir():  # One half of a pair names both.
        path = path.parent.parent / path.name
    if (path.parent / "training" / path.name).is_dir():
        return _locate_pair(path)

    if own:
        return Located(own, path, str(path / MANIFEST))
    if not path.is_dir():
        raise HparamError(
            f"There is no data at {path}, nor a paired layout at "
            f"{path.parent / 'training' / path.name}. Check the path."
        )
    raise _needs_manifest(path, is_paired=False)


def _locate_pair(path: Path) -> Located:
    splits = {
        name: SplitEntry(folder=f"{name}/{path.name}")
        for name in (*MAIN_SPLITS, "test")
        if (path.parent / name / path.name).is_dir()
    }
    manifest, source = _manifest_of_pair(path, path.parent / "training" / path.name)
    return Located(manifest.model_copy(update={"splits": splits}), path.parent, source)


def _manifest_of_pair(path: Path, training: Path) -> tuple[Manifest, str]:
    for candidate in (path / MANIFEST, training / MANIFEST):
        if candidate.is_file():
            return Manifest.load(candidate), str(candidate)

    # The file names choose the preset. Wrong sizes are reported when the files are opened.
    names = {file.name for file in _array_files(training)}
    for preset, manifest in presets().items():
        if names >= {array.file for array in manifest.arrays.values()}:
            return manifest, f"the {preset} preset"
    raise _needs_manifest(training, is_paired=True)


def presets() -> dict[str, Manifest]:
    return {file.stem: Manifest.load(file) for file in sorted(_PRESETS.glob("*.toml"))}


def _array_files(folder: Path) -> list[Path]:
    files = (x for x in folder.iterdir() if x.is_file() and not x.name.startswith("."))
    return sorted(file for file in files if file.suffix == ".npy" or looks_raw(file))


def how_to_prepare(folder: Path) -> str:
    """Return the clause of a message that says how to make a data set of a folder's files."""
    raw = [x for x in _array_files(folder) if x.suffix != ".npy" and not has_npy_header(x)]
    target = f"run hparam prepare on it with {option('target', 'NAME')}"
    return f"{target} {describing(raw)}" if raw else target


def _needs_manifest(folder: Path, *, is_paired: bool) -> HparamError:
    files = _array_files(folder)
    if not files:
        return HparamError(
            f"{folder} holds no {MANIFEST} and no array files. Check the path, "
            "or make a data set from a table with hparam prepare."
        )

    lines = [f"format = {FORMAT}", 'inputs = ["?"]  # the arrays that the model reads']
    for file in files:
        name = stem_of(file)
        lines += ["", f"[arrays.{json.dumps(name)}]", f"file = {json.dumps(file.name)}"]
        if not has_npy_header(file):
            lines += ['dtype = "?"  # such as float32']
            lines += [f'shape = ["?"]  # of one row; the file has {file.stat().st_size:,} bytes']

    lines += ["", "[heads.prediction]", 'array = "?"  # the array to predict']
    lines += ['kind = "regression"  # or probability, binary, classes, distribution']
    if not is_paired:
        for split in MAIN_SPLITS:
            lines += ["", f"[splits.{split}]", 'range = ["?", "?"]  # first row, last row + 1']

    return HparamError(
        f"{folder} has array files but no manifest, and hparam does not guess their shapes. "
        f"Either {how_to_prepare(folder)}. Or fill in each ? and save this as "
        f"{folder / MANIFEST}:\n\n" + "\n".join(lines)
    )
