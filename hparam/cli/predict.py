"""Predict for a file of new rows."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options
from hparam.core.errors import HparamError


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
    from hparam.core.overrides import Overrides, parse_assignments
    from hparam.review.models import find_model
    from hparam.serving import writing
    from hparam.serving.predictions import predict_pieces

    out: Path | None = arguments.out
    if out and out.exists() and arguments.input.exists() and out.samefile(arguments.input):
        raise HparamError(f"--out is {out}, which is also the input. Choose another file.")

    overrides = Overrides.gather(arguments.config, parse_assignments(arguments.assignments))
    model, reading = find_model(arguments.model), overrides.applied().read
    pieces = predict_pieces(
        model.folder, model.statistics(), [arguments.input], reading, arguments.id
    )
    if out is None:
        writing.print_csv(pieces, sys.stdout)
    else:
        print(f"Wrote {writing.write_predictions(pieces, out):,} rows to {out}", file=sys.stderr)
