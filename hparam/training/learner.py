"""A model in training: its working weights, their average, and the functions that use them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from hparam.data.split import Split
from hparam.models.network import Blueprint, Network, Tensors, predict_rows
from hparam.schema.schema import FOLD, Rows, n_rows_in
from hparam.scoring.objective import Objective
from hparam.scoring.scorer import Scorer
from hparam.scoring.scores import Scores
from hparam.settings.functions import Function
from hparam.settings.settings import OptimizerSettings
from hparam.training.cost import Cost
from hparam.training.optimizer import AveragingOptimizer, SparseAdagrad
from hparam.training.replicas import Replicas
from hparam.training.step import BlockReport, Step

_SAMPLE_ROWS = (256, 2048)  # The fewest and the most rows that batch statistics are measured on.
_MIN_XLA_STEPS = 1000  # Until then, not even the estimate of the cost is worth its time.


@dataclass(frozen=True, kw_only=True, slots=True)
class LearnerState:
    """Everything about a learner that training changes."""

    values: list[NDArray[Any]]
    compiler: str
    rows_by_batch_size: dict[int, int]


class Learner:
    """Holds two networks: the one that trains, and `averaged`, which is scored and exported."""

    def __init__(
        self,
        blueprint: Blueprint,
        settings: OptimizerSettings,
        *,
        seed: int,
        losses: Mapping[str, Function],
        replicas: Replicas,
        is_student: bool,
    ) -> None:
        self.replicas = replicas
        _seed_keras(blueprint, seed)
        with replicas.mirroring():
            self._working = working = Network(blueprint)
        self.averaged = Network(replace(blueprint, precision="float32"))
        self.averaged.set_weights(working.get_weights())

        method = blueprint.params.optimizer or settings.method
        settings = settings.model_copy(update={"method": method, "precision": blueprint.precision})
        decay = blueprint.params.weight_decay
        with replicas.mirroring():
            self.optimizer = AveragingOptimizer(
                working.dense_variables,
                self.averaged.dense_variables,
                decay,
                settings,
                embeddings=working.embeddings,
                input_scales=working.input_scales,
                n_folds=blueprint.n_folds,
            )
            self._tables = [
                SparseAdagrad(table, copy, decay)
                for table, copy in zip(working.tables, self.averaged.tables, strict=True)
            ]
        self._losses, self._is_student = losses, is_student
        # XLA takes minutes to compile a step of stacked folds. A new run cannot ask for these.
        needs_graph = self._tables or replicas.n_replicas > 1 or blueprint.n_folds > 1
        self._compiler: str = "graph" if needs_graph else settings.compiler
        has_bfloat16_tokens = blueprint.precision == "bfloat16" and blueprint.mixes_items
        if has_bfloat16_tokens and settings.compiler == "auto":  # XLA would widen them to float32.
            self._compiler = "graph"
        self._steps: dict[bool, Step] = {}
        self._rows_by_batch_size: Counter[int] = Counter()
        self._has_batch_norm = _zero_batch_norm_momentum(self.averaged)
        self._counted: Split | None = None

    def count_targets(self, training: Split) -> None:
        """Fill the tables of a target encoding from these rows, unless that has been done."""
        if self._counted is not training:
            self._working.count_targets(training)
            self._counted = training

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.averaged)

    def train(
        self, block: Tensors, batch_size: int, learning_rate: float, loss_weights: list[float]
    ) -> Iterator[BlockReport]:
        """Train on every row of a block."""

        def take_steps(rows: Tensors, *, xla: bool) -> BlockReport:
            with _tensor_float_32(self._working.blueprint.precision == "bfloat16"):
                return self.step(xla=xla)(rows, batch_size, learning_rate, loss_weights)

        n_rows = n_rows_in(block)
        # A last, short batch is not worth a compilation of its own.
        n_compiled = n_rows - n_rows % batch_size if self._is_worth_compiling(batch_size) else 0
        self._rows_by_batch_size[batch_size] += n_rows

        if n_compiled:
            rows = {name: values[:n_compiled] for name, values in block.items()}
            try:
                yield take_steps(rows, xla=True)
            # XLA may lack an operation or a part of CUDA. The graph step repeats any other error.
            except tf.errors.OpError:
                if self._compiler == "xla":
                    raise
                self._compiler, n_compiled = "graph", 0
        if n_compiled < n_rows:
            rows = {name: values[n_compiled:] for name, values in block.items()}
            yield take_steps(rows, xla=False)

    def step(self, *, xla: bool = False) -> Step:
        """Return the compiled step. It is traced when it is first asked for."""
        if xla not in self._steps:
            self._steps[xla] = Step(
                self._working,
                self._is_student,
                self.optimizer,
                self._tables,
                self._losses,
                self.replicas,
                xla=xla,
            )
        return self._steps[xla]

    def prepare_to_predict(self, training: Split) -> None:
        """Give `averaged` the working model's state, and batch statistics from `training`."""
        for working, averaged in zip(self._working.weights, self.averaged.weights, strict=True):
            if not working.trainable and "float" in working.dtype:
                averaged.assign(working.numpy())
        if not self._has_batch_norm:
            return

        n_rows = min(int(np.clip(training.block_rows, *_SAMPLE_ROWS)), training.n_rows)
        picks = np.random.default_rng(0).choice(training.n_rows, n_rows, replace=False)
        rows = {name: tf.constant(values) for name, values in training.take(picks).items()}
        self.averaged.logits(self.averaged.encode(rows), training=True)

    def score(
        self,
        split: Split,
        heartbeat: Callable[[], None] = lambda: None,
        objective: Objective | None = None,
    ) -> Scores:
        """Score `averaged` on a split. Each process scores a share, and all get the total."""
        replicas = self.replicas
        scorer = Scorer(self.averaged.schema, self.averaged.statistics, objective)
        start = split.n_rows * replicas.rank // replicas.n_processes
        stop = split.n_rows * (replicas.rank + 1) // replicas.n_processes
        for rows in replace(split, file_rows=split.file_rows[start:stop]).blocks():
            heartbeat()
            scorer.add(rows, self.predict(rows))

        scorer.heads, *others = replicas.gather(scorer.heads)
        for other in others:
            scorer.merge(other)
        return scorer.scores()

    def predict(self, rows: Rows) -> Rows:
        """Return the predictions of `averaged`: out of fold for pooled rows, or else the mean."""
        network = self.averaged
        max_rows = network.blueprint.max_block_rows
        with nullcontext() if FOLD in rows else network.as_exported():
            return predict_rows(network.traced_by_fold, network.schema, rows, max_rows)

    def start_from_average(self) -> None:
        """Copy the weights of `averaged` into the working network."""
        for name, variable in self._working.named_weights.items():
            variable.assign(self.averaged.named_weights[name])

    @contextmanager
    def using_raw_weights(self, training: Split) -> Iterator[None]:
        """Give `averaged` the working weights until the `with` block ends."""
        with self.using_weights(self._working.get_weights()):
            self.prepare_to_predict(training)
            yield

    @contextmanager
    def using_weights(self, weights: list[NDArray[Any]]) -> Iterator[None]:
        """Give `averaged` these weights until the `with` block ends."""
        before = [variable.numpy() for variable in self.averaged.state]
        self.averaged.set_weights(weights)
        try:
            yield
        finally:
            for variable, value in zip(self.averaged.state, before, strict=True):
                variable.assign(value)

    def snapshot(self) -> LearnerState:
        return LearnerState(
            # Unlike `numpy()`, this copies nothing unless the variable changes meanwhile.
            values=[np.asarray(variable.value()) for variable in self._variables()],
            compiler=self._compiler,
            rows_by_batch_size=dict(self._rows_by_batch_size),
        )

    def restore(self, state: LearnerState) -> None:
        """Load a snapshot. Raise ValueError, and change nothing, if it is of another model."""
        variables = self._variables()
        if [tuple(each.shape) for each in variables] != [each.shape for each in state.values]:
            raise ValueError("it holds the weights of another model")

        for variable, value in zip(variables, state.values, strict=True):
            variable.assign(value)
        self._compiler = state.compiler
        self._rows_by_batch_size = Counter(state.rows_by_batch_size)

    def _variables(self) -> list[tf.Variable]:
        """List all that training changes, random state included. Checkpoints store this order."""
        models = [*self._working.state, *self.averaged.state]
        return [*models, *self.optimizer.slots, *(table.squares for table in self._tables)]

    def _is_worth_compiling(self, batch_size: int) -> bool:
        """Return whether to use XLA, assuming that the run lasts as long again as it has so far."""
        if self._compiler != "auto":
            return self._compiler == "xla"
        n_rows = self._rows_by_batch_size[batch_size]
        if n_rows < _MIN_XLA_STEPS * batch_size:
            return False
        return n_rows >= self.cost.rows_to_repay_xla(batch_size)


@contextmanager
def _tensor_float_32(is_allowed: bool) -> Iterator[None]:
    """Let a GPU that has TF32 use it for float32 products, until the `with` block ends."""
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(False)


def _seed_keras(blueprint: Blueprint, seed: int) -> None:
    if not blueprint.is_stacked:  # Keras numbers its layers, and some sums follow those names.
        keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed % 2**32)  # Keras accepts only 32 bits.


def _zero_batch_norm_momentum(network: Network) -> bool:
    """Make one pass in training mode replace the batch statistics. Return whether there are any."""
    trainable = [x for x in network.layers(keras.layers.BatchNormalization) if x.trainable]
    for layer in trainable:
        layer.momentum = 0.0
    return bool(trainable)
