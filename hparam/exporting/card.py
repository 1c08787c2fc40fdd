"""The model card: where an export came from, how good it is, and how it reads its rows.

`card.json` is for programs. `README.md` is for people, and `request.json` is an example request.
"""

import json
import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hparam.base.export_formats import Format
from hparam.base.messages import code_span, figure
from hparam.base.records import Record
from hparam.exporting.signature import SIGNATURE_NAME, InputTensor, Signature
from hparam.schema.schema import Rows, date_seconds
from hparam.schema.statistics import MIN_ROWS, Statistics
from hparam.scoring.intervals import Residuals
from hparam.space.parameters import Params
from hparam.study.folders import TrialFolder
from hparam.study.records import Problem, Result
from hparam.study.sample import load_rows

CARD = "card.json"
_STATISTICS = "statistics.json"
_PACKAGES = ("hparam-search", "tensorflow", "keras", "tf2onnx", "onnxruntime", "ai-edge-litert")
_GENERATION = (
    "The {0.weights} weights after {0.rows_trained:,} rows, when the data had {0.data_rows:,} "
    "rows. `history.csv` has every evaluation until then."
)
_FOLDS = (
    "The model is the mean of {} folds, which between them learnt the training and validation "
    "rows. Validation is out of fold: each row is scored by the fold that did not learn it."
)
_REFIT = "The model has learnt the training and validation rows, so it has no validation score."
_LEARNT_TEST = "The model has learnt the held-out rows too, so it has no test score."
_STUDENT = "It is a student, which learnt the outputs of these trials' weighted mean: {}."
_THRESHOLD = "For {}, predict the second class if its probability is above {:.4g}."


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
    """How far a long run had got when the model was exported."""

    rows_trained: int
    data_rows: int
    """The number of rows in the training split at that time."""
    weights: Literal["averaged", "raw", "best"]
    """`best` is the averaged weights of an earlier evaluation, on which a finished run ended."""


