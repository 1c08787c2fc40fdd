"""Turns the files of formats 1 to 4 into those of format 5.

Most of those files state no format, and a study that a later release carried on has files of both.
So each function goes by what a file holds, and not by its format.
`defaults | values` adds only the keys that a file lacks.
"""

import math
from pathlib import Path

from hparam.migrations.networks import upgrade_params, upgrade_run, upgrade_statistics
from hparam.migrations.values import Values, read_beside, renamed, without

_EPOCHS = 200  # The limit of a study of format 1 that had no `max_epochs`.
_NO_DECAY = 1e-9  # The `decay_share` of a refit in format 4.


def upgrade(values: Values, path: Path) -> Values:
    match path.name:
        case "study.json":
            return _study(_run(values, read_beside(path, "statistics.json")))
        case "training.json":
            return _training(_run(values, read_beside(path, "statistics.json")), path.parent)
        case "card.json":
            return _card(values)
        case "statistics.json":
            run = read_beside(path, "study.json") or read_beside(path, "training.json")
            return _statistics(values, run)
        case "entry.json" | "trial.json" | "failure.json":
            return _trial(_with_params(values), read_beside(path.parent.parent, "study.json"))
        case "signature.json":
            return values | {"outputs": [_output(each) for each in values["outputs"]]}
        case "manifest.toml" if values.get("prepared"):  # A person's manifest is read as it is.
            return _manifest(values, path.parent)
        case _ if path.suffix == ".npz":
            return _checkpoint(values)
    return values


# Studies, long trainings and exports.


def _run(run: Values, statistics: Values) -> Values:
    """Upgrade what a study's record, a long training's and a card all have."""
    run = upgrade_run(run, statistics)
    # Their models know every category, even one of a single row.
    return {"min_rows": 1} | run | {"data_schema": _schema(run["data_schema"])}


def _schema(schema: Values) -> Values:
    windows = schema.get("windows") or {}
    return {"is_scaled_globally": bool(windows.get("horizon"))} | _with_signed_labels(schema)


def _study(study: Values) -> Values:
    study = renamed(study, "agenda", "search_space")
    study = renamed(study, "steers_by_sample", "evaluates_on_sample")
    plan = study["plan"]
    # In format 1, a trial's only limit is that of its epochs.
    n_epochs = plan["settings"]["max_epochs"] or _EPOCHS
    unit_rows = math.ceil(n_epochs * plan["rows_per_epoch"])
    if plan.get("budget_rows") and not plan["settings"]["max_epochs"]:
        unit_rows = plan["budget_rows"]
    if plan["settings"]["max_epochs"] and not study["settings"]["time"]:
        plan = plan | {"decay_share": None}  # Its trials keep their rate until their last epoch.
    budget = {
        "unit_rows": unit_rows,
        "screening_rows": plan["first_rung_rows"],
        "finalist_length": 1.0 if study["search_space"]["is_expensive"] else 0.5,
    }
    defaults = {
        "evaluates_on_sample": False,
        "last_value": {},
        "warnings": [],
        "has_rebuildable_statistics": False,  # Today's centres, ranges and bins come out otherwise.
    }
    changes = {
        "search_space": _search_space(study["search_space"], study["settings"]),
        "budget": budget,
        "plan": _plan(plan, is_trial=True),
    }
    return defaults | study | changes


def _search_space(space: Values, settings: Values) -> Values:
    """Give the first trials their roles. A length stays a parameter only if the user set it."""
    chosen = {name for point in settings["enqueue"] for name in point}
    has_length = settings["space"].get("length") is not None or "length" in chosen

    def kept(by_name: Values) -> Values:
        return by_name if has_length else without(by_name, "length")

    length = None if settings["sampler"] == "grid" else 1.0
    trials = [
        {"role": _role(number, settings), "point": kept(point), "length": length}
        for number, point in enumerate(space["openers"])
    ]
    return {"dimensions": kept(space["dimensions"]), "initial_trials": trials}


def _role(number: int, settings: Values) -> str:
    """Return the role of one of the first trials. An inherited one was not told from the rest."""
    if settings["sampler"] == "grid":
        return "grid"
    if number == 0:
        return "default"
    return "enqueued" if number <= len(settings.get("enqueue", [])) else "portfolio"


