"""Predict for a file of new rows."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from hparam.cli import options
from hparam.core.errors import HparamError

if TYPE_CHECKING:
    import pandas as pd


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a study, or a folder that export wrote")
    add("input", type=Path, metavar="INPUT", help="a table or arrays, as for prepare")
    add("--out", type=Path, metavar="FILE.csv", help="where to write (default: standard output)")
    options.add_settings(parser)


def run(arguments: Namespace) -> None:
    from hparam.core import atomic, messages
    from hparam.core.overrides import Overrides, parse_assignments
    from hparam.review.models import find_model
    from hparam.serving.predictions import predict_frames

    out: Path | None = arguments.out
    if out and out.suffix.lower() != ".csv":
        raise HparamError(f"--out is {out}, but predictions are written as CSV. End it in .csv.")
    if out and out.exists() and arguments.input.exists() and out.samefile(arguments.input):
        raise HparamError(f"--out is {out}, which is also the input. Choose another file.")

    settings = Overrides.gather(
        arguments.config, parse_assignments(arguments.assignments)
    ).applied()
    frames = predict_frames(find_model(arguments.model), arguments.input, settings.read)
    with messages.to_stderr():
        if out is None:
            _write(frames, sys.stdout)
            return
        with atomic.drafting(out) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            n_rows = _write(frames, file)
    print(f"Wrote {n_rows:,} rows to {out}", file=sys.stderr)


def _write(frames: Iterable["pd.DataFrame"], file: TextIO) -> int:
    n_rows = 0
    for frame in frames:
        frame.to_csv(file, header=n_rows == 0, index=False, lineterminator="\n")
        n_rows += len(frame)
    return n_rows
