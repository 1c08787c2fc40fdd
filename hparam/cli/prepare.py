"""Write a data set from tables or arrays."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.cli import options
from hparam.cli.inspect import print_description


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="tables, or .npy, .npz or HDF5 files; also folders and patterns",
    )
    add("--out", type=Path, metavar="NAME.m", help="the folder to write (default: <source name>.m)")
    options.add_target(parser)
    add("--validation", type=Path, metavar="FILE", help="use these rows for validation")
    add("--test", type=Path, metavar="FILE", help="use these rows for the test")
    add(
        "--drop",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column to leave out; repeatable",
    )
    add("--force", action="store_true", help="replace a data set that was prepared earlier")
    add("--append", action="store_true", help="add the sources to the training split of --out")
    options.add_settings(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    out = arguments.out or Path(_default_out(arguments.sources[0]))
    overrides = options.overrides(arguments)
    held_out = {"validation": arguments.validation, "test": arguments.test}
    description = commands.prepare(
        arguments.sources,
        {split: path for split, path in held_out.items() if path},
        out,
        arguments.target,
        overrides,
        drop=arguments.drop,
        force=arguments.force,
        append=arguments.append,
    )
    description = description or commands.inspect(out, [], overrides)
    print_description(out, description, as_json=arguments.json)
    if not arguments.json:
        print(f"\nNext: hparam search --data {shlex.quote(str(out))}")


def _default_out(source: Path) -> str:
    """Name a data set after its source: `rows.m` for `rows.csv.gz`, and `data.m` for a pattern."""
    name = source.absolute().name.partition(".")[0]
    return f"{name if name and source.exists() else 'data'}.m"