def _trial(trial: Values, study: Values) -> Values:
    """Every trial has a length of its own, and was never paused. `study` may be of any format."""
    planned = study.get("search_space", {}).get("initial_trials")
    planned = planned or study.get("agenda", {}).get("openers", [])
    role = "sampled"
    if trial["number"] < len(planned):
        role = _role(trial["number"], study["settings"])
    return {"role": role, "length": float(trial["params"].get("length", 1))} | trial


def _training(training: Values, folder: Path) -> Values:
    defaults: Values = {
        "targets": [],
        "table_digest": None,
        "fingerprint": {},
        "study_id": None,
        "first_weights_folds": 1,
    }
    training = renamed(training, "most_cached_rows", "max_cached_rows")
    training = defaults | _with_params(training) | {"plan": _plan(training["plan"], is_trial=False)}

    # Format 1 names the prepared table as its data, and not the table itself.
    table = folder / "data.m"
    names_table = Path(training["data"]).parts[-2:] == ("training", "data.m")
    if names_table and table.is_dir() and not training["targets"]:
        return training | {"targets": list(training["data_schema"]["heads"])}
    return training


def _plan(plan: Values, *, is_trial: bool) -> Values:
    if plan.get("decay_share") == _NO_DECAY:
        plan = plan | {"decay_share": None}
    plan = without(plan, "pause_at", "budget_rows", "first_rung_rows")
    return {"decay_share": 0.3} | plan | {"is_trial": is_trial}


def _card(card: Values) -> Values:
    changes = {
        "statistics": _statistics(card["statistics"], card),
        "members": [_with_params(member) for member in card["members"]],
    }
    return _run(card, card["statistics"]) | changes


def _statistics(statistics: Values, run: Values) -> Values:
    statistics = upgrade_statistics(statistics, run)
    crosses = {name: {"min_rows": 1} | x for name, x in statistics.get("crosses", {}).items()}
    return statistics | {"crosses": crosses}


def _with_params(values: Values) -> Values:
    return values | {"params": upgrade_params(values["params"])}


def _output(tensor: Values) -> Values:
    """Format 1 stores no threshold, and divides two classes at 0.5."""
    has_two_labels = tensor["kind"] in ("binary", "classes") and len(tensor["classes"]) == 2
    return {"threshold": 0.5 if has_two_labels else None} | tensor


def _checkpoint(checkpoint: Values) -> Values:
    loop = checkpoint["loop"]
    progress = {
        "history": [_evaluation(each) for each in loop["progress"]["history"]],
        "best": _evaluation(loop["progress"]["best"]),
    }
    return checkpoint | {"loop": loop | {"progress": progress}}


def _evaluation(evaluation: Values) -> Values:
    unknown: Values = {"standard_errors": {}, "n_rows": 0, "errors_by_step": [], "threshold": None}
    return evaluation | {"scores": {head: unknown | x for head, x in evaluation["scores"].items()}}


# Data sets.


def _manifest(manifest: Values, folder: Path) -> Values:
    manifest = _with_signed_labels(manifest)
    if manifest.get("drawn_by") == "groups" and (folder / "groups.npy").is_file():
        manifest = manifest | {"groups": "groups.npy"}
    return _series(manifest) if "windows" in manifest else manifest


def _with_signed_labels(described: Values) -> Values:
    """List a manifest's or a schema's targets of -1 and 1 as labelled. Format 1 lists none."""
    dialect = described.get("dialect", {})
    signed = [
        head.get("array", name)
        for name, head in described["heads"].items()
        if head.get("classes") == ["-1", "1"]
    ]
    labelled = list(dict.fromkeys([*dialect.get("labelled", []), *signed]))
    return described | {"dialect": dialect | {"labelled": labelled}}


def _series(manifest: Values) -> Values:
    """Format 4 has a `clock`, with the last time and the usual step, and no pace or `series`."""
    clock, manifest = manifest.get("clock", {}), without(manifest, "clock")
    if clock.get("step"):
        pace = {"step": clock["step"], "is_even": False}
        manifest = manifest | {"windows": manifest["windows"] | {"pace": pace}}

    if "series" in manifest or not _has_one_series(manifest):
        return manifest
    stop = manifest["splits"]["training"]["rows"]
    end = {"split": "training", "stop": stop, "time": clock.get("last")}
    return manifest | {"series": {"only": end}}


def _has_one_series(manifest: Values) -> bool:
    if manifest["windows"].get("group") or manifest.get("drawn_by") == "groups":
        return False
    runs = [run for split in manifest["splits"].values() for run in split.get("runs", [])]
    return all(first_row == 0 for first_row, _, _ in runs)
