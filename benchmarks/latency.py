"""Measures one row's CPU time in each format, and the size of the program in C.

    python benchmarks/latency.py MODEL...

A MODEL is a study or an export. It runs on one thread, and C is built in each of the `BUILDS`.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import tensorflow as tf
from commands import report

import hparam
from hparam.exporting import formats
from hparam.exporting.card import synthetic_request
from hparam.exporting.latency import latency_ms
from hparam.exporting.locate import find_model

BUILDS = ["-O2", "-O3 -march=native"]


def microseconds(version: Path) -> float:
    runtime, request = formats.load(version), synthetic_request(find_model(version).card)
    return round(1000 * latency_ms(runtime.repeater(request)), 2)


def program_bytes(version: Path) -> int:
    program = version.parent / "example"
    subprocess.run(["cc", "-O2", "-s", *version.glob("*.c"), "-lm", "-o", program], check=True)
    return program.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)

    for path in arguments.models:
        figures = {}
        with tempfile.TemporaryDirectory() as out:
            for kind in ("savedmodel", "litert", "onnx"):
                figures[kind] = microseconds(hparam.export(path, out=out, format=kind))

            version = hparam.export(path, out=out, format="c")
            for flags in BUILDS:
                os.environ["CFLAGS"] = flags
                figures[f"c {flags}"] = microseconds(version)
            n_weights = sum(x.n_parameters for x in find_model(version).card.members)
            sizes = {"weights": n_weights, "program_bytes": program_bytes(version)}
        report(model=str(path), **sizes, **figures)


if __name__ == "__main__":
    main()
