"""Measures one row's CPU time in each format, and the size of the program in C.

    python benchmarks/latency.py STUDY...

It times each study's winner and its model, on one thread. C is built in each of the `BUILDS`.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import tensorflow as tf
from commands import report

import hparam
from hparam.exporting.locate import find_model
from hparam.study.stored import StoredStudy

BUILDS = ["-O2", "-O3 -march=native"]


def microseconds(version: Path, study: StoredStudy) -> float:
    row = {name: values[:1] for name, values in study.probe.items()}
    return round(1000 * find_model(version).served.latency_ms(row, study.record.data_schema), 2)


def program_bytes(version: Path) -> int:
    program = version.parent / "example"
    subprocess.run(["cc", "-O2", "-s", *version.glob("*.c"), "-lm", "-o", program], check=True)
    return program.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", type=Path, nargs="+")
    arguments = parser.parse_args()
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)

    for path in arguments.studies:
        for trial in ("best", None):
            study, figures = StoredStudy.find(path), {}
            with tempfile.TemporaryDirectory() as out:
                for kind in ("savedmodel", "litert", "onnx"):
                    version = hparam.export(path, out=out, trial=trial, format=kind)
                    figures[kind] = microseconds(version, study)

                version = hparam.export(path, out=out, trial=trial, format="c")
                for flags in BUILDS:
                    os.environ["CFLAGS"] = flags
                    figures[f"c {flags}"] = microseconds(version, study)
                n_weights = sum(x.n_parameters for x in find_model(version).card.members)
                sizes = {"weights": n_weights, "program_bytes": program_bytes(version)}
            report(study=str(path), model=trial or "the study's", **sizes, **figures)


if __name__ == "__main__":
    main()
