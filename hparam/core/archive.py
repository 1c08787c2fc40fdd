"""Keeps nested dataclasses of numbers and arrays in one file. Unlike a pickle, it holds no code."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from hparam.core import atomic

Stored = TypeVar("Stored")
_OUTLINE, _ARRAY = "outline", "__array__"


def save(value: Any, path: Path) -> None:
    arrays: dict[str, Any] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, np.generic):
            return part.item()
        if not isinstance(part, np.ndarray):
            return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        name = f"array_{len(arrays)}"
        arrays[name] = part
        return {_ARRAY: name}

    outline = json.dumps(value, default=plain).encode()
    arrays[_OUTLINE] = np.frombuffer(outline, np.uint8)
    with atomic.drafting(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load(kind: type[Stored], path: Path) -> Stored:
    """Raises ValueError if the file is damaged, or holds something else."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            outline = json.loads(
                arrays[_OUTLINE].tobytes(),
                object_hook=lambda part: arrays[part[_ARRAY]] if _ARRAY in part else part,
            )
    except (OSError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(str(error)) from error

    # Only a container can tell pydantic to let the arrays within it pass.
    container: Any = list[kind]  # type: ignore[valid-type]
    adapter = TypeAdapter(container, config=ConfigDict(arbitrary_types_allowed=True))
    loaded: Stored = adapter.validate_python([outline])[0]
    return loaded
