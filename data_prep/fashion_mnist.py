"""Fashion-MNIST (Xiao, Rasul and Vollgraf; MIT licence) as a data set.

    python data_prep/fashion_mnist.py /usr/share/datasets/fashion-mnist fashion.m

Debian's package dataset-fashion-mnist puts the four published files there. The last 5,000 training
images are for validation.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

MANIFEST = """\
format = 1
inputs = ["image"]
arrays = { image.file = "train_image.npy", label.file = "train_label.npy" }

[heads.label]
kind = "classes"
classes = [
    "top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
]

[splits]
training = { range = [0, %(cut)d] }
validation = { range = [%(cut)d, %(end)d] }
test = { files = { image = "t10k_image.npy", label = "t10k_label.npy" } }
"""


def read_idx(path: Path) -> np.ndarray:
    """The fourth byte counts the axes, whose sizes follow as big-endian words."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def prepare(source: Path, out: Path) -> Path:
    out.mkdir(parents=True)
    for part in ("t10k", "train"):
        labels = read_idx(source / f"{part}-labels-idx1-ubyte.gz")
        np.save(out / f"{part}_label.npy", labels)
        np.save(out / f"{part}_image.npy", read_idx(source / f"{part}-images-idx3-ubyte.gz"))

    (out / "manifest.toml").write_text(
        MANIFEST % {"cut": len(labels) * 11 // 12, "end": len(labels)}
    )
    return out


if __name__ == "__main__":
    print(prepare(*map(Path, sys.argv[1:])))
