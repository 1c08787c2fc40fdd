"""A search under a limit finds out how large its models may be."""

from pathlib import Path

import numpy as np

from hparam.policy.schedule import Stop
from hparam.runs.protocol import Finished
from hparam.study.records import TrialRecord
from tests import builders, scripted

LIMIT = 25_000


class MeasuringPool(scripted.ScriptedPool):
    """Gives each model about the weights of a mixer, and refuses those over the limit."""

    def poll(self):
        task, event = super().poll()
        if isinstance(event, Finished):
            params, path = task.params, task.attempt.result.record
            changes = {
                "n_parameters": 10_000 + params.width * (99 + 6 * params.depth * params.width)
            }
            if changes["n_parameters"] > LIMIT:
                changes["stop"] = Stop.TOO_LARGE
            record = TrialRecord.load(path).model_copy(update=changes)
            record.save(path)
            event = Finished(record)
        return task, event


def test_models_come_near_the_limit_after_refusals_far_above_it():
    x = np.random.default_rng(0).normal(size=(60, 52, 10))
    heads = {"y": {"kind": "regression"}}
    data = builders.write_dataset(Path("items.m"), {"x": x, "y": x[:, :, 0]}, heads)
    space = {"width": {"low": 8, "high": 200}}
    pool = MeasuringPool(value=lambda params: -float(params.width * params.depth))

    study = scripted.search(
        pool=pool, data=data, trials=30, max_parameters=LIMIT, space=space, enqueue=[{"width": 200}]
    )

    sizes = [trial.n_parameters for trial in study.trials if trial.reason != "max_parameters"]
    assert len(sizes) > 20
    assert 0.9 * LIMIT < max(sizes) <= LIMIT
