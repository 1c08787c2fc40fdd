"""Lays out the description of a data set as text."""

from datetime import date, timedelta
from typing import Any

from hparam.base.errors import listing
from hparam.base.messages import figure, printable
from hparam.cli.printing import table

_USUAL = {"body": "mlp", "missing": 0, "transform": None, "mask": None, "weight": 1, "scale": 1}
"""The facts about an input or a head that are shown only if they differ from these."""


def description_text(found: dict[str, Any]) -> str:
    rows = ", ".join(f"{n_rows:,} {split}" for split, n_rows in found["splits"].items())
    opening = [f"{found['data']}, as described by {found['manifest']}", f"Rows: {rows}"]
    if windows := found["windows"]:
        target = f"the next {windows['horizon']:,}" if windows["horizon"] else "its last step"
        opening.append(f"A row is a window of {windows['window']:,} steps. Its target: {target}.")
    if found["row_weights"]:
        opening.append(f"Row weights: {found['row_weights']}")

    several = "the weighted sum of ln(error / scale) over the heads"
    closing = [f"Objective: {several if len(found['heads']) > 1 else found['objective']}"]
    closing += [f"Warning: {warning}" for warning in found["warnings"]]

    above, below = ("\n".join(map(printable, lines)) for lines in (opening, closing))
    tables = _parts_table("input", found["inputs"]), _parts_table("head", found["heads"])
    return "\n\n".join([above, *tables, below])


def _parts_table(title: str, parts: list[dict[str, Any]]) -> str:
    rows = [
        [part["name"], part["kind"], " x ".join(map(str, part["shape"])) or "-", _values(part)]
        for part in parts
    ]
    return table([title, "kind", "shape", "in training"], rows, align="<<<<")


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

    if part.get("other_bodies"):
        part = part | {"body": " or ".join([part["body"], *part["other_bodies"]])}
    for key, default in _USUAL.items():
        if (value := part.get(key, default)) != default:
            facts.append(f"{key} {value if isinstance(value, str) else figure(value)}")
    return "; ".join(facts)
