"""Lays out the description of a data set as text."""

from collections.abc import Sequence
from datetime import date, timedelta

from hparam.base.errors import listing
from hparam.base.messages import figure, printable
from hparam.cli.printing import table
from hparam.profiling.description import Description, HeadDescription, Input


def description_text(found: Description) -> str:
    rows = ", ".join(f"{n_rows:,} {split}" for split, n_rows in found.splits.items())
    opening = [f"{found.data}, as described by {found.manifest}", f"Rows: {rows}"]
    if windows := found.windows:
        target = f"the next {windows.horizon:,}" if windows.horizon else "its last step"
        opening.append(f"A row is a window of {windows.window:,} steps. Its target: {target}.")
    if found.row_weights:
        opening.append(f"Row weights: {found.row_weights}")

    several = "the weighted sum of ln(error / scale) over the heads"
    closing = [f"Objective: {several if len(found.heads) > 1 else found.objective}"]
    closing += [f"Warning: {warning}" for warning in found.warnings]

    above, below = ("\n".join(map(printable, lines)) for lines in (opening, closing))
    inputs = _parts_table("input", [(each, _input_facts(each)) for each in found.inputs])
    heads = _parts_table("head", [(each, _head_facts(each)) for each in found.heads])
    return "\n\n".join([above, inputs, heads, below])


def _parts_table(title: str, parts: list[tuple[Input | HeadDescription, list[str]]]) -> str:
    rows = [
        [part.name, part.kind, " x ".join(map(str, part.shape)) or "-", "; ".join(facts)]
        for part, facts in parts
    ]
    return table([title, "kind", "shape", "in training"], rows, align="<<<<")


def _input_facts(part: Input) -> list[str]:
    if part.kind == "category":
        return [listing((name or '""' for name in part.categories), limit=4) or "no values"]
    if part.kind == "sparse":
        return [_span(part.range)]

    if part.range is None:
        facts = ["no values"]
    elif part.kind == "date":
        facts = [" to ".join(str(date(1970, 1, 1) + timedelta(day)) for day in part.range)]
    else:
        facts = [_span(part.range)]
    if part.unusual_bodies:
        facts.append(f"body {' or '.join(part.unusual_bodies)}")
    if part.missing:
        facts.append(f"missing {figure(part.missing)}")
    return facts


def _span(ends: Sequence[float]) -> str:
    return " to ".join(figure(end, 4) for end in ends)


def _head_facts(head: HeadDescription) -> list[str]:
    if head.classes and head.class_shares:
        shares = zip(head.classes, head.class_shares, strict=True)
        facts = [listing((f"{name} ({100 * share:.3g}%)" for name, share in shares), limit=4)]
    else:
        facts = [_span(head.range)]

    if head.transform:
        facts.append(f"transform {head.transform}")
    if head.mask:
        facts.append(f"mask {head.mask}")
    if head.weight != 1:
        facts.append(f"weight {figure(head.weight)}")
    if head.scale != 1:
        facts.append(f"scale {figure(head.scale)}")
    return facts
