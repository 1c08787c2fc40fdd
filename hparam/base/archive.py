"""Keeps nested dataclasses of numbers and arrays in one file. Unlike a pickle, it holds no code."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from hparam.base import atomic
from hparam.base.errors import HparamError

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
    save_arrays(arrays, path)


def load(kind: type[Stored], path: Path) -> Stored:
    """Read what `save` wrote. Raise ValueError if the file is damaged, or holds something else."""
    arrays = load_arrays(path)
    try:
        outline = json.loads(
            arrays[_OUTLINE].tobytes(),
            object_hook=lambda part: arrays[part[_ARRAY]] if _ARRAY in part else part,
        )
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from error

    # Only a container can tell pydantic to let the arrays within it pass.
    container: Any = list[kind]  # type: ignore[valid-type]
    adapter = TypeAdapter(container, config=ConfigDict(arbitrary_types_allowed=True))
    loaded: Stored = adapter.validate_python([outline])[0]
    return loaded


def save_arrays(arrays: dict[str, Any], path: Path) -> None:
    with atomic.drafting(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Read an `.npz` file. Raise ValueError if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except MemoryError:
        raise
    except Exception as error:  # numpy and zipfile have a dozen kinds between them.
        raise ValueError(getattr(error, "strerror", None) or "it is damaged") from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to use a file's contents into a HparamError that names the file."""
    try:
        yield
    except (ValueError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise HparamError(f"Cannot read {path}: {cause}. Restore it.") from None
