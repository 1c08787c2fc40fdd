"""Score a model on rows whose targets are known."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hparam.base.messages import figure
from hparam.cli import options
from hparam.cli.printing import paragraph, print_json, table


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_model(parser)
    add("--data", type=Path, help="a data set, a table or arrays (default: a study's own data)")
    add("--split", metavar="NAME", help="the split of a data set (default: test, or validation)")
    options.add_settings(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    sources = [arguments.data] if arguments.data else []
    found = commands.evaluate(
        arguments.model, sources, arguments.split, options.overrides(arguments)
    )
    if arguments.json:
        print_json(found)
        return

    rows = [[head, m, figure(x)] for head, own in found["metrics"].items() for m, x in own.items()]
    if found["objective"] == "objective":
        rows.append(["all heads", "objective", figure(found["value"])])
    counted = " ".join(filter(None, [f"{found['n_rows']:,}", found["split"], "rows"]))
    print(paragraph(f"{found['model']}, on {counted}"), end="\n\n")
    print(table(["head", "metric", "score"], rows, align="<<>"))
