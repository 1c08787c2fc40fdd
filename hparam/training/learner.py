"""A model in training: its working weights, their average, and the functions that use them."""

import keras
import tensorflow as tf

from hparam.core.metrics import Scorer, Scores
from hparam.core.schema import Schema
from hparam.core.settings import OptimizerSettings
from hparam.core.space import Params
from hparam.core.statistics import Statistics
from hparam.data.split import Split
from hparam.models.network import Network
from hparam.training.feed import block_spec
from hparam.training.optimizer import AveragingAdamW
from hparam.training.step import Step


class Learner:
    """`step` trains the working weights. `averaged` is what is evaluated, kept and exported."""

    def __init__(
        self,
        schema: Schema,
        statistics: Statistics,
        params: Params,
        settings: OptimizerSettings,
        seed: int,
    ) -> None:
        keras.utils.set_random_seed(seed)
        working = Network(schema, statistics, params)
        self.averaged = Network(schema, statistics, params)
        self.averaged.core.set_weights(working.core.get_weights())

        self.optimizer = AveragingAdamW(
            working.variables, self.averaged.variables, params.weight_decay, settings
        )
        self.step = Step(working, self.optimizer)
        self._predict = tf.function(self.averaged.predict, autograph=False).get_concrete_function(
            block_spec(schema, schema.served_arrays)
        )

    def score(self, split: Split, block_rows: int | None = None) -> Scores:
        schema = self.averaged.schema
        scorer = Scorer(schema, self.averaged.statistics)
        for rows in split.blocks(block_rows):
            outputs = self._predict(
                {name: tf.constant(rows[name]) for name in schema.served_arrays}
            )
            scorer.add(rows, {name: output.numpy() for name, output in outputs.items()})
        return scorer.scores()
