"""Turns the files of formats 1 to 4 into those of format 5.

Most of those files state no format, and a study that a later release carried on has files of both.
So each function goes by what a file holds, and leaves alone what is already up to date.
"""

from collections.abc import Callable

from hparam.migrations.networks import upgrade_params, upgrade_run, upgrade_statistics
from hparam.migrations.values import Values


def upgrade(name: str, values: Values, read: Callable[[str], Values]) -> Values:
    match name:
        case "study.json":
            return upgrade_run(values, read("statistics.json"))
        case "training.json":
            return _with_params(upgrade_run(values, read("statistics.json")))
        case "statistics.json":
            return upgrade_statistics(values, read("study.json") or read("training.json"))
        case "card.json":
            return _card(values)
        case "entry.json" | "trial.json" | "failure.json":
            return _with_params(values)
    return values


def _card(card: Values) -> Values:
    statistics = upgrade_statistics(card["statistics"], card)
    card = upgrade_run(card, card["statistics"])
    members = [_with_params(member) for member in card["members"]]
    return card | {"statistics": statistics, "members": members}


def _with_params(values: Values) -> Values:
    return values | {"params": upgrade_params(values["params"])}