class Card(Problem):
    origin: str
    """The name of the study or the long run."""
    created: str = Field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))
    members: list[Member]
    """One, unless the model is an ensemble."""
    scores: dict[str, Result]
    constant: dict[str, Result]
    """`scores` and the `constant` baseline's scores are both keyed by split."""
    generation: Generation | None = None
    fingerprint: dict[str, str]
    versions: dict[str, str] = Field(default_factory=_versions)
    statistics: Statistics = Field(exclude=True)
    thresholds: dict[str, float] = Field(default_factory=dict)
    """By head, the threshold between two classes, where it is not 0.5."""
    residuals: dict[str, Residuals] = Field(default_factory=dict)
    """By head, for intervals."""
    is_refit: bool = False
    """Whether it has learnt validation rows too, as one model or through its first weights."""
    has_learnt_test: bool = False
    teacher: dict[str, float] = Field(default_factory=dict)
    """For a student, the weight of each trial in the model that it imitates."""
    latency_ms: float | None = None
    """For a refit or a student, the time of one request, as a trial's is measured."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        """Take in the statistics, which are stored beside a card as they are many times as long."""
        if "statistics" not in values and isinstance(source, Path):
            values = {**values, "statistics": Statistics.load(source.with_name(_STATISTICS))}
        return super().parse(values, source)

    def save(self, path: Path) -> None:
        self.statistics.save(path.with_name(_STATISTICS))
        super().save(path)

    @property
    def signature(self) -> Signature:
        return Signature.of(self.data_schema, self.thresholds)


@dataclass(frozen=True, slots=True)
class Bundle:
    """Everything that an export is made from."""

    card: Card
    folders: list[TrialFolder]
    """One for each member, or one whose model is the mean of them all."""
    probe: Rows

    def trained_outputs(self) -> Rows:
        """Return what the trained model gives for the probe, by head."""
        each = [load_rows(folder.probe) for folder in self.folders]
        if len(each) == 1:
            return each[0]
        weighted = list(zip((member.weight for member in self.card.members), each, strict=True))
        return {name: np.sum([w * own[name] for w, own in weighted], axis=0) for name in each[0]}


def synthetic_request(card: Card) -> Rows:
    """Return a made-up row: medians and first categories for a table, and otherwise ones."""
    return {t.name: _typical(t, card) for t in card.signature.inputs}


def _typical(tensor: InputTensor, card: Card) -> NDArray[Any]:
    schema = card.data_schema
    array, unit, windows = schema.arrays[tensor.array], schema.unit, schema.windows
    ids = [*(unit.ids if unit else ()), *(windows.groups if windows else ())]
    if tensor.categories and tensor.column in ids:  # An id would be someone's.
        return np.full_like(tensor.example(), "")
    if tensor.categories or tensor.column is None or tensor.array not in card.statistics.inputs:
        return tensor.example()

    center = card.statistics.inputs[tensor.array].center[array.source_columns[tensor.column]]
    value = date_seconds(center, 0) if tensor.reading == "date" else center
    return np.full_like(tensor.example(), value)


def write_card(card: Card, kind: Format, folder: Path) -> None:
    """Write the card, the example request and the README, with nothing that reveals a row."""
    card = _for_others(card)
    card.save(folder / CARD)
    inputs = {name: values.tolist() for name, values in synthetic_request(card).items()}
    request = {"signature_name": SIGNATURE_NAME, "inputs": inputs}
    (folder / "request.json").write_text(json.dumps(request) + "\n")
    (folder / "README.md").write_text(_readme(card, kind), encoding="utf-8")


def _for_others(card: Card) -> Card:
    """Return the card without the keys of its crosses, and without the scores of a few rows."""
    crosses = {n: x.model_copy(update={"keys": []}) for n, x in card.statistics.crosses.items()}
    changes = {
        "statistics": card.statistics.model_copy(update={"crosses": crosses}),
        "scores": {split: _shown(x) for split, x in card.scores.items()},
        "constant": {split: _shown(x) for split, x in card.constant.items()},
    }
    return card.model_copy(update=changes)


def is_of_few_rows(result: Result) -> bool:
    return result.n_rows is not None and result.n_rows < MIN_ROWS


def _shown(result: Result) -> Result:
    if not is_of_few_rows(result):
        return result
    metrics = {head: dict.fromkeys(own) for head, own in result.metrics.items()}
    return Result(value=None, metrics=metrics, n_rows=result.n_rows, thresholds=result.thresholds)


def _readme(card: Card, kind: Format) -> str:
    parts = [
        f"# A model from {code_span(card.origin)}",
        f"Exported as {kind.title} on {card.created}. `card.json` has all of this, for programs.",
        "## Scores",
        _score_table(card) if card.scores else "None.",
    ]
    if card.n_folds > 1:
        parts.append(_FOLDS.format(card.n_folds))
    if card.has_learnt_test:
        parts.append(_LEARNT_TEST)
    elif card.is_refit and "validation" not in card.scores:
        parts.append(_REFIT)

    signature = card.signature
    tensors = [["input", f"`{t.name}`", t.dtype, t.shape] for t in signature.inputs]
    tensors += [["output", f"`{t.name}`", t.dtype, t.shape] for t in signature.outputs]
    parts += [
        "## Use",
        kind.usage,
        "`request.json` holds a made-up row, and `signature.json` each tensor's meaning.",
        _table(["Side", "Tensor", "dtype", "Shape"], tensors),
        *(_THRESHOLD.format(code_span(head), x) for head, x in card.thresholds.items()),
        "## Training",
    ]
    if card.generation:
        parts.append(_GENERATION.format(card.generation))
    if card.teacher:
        parts.append(_STUDENT.format(", ".join(card.teacher)))

    members = []
    for x in card.members:
        params = code_span(json.dumps(x.params.point))
        members.append([figure(x.trial), figure(x.weight), f"{x.n_parameters:,}", params])
    settings = card.settings.model_dump_json(exclude_defaults=True)
    fingerprint = [[code_span(part), value] for part, value in card.fingerprint.items()]
    parts += [
        _table(["From trial", "Weight", "Size", "Parameters"], members),
        f"Settings that differ from the defaults: {code_span(settings)}",
        _table(["Part of the data", "Fingerprint"], fingerprint),
        ", ".join(f"{package} {version}" for package, version in card.versions.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _score_table(card: Card) -> str:
    baselines = {f"{s}, constant": x for s, x in card.constant.items() if s in card.scores}
    results = card.scores | baselines
    rows = [
        [code_span(head), metric, *(figure(x.metrics[head].get(metric)) for x in results.values())]
        for head, metrics in next(iter(results.values())).metrics.items()
        for metric in metrics
    ]
    return _table(["Head", "Metric", *map(code_span, results)], rows)


def _table(header: list[str], rows: list[Any]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = [[str(cell).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)
