"""Predict for a file of new rows."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.base.errors import HparamError
from hparam.cli import options


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_model(parser)
    add("input", type=Path, metavar="INPUT", help="a table or arrays, as for prepare")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .csv, .parquet, .npy or .npz file (default: CSV on standard output)",
    )
    add("--id", metavar="COLUMN", help="a column or an array to copy beside the predictions")
    options.add_settings(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    out: Path | None = arguments.out
    if out and out.exists() and arguments.input.exists() and out.samefile(arguments.input):
        raise HparamError(f"--out is {out}, which is also the input. Choose another file.")

    overrides = options.overrides(arguments)
    pieces = commands.predict(arguments.model, [arguments.input], overrides, arguments.id)
    n_rows = commands.write_predictions(pieces, out)
    if out:
        print(f"Wrote {n_rows:,} rows to {out}", file=sys.stderr)
