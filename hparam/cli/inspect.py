"""Check a data set, and show how it is understood."""

from argparse import ArgumentParser, Namespace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from hparam.base.errors import listing
from hparam.base.messages import figure, printable
from hparam.cli import options
from hparam.cli.printing import print_json, table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, help="a data set, or a table with --target"
    )
    options.add_target(parser)
    options.add_settings(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> None:
    from hparam.api import commands

    description = commands.inspect(arguments.data, arguments.target, options.overrides(arguments))
    print_description(arguments.data, description, as_json=arguments.json)


def print_description(path: Path, description: dict[str, Any], *, as_json: bool) -> None:
    found = {"data": str(path), **description}
    if as_json:
        print_json(found)
        return

    rows = ", ".join(f"{n_rows:,} {split}" for split, n_rows in found["splits"].items())
    print(printable(f"{path}, as described by {found['manifest']}"))
    print(printable(f"Rows: {rows}"))
    if found["row_weights"]:
        print(f"Row weights: {printable(found['row_weights'])}")
    for title, parts in (("input", found["inputs"]), ("head", found["heads"])):
        lines = [[part["name"], part["kind"], _shape(part), _values(part)] for part in parts]
        print("\n" + table([title, "kind", "shape", "in training"], lines, align="<<<<"))

    several = "the weighted sum of ln(error / scale) over the heads"
    print(f"\nObjective: {several if len(found['heads']) > 1 else printable(found['objective'])}")
    for warning in found["warnings"]:
        print(f"Warning: {printable(warning)}")


def _shape(part: dict[str, Any]) -> str:
    return " x ".join(map(str, part["shape"])) or "-"


def _values(part: dict[str, Any]) -> str:
    if part.get("classes"):
        shares = zip(part["classes"], part["class_shares"], strict=True)
        facts = [listing((f"{name} ({100 * share:.3g}%)" for name, share in shares), limit=4)]
    elif names := part.get("categories"):
        facts = [listing((name or '""' for name in names), limit=4)]
    elif part["kind"] == "date" and part["range"]:
        facts = [" to ".join(str(date(1970, 1, 1) + timedelta(day)) for day in part["range"])]
    else:
        facts = [" to ".join(figure(end, 4) for end in part["range"] or ()) or "no values"]

    defaults = {
        "body": "mlp",
        "missing": 0,
        "transform": None,
        "mask": None,
        "weight": 1,
        "scale": 1,
    }
    for key, default in defaults.items():
        if (value := part.get(key, default)) != default:
            facts.append(f"{key} {value if isinstance(value, str) else figure(value)}")
    return "; ".join(facts)
