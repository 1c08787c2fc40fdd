"""`card.json`: where an exported model came from, how good it is, and how it reads its rows."""

import platform
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from pydantic import Field

from hparam.base.records import FORMAT, Record
from hparam.schema.schema import Rows
from hparam.schema.statistics import Statistics
from hparam.settings.space import Params
from hparam.study.folders import TrialFolder
from hparam.study.records import Problem, Result

CARD = "card.json"
_PACKAGES = ("hparam-search", "tensorflow", "keras", "tf2onnx", "onnxruntime", "ai-edge-litert")


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


class Member(Record):
    trial: int | None
    weight: float
    params: Params
    n_parameters: int


class Generation(Record):
    """How far a long training had come."""

    rows_trained: int
    data_rows: int
    """In the training split at that time."""
    weights: Literal["averaged", "raw"]


class Card(Problem):
    format: int = FORMAT
    origin: str
    """The name of the study or the training."""
    created: str = Field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    members: list[Member]
    """One, unless the model is an ensemble."""
    scores: dict[str, Result]
    constant: dict[str, Result]
    """Both by split."""
    generation: Generation | None = None
    fingerprint: dict[str, str]
    versions: dict[str, str] = Field(default_factory=_versions)
    statistics: Statistics


@dataclass(frozen=True, slots=True)
class Bundle:
    """All that an export is made from."""

    card: Card
    folders: list[TrialFolder]
    """One for each member."""
    probe: Rows

    @property
    def weighted_folders(self) -> list[tuple[TrialFolder, float]]:
        return [(x, each.weight) for x, each in zip(self.folders, self.card.members, strict=True)]
