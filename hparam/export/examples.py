"""What is written beside an exported model for people to read: its card, and a request."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hparam.base.messages import code_span, figure
from hparam.export.card import Card
from hparam.export.formats import Format
from hparam.export.signature import InputTensor, Signature
from hparam.schema.schema import Rows, date_seconds

_BAR = r"\|"
_GENERATION = (
    "The {0.weights} weights after {0.rows_trained:,} rows, when the data had {0.data_rows:,}. "
    "`history.csv` has every evaluation until then."
)
_USAGE = {
    "savedmodel": """```sh
tensorflow_model_server --rest_api_port=8501 --model_name=model --model_base_path="$PWD/.."
curl --data @request.json http://127.0.0.1:8501/v1/models/model:predict
```""",
    "keras": '`keras.saving.load_model("model.keras")(inputs)`, with a dict of tensors.',
    "onnx": '`onnxruntime.InferenceSession("model.onnx").run(None, inputs)`, with arrays by name.',
    "litert": '`Interpreter("model.tflite").get_signature_runner()(**inputs)`, with text as bytes.',
}


def synthetic_request(card: Card) -> Rows:
    """Return one row that is nobody's: medians and first categories for a table, or else ones."""
    return {t.name: _typical(t, card) for t in Signature.of(card.data_schema).inputs}


def _typical(tensor: InputTensor, card: Card) -> NDArray[Any]:
    array = card.data_schema.arrays[tensor.array]
    if tensor.categories:
        return np.array(tensor.categories[:1], object)
    if tensor.column is None or tensor.array not in card.statistics.inputs:
        return np.ones([size or 1 for size in tensor.shape], tensor.numpy_dtype)

    center = card.statistics.inputs[tensor.array].center[array.source_columns[tensor.column]]
    return np.array([date_seconds(center, 0) if tensor.reading == "date" else center], tensor.dtype)


def write_examples(card: Card, kind: Format, folder: Path) -> None:
    inputs = {name: values.tolist() for name, values in synthetic_request(card).items()}
    request = {"signature_name": "serving_default", "inputs": inputs}
    (folder / "request.json").write_text(json.dumps(request) + "\n")
    (folder / "README.md").write_text(_model_card(card, kind), encoding="utf-8")


def _model_card(card: Card, kind: Format) -> str:
    signature = Signature.of(card.data_schema)
    results = card.scores | {
        f"{s}, constant": x for s, x in card.constant.items() if s in card.scores
    }
    scores = [
        [
            code_span(head),
            metric,
            *(figure(each.metrics[head][metric]) for each in results.values()),
        ]
        for first in list(results.values())[:1]
        for head, metrics in first.metrics.items()
        for metric in metrics
    ]
    members = [
        [
            figure(x.trial),
            figure(x.weight),
            f"{x.n_parameters:,}",
            code_span(json.dumps(x.params.point)),
        ]
        for x in card.members
    ]
    sides: dict[str, list[Any]] = {"input": signature.inputs, "output": signature.outputs}
    tensors = [
        [side, f"`{t.name}`", t.dtype, t.shape] for side, each in sides.items() for t in each
    ]
    settings = card.settings.model_dump_json(exclude_defaults=True)

    sections = [
        f"# A model from {code_span(card.origin)}",
        f"Exported as {kind.title} on {card.created}. `card.json` has all of this, for programs.",
        "## Scores",
        _table(["Head", "Metric", *map(code_span, results)], scores) if scores else "None.",
        "## Use",
        _USAGE[kind.name],
        "`request.json` holds a made-up row, and `signature.json` each tensor's meaning.",
        _table(["Side", "Tensor", "dtype", "Shape"], tensors),
        "## Training",
        *([_GENERATION.format(card.generation)] if card.generation else []),
        _table(["From trial", "Weight", "Size", "Parameters"], members),
        f"Settings that differ from the defaults: {code_span(settings)}",
        _table(
            ["Of the data", "Fingerprint"], [[code_span(k), v] for k, v in card.fingerprint.items()]
        ),
        ", ".join(f"{package} {version}" for package, version in card.versions.items()),
    ]
    return "\n\n".join(sections) + "\n"


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(str(x).replace('|', _BAR) for x in line)} |" for line in lines)
