"""Times one request to a model that has just been saved, in the format that the settings name."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from hparam.base import atomic
from hparam.base.export_formats import DEFAULT_FORMAT, FORMATS
from hparam.data.split import Split
from hparam.exporting.card import Bundle, Card, Member
from hparam.exporting.formats.savedmodel import graph_repeater
from hparam.exporting.latency import latency_ms
from hparam.exporting.publishing import write_checked
from hparam.exporting.savedmodel import ModelWriter
from hparam.exporting.served import request_for
from hparam.schema.schema import Rows
from hparam.study.folders import TrialFolder
from hparam.study.records import Problem
from hparam.worker.session import Session

_STIRRING = 1e-3


def time_untrained(
    problem: Problem, session: Session, beside: Path, probe: Rows, split: Split
) -> float:
    """Time a model with its weights stirred. A converter would drop those that start at 0."""
    learner, random = session.learner, np.random.default_rng(0)
    stirred = [
        x + random.uniform(0, _STIRRING, x.shape).astype(x.dtype)
        for x in learner.averaged.get_weights()
    ]
    with learner.using_weights(stirred), atomic.scratch_beside(beside) as scratch:
        saved = TrialFolder(scratch)
        session.writer.save_trial(learner.predict(probe), saved)
        return time_request(problem, session.writer, saved, probe, split)


def time_request(
    problem: Problem, writer: ModelWriter, saved: TrialFolder, probe: Rows, split: Split
) -> float:
    """Return the latency in ms of the model that `writer` has saved, for a split's first rows."""
    settings, network = problem.settings, writer.network
    rows = split.take(np.arange(settings.latency_batch_size) % split.n_rows)
    if settings.latency_format == DEFAULT_FORMAT and not tf.config.get_visible_devices("GPU"):
        # Loading would take as long as a screening, and give the same graph.
        request = request_for(writer.signature, rows, problem.data_schema)
        return latency_ms(graph_repeater(lambda inputs: writer.saved_signature(**inputs))(request))

    params, n_parameters = network.blueprint.params, network.n_parameters
    card = Card(
        **{name: getattr(problem, name) for name in Problem.model_fields},
        origin="",
        members=[Member(trial=None, weight=1.0, params=params, n_parameters=n_parameters)],
        scores={},
        constant={},
        fingerprint={},
        statistics=network.statistics,
    )
    with atomic.scratch_beside(saved.path) as scratch:
        kind = FORMATS[settings.latency_format]
        served = write_checked(Bundle(card, [saved], probe), kind, scratch)
        return served.latency_ms(rows, problem.data_schema)
