"""What the migrations work on: a file's values, before any record has checked them."""

import json
from pathlib import Path
from typing import Any

Values = dict[str, Any]


def without(values: Values, *keys: str) -> Values:
    return {name: value for name, value in values.items() if name not in keys}


def renamed(values: Values, old: str, new: str) -> Values:
    return {new if name == old else name: value for name, value in values.items()}


def read_beside(path: Path, name: str) -> Values:
    """Return the values of another JSON file in the same folder as they are stored, or else {}."""
    try:
        values = json.loads(path.with_name(name).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}  # That file gets an error of its own, when it is loaded.
    return values if isinstance(values, dict) else {}
