"""How a loaded model is called: in pieces that suit its size, and from several threads."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam.exporting import formats
from hparam.exporting.activations import rows_per_call
from hparam.exporting.card import CARD, Card
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from tests import builders, sessions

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

    monkeypatch.setattr(formats, "load", lambda _: run)
    served = ServedModel(STORED / model)
    n_rows = served.call_rows + 1
    outputs = served({x.name: x.example().repeat(n_rows) for x in served.signature.inputs})

    assert 1000 < served.call_rows < 2**21 / 16
    assert sum(sizes) == n_rows > max(sizes)
    assert {len(each) for each in outputs.values()} == {n_rows}


@pytest.mark.slow
@pytest.mark.parametrize("kind", formats.FORMATS)
def test_a_model_answers_several_threads_and_leaves_stderr_open(kind):
    session = sessions.Session(builders.regression(Path("data.m")), {"max_epochs": 1})
    session.train()
    version = publish(sessions.bundled(session, Path("trial")), formats.named(kind), Path("out"))
    batches = [np.random.default_rng(i).normal(size=(500 + i % 3, 6)) for i in range(120)]
    stderr = os.fstat(2)

    with ThreadPoolExecutor(4) as pool:
        model, *_ = pool.map(hparam.load_model, [version] * 4)
        together = list(pool.map(model.predict, batches))

    assert all(model.predict(x).equals(found) for x, found in zip(batches, together, strict=True))
    assert os.path.samestat(os.fstat(2), stderr)
