"""Lays out as text what helps to choose: among models, among studies, or among inputs."""

from typing import Any

from hparam.base.messages import figure
from hparam.cli.printing import paragraph, table, with_error

Summary = dict[str, Any]

_MAX_INPUTS = 40


def shipping(summary: Summary) -> str:
    """Compare the winner, the ensemble and the refit, each column on the same rows."""
    ship, has_test = summary["ship"], bool(summary["test"])
    options = {option["model"]: option for option in ship["options"]}
    rows = [
        [
            name,
            f"{option['n_parameters']:,}",
            figure(option["latency_ms"], 2),
            *(figure(option[split]) for split in ("validation", "test")[: 1 + has_test]),
        ]
        for name, option in options.items()
    ]
    header = ["model", "weights", "ms", "validation", "test"][: 4 + has_test]
    text = f"Ship the {ship['model']}: {ship['reason']}."
    if "ensemble" in options:
        n_trials = len(summary["ensemble"]["weights"])
        text += (
            f" The ensemble of {n_trials} trials was chosen on those {ship['n_rows']:,} validation "
            "rows, which flatters it."
        )
    return f"{table(header, rows, '<' + '>' * (len(header) - 1))}\n\n{paragraph(text)}"


def comparison(found: dict[str, Any]) -> str:
    studies = found["studies"]
    facts = [_facts(summary) for summary in studies]
    rows = [[name, *(each[name] for each in facts)] for name in facts[0]]
    text = table(["", *(x["study"] for x in studies)], rows, "<" + ">" * len(studies))
    return f"{text}\n\n{paragraph(_comparability(found))}"


def _facts(summary: Summary) -> dict[str, object]:
    best, test = summary["best"] or {}, summary["test"] or {}
    ensemble = (summary["ensemble"] or {}).get("test") or {}
    return {
        "trials": len(summary["trials"]),
        "folds": summary["folds"],
        "objective": summary["objective"],
        "best trial": figure(best.get("number")),
        "validation": with_error(best.get("value"), best.get("se")),
        "test": with_error(test.get("value"), test.get("se")),
        "ensemble's test": with_error(ensemble.get("value"), ensemble.get("se")),
        "weights": f"{best['n_parameters']:,}" if best else "-",
        "ms": figure(best.get("latency_ms"), 2),
    }


def _comparability(found: dict[str, Any]) -> str:
    if not found["same_split"]:
        cause = "the same data, but split it" if found["same_data"] else "other data, or split it"
        return f"They have {cause} differently, so their scores cannot be compared."

    text = "They share their data and their split."
    if not found["same_data"]:
        text = "They share their held-out rows, but their inputs or their training rows differ."
        if any(summary["folds"] > 1 for summary in found["studies"]):
            text += " Folds validate on the training rows too, so compare only the test scores."
    if len({summary["objective"] for summary in found["studies"]}) > 1:
        return f"{text} Their objectives differ, so compare the metrics that each one's show gives."
    if len({summary["folds"] for summary in found["studies"]}) > 1:
        return f"{text} Their folds differ, so their validation scores are not alike."
    return text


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
