"""Runs `--overfit`: trains the default model on one small batch, which it should memorise."""

import math

import numpy as np
import tensorflow as tf

from hparam.data.split import Split
from hparam.runs.protocol import HeadFit, OverfitResult, OverfitTask
from hparam.schema.schema import Rows, Schema, n_rows_in
from hparam.scoring.baselines import score_baseline
from hparam.worker.context import open_context
from hparam.worker.pipe import CoordinatorPipe
from hparam.worker.session import Session

_N_ROWS = 32
_STEPS_PER_ROUND = 50
_N_ROUNDS = 60


def run_check(task: OverfitTask, pipe: CoordinatorPipe) -> OverfitResult:
    context = open_context(task.study)
    record = context.record
    training = context.watch.dataset.splits["training"]
    n_rows = min(_N_ROWS, training.n_rows)
    rows = training.take(np.random.default_rng(0).choice(training.n_rows, n_rows, replace=False))
    batch = Split(rows, training.files, range(n_rows))

    # Regularisation would keep the model from overfitting.
    off = dict.fromkeys(["dropout", "weight_decay", "category_dropout", "label_smoothing"], 0.0)
    params = context.default_params.model_copy(update=off | {"category_encoding": "embedding"})
    single = record.model_copy(update={"n_folds": 1})
    learner = Session(
        single,
        context.statistics,
        params,
        plan=record.plan,
        functions=task.functions,
        seed=record.settings.seed,
    ).learner
    block = {name: tf.constant(rows[name]) for name in record.data_schema.used_arrays}
    constant = score_baseline(record.data_schema, context.statistics, [rows])

    weights = np.nan_to_num(record.objective.loss_weights(constant), nan=1 / len(constant)).tolist()
    lowest = dict.fromkeys(constant, math.inf)
    for n_rounds in range(1, _N_ROUNDS + 1):
        rate = params.learning_rate * min(2 * (1 - (n_rounds - 1) / _N_ROUNDS), 1)
        for _ in range(_STEPS_PER_ROUND):
            pipe.heartbeat()
            learner.step()(block, n_rows, rate, weights)
        learner.prepare_to_predict(batch)

        scores = learner.score(batch)
        lowest = {name: min(lowest[name], scores[name].loss) for name in lowest}
        heads = {
            name: HeadFit(loss=x if math.isfinite(x) else None, constant_loss=constant[name].loss)
            for name, x in lowest.items()
            if math.isfinite(constant[name].loss)  # A head may be fully masked in these rows.
        }
        outcome = OverfitResult(
            n_rows=n_rows,
            n_steps=n_rounds * _STEPS_PER_ROUND,
            n_contradictions=_count_contradictions(rows, record.data_schema),
            heads=heads,
        )
        if outcome.is_memorised:
            break
    return outcome


def _count_contradictions(rows: Rows, schema: Schema) -> int:
    """Count the rows that have the same inputs as another row, but other targets."""

    def contents(names: list[str]) -> list[bytes]:
        return [b"".join(rows[n][i].tobytes() for n in names) for i in range(n_rows_in(rows))]

    inputs = contents(schema.served_arrays)
    pairs = set(zip(inputs, contents([head.array for head in schema.heads.values()]), strict=True))
    return sum(sum(own == other for other, _ in pairs) > 1 for own in inputs)
