"""Lays out as text how much each input matters."""

from typing import Any

from hparam.base.messages import figure
from hparam.cli.printing import paragraph, table

_MAX_INPUTS = 40


def importances(found: dict[str, Any]) -> str:
    split = "out-of-fold" if found["is_out_of_fold"] else found["split"]
    counted = " ".join(filter(None, [f"{found['n_rows']:,}", split, "rows"]))
    title = (
        f"{found['model']} has {found['objective']} {figure(found['value'])} on {counted}. "
        "Shuffling an input among them adds this much:"
    )
    inputs = found["inputs"]
    rows = [
        [x["name"], figure(x["importance"], 3), f"± {figure(x['se'], 2)}", _verdict(x)]
        for x in inputs[:_MAX_INPUTS]
    ]
    text = table(["input", "importance", "se", ""], rows, "<><<")
    if len(inputs) > _MAX_INPUTS:
        text += f"\n... and {len(inputs) - _MAX_INPUTS:,} more, which --json lists"
    return f"{paragraph(title)}\n\n{text}"


def _verdict(found: dict[str, Any]) -> str:
    is_noise = found["se"] is not None and abs(found["importance"]) <= 2 * found["se"]
    return "within noise" if is_noise else ""
