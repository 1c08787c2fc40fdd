"""Write a data set from CSV files."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options
from hparam.cli.inspect import print_dataset


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="CSV files with the same columns")
    add("--out", type=Path, metavar="NAME.m", help="the folder to write (default: <source name>.m)")
    add(
        "--target",
        action="append",
        required=True,
        metavar="COLUMN",
        help="what to predict; repeatable",
    )
    add("--validation", type=Path, metavar="FILE", help="use these rows for validation")
    add("--test", type=Path, metavar="FILE", help="use these rows for the test")
    add("--drop", action="append", default=[], metavar="COLUMN", help="leave out; repeatable")
    add("--force", action="store_true", help="replace a data set that was prepared earlier")
    options.add_settings(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import prepare
    from hparam.core.overrides import parse_assignments

    out = prepare(
        arguments.sources,
        out=arguments.out or f"{arguments.sources[0].stem}.m",
        target=arguments.target,
        validation=arguments.validation,
        test=arguments.test,
        drop=arguments.drop,
        force=arguments.force,
        config=arguments.config,
        settings=parse_assignments(arguments.assignments),
    )
    print_dataset(out, as_json=arguments.json)
    if not arguments.json:
        print(f"\nNext: hparam search --data {shlex.quote(str(out))}")
