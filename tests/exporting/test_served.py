"""How a loaded model is called: in pieces that suit its size."""

from pathlib import Path

import numpy as np
import pytest

from hparam.exporting import formats
from hparam.exporting.card import CARD, Card
from hparam.exporting.served import ServedModel, rows_per_call
from tests import builders

STORED = builders.ROOT / "tests/formats/4"


def test_a_call_gets_fewer_rows_the_larger_the_activations_are():
    card = Card.load(STORED / "export/1" / CARD)

    def layer_bytes(n_folds, members, width):
        params = card.members[0].params.model_copy(update={"members": members, "width": width})
        trials = [card.members[0].model_copy(update={"params": params})]
        card.model_copy(update={"members": trials, "n_folds": n_folds}).save(Path(CARD))
        return 4 * rows_per_call(Path()) * n_folds * members * width

    for sizes in [(1, 1, 384), (8, 8, 32), (8, 8, 384), (1, 1, 100_000)]:
        assert 2**22 < layer_bytes(*sizes) <= 2**23


@pytest.mark.parametrize("model", ["export/1", "study/trials/0000-d1w4_relu/model"])
def test_a_block_reaches_the_runtime_in_pieces(model, monkeypatch):
    sizes = []

    def run(inputs):
        sizes.append(len(next(iter(inputs.values()))))
        return {tensor.name: np.arange(sizes[-1]) for tensor in served.signature.outputs}

    monkeypatch.setattr(formats, "load", lambda _: formats.Runtime(run, None))
    served = ServedModel(STORED / model)
    n_rows = served.call_rows + 1
    outputs = served({x.name: x.example().repeat(n_rows) for x in served.signature.inputs})

    assert 1000 < served.call_rows < 2**21 / 16
    assert sum(sizes) == n_rows > max(sizes)
    assert {len(each) for each in outputs.values()} == {n_rows}
