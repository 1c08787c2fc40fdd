"""Brings the stored descriptions of networks up to date: their bodies and their parameters.

`run` is a study's record, a long training's or an export's card, of any format.
"""

import math

from hparam.migrations.values import Values, renamed, without

_SHADOWED = (
    *("optimizer", "length", "bins", "frequency", "embedding_size", "category_dropout"),
    *("category_encoding", "mixing", "body", "shift", "scaling", "noise", "label_smoothing"),
)
"""The built-in parameters whose names a custom one could take."""


def upgrade_statistics(statistics: Values, run: Values) -> Values:
    """Split each layout into its geometry and its bodies, and note the kind of the data."""
    schema, parameters = run["data_schema"], _built_in_parameters(run)
    inputs, bodies = {}, {}
    for name, each in statistics["inputs"].items():
        old = each["layout"]
        layout = without(old, "body", "candidates") | {"form": _form(old, schema)}
        inputs[name] = renamed(each, "kernels", "fixed_features") | {"layout": layout}
        names = old.get("candidates") or [old["body"]]
        bodies[name] = [_body(x, layout, schema, parameters) for x in names]

    for_codes = next(iter(bodies.values()), ["signal"]) if schema.get("windows") else ["mlp"]
    return statistics | {
        "inputs": inputs,
        "kind": _kind(inputs, schema),
        "bodies": {name: bodies.get(name, for_codes) for name in schema["inputs"]},
        "category_size": None if "embedding_size" in parameters else 8,
    }


def _built_in_parameters(run: Values) -> set[str]:
    """Return the names of the built-in parameters that a run's models have."""
    if space := run.get("agenda") or run.get("search_space"):
        return set(space["dimensions"]) - set(run["settings"]["space"]["custom"])
    params = run.get("params") or run["members"][0]["params"]
    return {name for name, value in params.items() if value is not None}


def _form(layout: Values, schema: Values) -> str:
    grid = layout["grid"]
    if schema.get("windows"):
        return "window"
    if not grid:
        return "flat"
    if not layout.get("candidates"):  # Format 1 reads every sequence as an image of one axis.
        return "items" if layout["body"] == "mixer" else "image"
    if len(grid) == 1:
        return "signal"
    is_board = 3 <= min(grid) < 16 and max(grid) <= 2 * min(grid)
    return "board" if is_board else "field"


def _body(name: str, layout: Values, schema: Values, parameters: set[str]) -> str:
    """Return the key of the network that a body's name stood for."""
    has_target = any(_is_on_grid(head, layout["grid"]) for head in schema["heads"].values())
    match name, layout["form"]:
        case "mixer", _ if "mixing" not in parameters:
            return "residual_mixer"
        case "conv1d" | "conv2d", "image":
            return "dilated" if has_target else "image"
        case "conv1d", "signal" if has_target:
            return "residual_1d"
        case "conv1d", _:
            return "signal"
        case "conv2d", _:
            return "residual_2d"
    return name


def _is_on_grid(head: Values, grid: list[int]) -> bool:
    shape = head["shape"]
    if head["kind"] in ("classes", "distribution"):
        shape = [*shape, len(head["classes"])]
    return bool(shape[: len(grid)] == grid or shape[:1] == [math.prod(grid)])


def _kind(inputs: Values, schema: Values) -> str:
    if schema.get("windows") or any(each["layout"]["grid"] for each in inputs.values()):
        return "grid"
    has_ids = any(schema["arrays"][name].get("sparse") for name in schema["inputs"])
    return "sparse" if has_ids else "flat"


def upgrade_run(run: Values, statistics: Values) -> Values:
    settings = run["settings"]
    custom = settings["space"]["custom"]
    settings = settings | {
        "space": settings["space"] | {"custom": _unshadowed(custom, custom)},
        "enqueue": [_unshadowed(point, custom) for point in settings.get("enqueue", [])],
    }

    # Format 1 has no parameter for the optimizer, and gives Muon to mixers.
    bodies = [each["layout"].get("body") for each in statistics.get("inputs", {}).values()]
    is_undecided = settings["optimizer"]["method"] == "auto" and not settings["code"]["model"]
    if is_undecided and "mixer" in bodies and "optimizer" not in _built_in_parameters(run):
        settings["optimizer"] = settings["optimizer"] | {"method": "muon"}

    if "agenda" in run:
        run = run | {"agenda": _search_space(run["agenda"], custom)}
    return run | {"settings": settings}


def _search_space(space: Values, custom: Values) -> Values:
    return {
        "dimensions": _unshadowed(space["dimensions"], custom),
        "openers": [_unshadowed(point, custom) for point in space["openers"]],
        "is_expensive": space.get("is_expensive", False),
    }


def upgrade_params(params: Values) -> Values:
    custom = params.get("custom", {})
    present = {name: value for name, value in params.items() if value is not None}
    return present | {"custom": _unshadowed(custom, custom)}


def _unshadowed(by_name: Values, custom: Values) -> Values:
    """Rename the custom parameters that have a built-in one's name: `noise` to `custom_noise`."""
    return {
        f"custom_{name}" if name in custom and name in _SHADOWED else name: value
        for name, value in by_name.items()
    }
