"""Shards from the generator of Jim Lloyd's HeartsNN (MIT licence) as a data set.

    python data_prep/hearts_shards.py SHARD_DIR hearts.m

A shard is the files ID-main.npy, ID-score.npy, ID-trick.npy and ID-moon.npy. Positions of one game
resemble each other, so whole shards go to one split: of every ten, the fourth and the eighth to
validation, and the last to the test.
"""

import sys
from importlib.resources import files
from pathlib import Path

import numpy as np

ARRAYS = ("main", "score", "trick", "moon")
HELD_OUT = {3: "validation", 7: "validation", 9: "test"}


def prepare(source: Path, out: Path) -> Path:
    shards = sorted(path.name.removesuffix("-main.npy") for path in source.glob("*-main.npy"))
    if len(shards) < 10:
        sys.exit(f"{source} has {len(shards)} files named ID-main.npy. Three splits need ten.")

    out.mkdir(parents=True)
    for number, shard in enumerate(shards):
        folder = out / HELD_OUT.get(number % 10, "training")
        folder.mkdir(exist_ok=True)
        for name in ARRAYS:
            with (folder / f"{name}_data.np.mmap").open("ab") as file:
                np.load(source / f"{shard}-{name}.npy").astype(np.float32).tofile(file)

    preset = files("hparam.data").joinpath("presets/hearts.toml").read_text()
    splits = [f'{split}.folder = "{split}"' for split in ("training", "validation", "test")]
    (out / "manifest.toml").write_text("\n".join([preset, "[splits]", *splits, ""]))
    return out


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
