"""Shards from the generator of Jim Lloyd's HeartsNN (MIT licence) as a data set.

    python data_prep/hearts_shards.py SHARD_DIR hearts.m

A shard is the files ID-main.npy, ID-score.npy, ID-trick.npy and ID-moon.npy, which match a preset.
Positions of one game resemble each other, so whole shards go to one split.
"""

import sys
from pathlib import Path

import hparam


def prepare(source: Path, out: Path) -> Path:
    return hparam.prepare(source, out=out, settings={"prepare.split": "file"})


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
