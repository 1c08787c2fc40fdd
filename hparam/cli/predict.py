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
    from hparam.inference import writers
    from hparam.inference.predictions import predict_pieces
    from hparam.review.models import find_model
    from hparam.settings.overrides import Overrides, parse_assignments

    out: Path | None = arguments.out
    if out and out.exists() and arguments.input.exists() and out.samefile(arguments.input):
        raise HparamError(f"--out is {out}, which is also the input. Choose another file.")

    overrides = Overrides.gather(arguments.config, parse_assignments(arguments.assignments))
    model, reading = find_model(arguments.model), overrides.applied().read
    pieces = predict_pieces(
        model.folder, model.statistics(), [arguments.input], reading, arguments.id
    )
    if out is None:
        writers.print_csv(pieces, sys.stdout)
    else:
        print(f"Wrote {writers.write_predictions(pieces, out):,} rows to {out}", file=sys.stderr)
