"""Puts together what it takes to train one model: a learner, its checkpoints, a feed and a loop.

Trials, long runs and the overfit check all train through a `Session`, which also saves the model.
It opens no data itself. The caller hands its rows to the loop, as `Splits`.
"""

from collections.abc import Callable, Iterator
from functools import partial

from hparam.data.symmetries import Symmetries
from hparam.exporting.savedmodel import ModelWriter
from hparam.models.network import Blueprint
from hparam.policy.schedule import SchedulePlan
from hparam.schema.schema import Rows
from hparam.schema.statistics import Statistics
from hparam.settings.functions import Functions
from hparam.space.parameters import Params
from hparam.study.records import Problem
from hparam.training.augmentation import SignalVariation, Variation, augmented, varied
from hparam.training.checkpoint import Checkpointer
from hparam.training.feed import feed
from hparam.training.learner import Learner
from hparam.training.loop import Loop, LoopState
from hparam.training.mixing import Mixing
from hparam.training.replicas import Replicas
from hparam.worker.pipe import CoordinatorPipe


def blueprint_of(
    problem: Problem, statistics: Statistics, params: Params, functions: Functions
) -> Blueprint:
    """Describe the network for `params`: the user's own model, or else the built-in one."""
    build = functions.optional(problem.settings.code.model)
    schema = problem.data_schema
    return Blueprint(schema, statistics, params, build, problem.n_folds, problem.precision)


def _variations(problem: Problem, statistics: Statistics, params: Params) -> list[Variation]:
    variations: list[Variation] = []
    if problem.settings.symmetries:
        variations.append(Symmetries.of(problem.data_schema, problem.settings).apply)
    if params.shift or params.scaling or params.noise:
        schema = problem.data_schema
        measured = {name: x for name, x in statistics.signals.items() if name not in schema.known}
        variations.append(SignalVariation(measured, params, schema.forecasts.values()))
    return variations


class Session:
    """The training of one model, from one seed."""

    def __init__(
        self,
        problem: Problem,
        statistics: Statistics,
        params: Params,
        *,
        plan: SchedulePlan,
        functions: Functions,
        seed: int,
        replicas: Replicas | None = None,
        is_student: bool = False,
    ) -> None:
        settings = problem.settings
        self._replicas = replicas or Replicas()
        plan = plan.for_replicas(self._replicas.n_replicas)

        blueprint = blueprint_of(problem, statistics, params, functions)
        losses = {head: functions.load(name) for head, name in settings.code.losses.items()}
        schema = problem.data_schema
        self._variations = _variations(problem, statistics, params)
        if is_student:
            self._variations.append(Mixing(schema, statistics))
            schema, losses = schema.as_taught(), {}
        self._load_augment = partial(functions.optional, settings.code.augment)
        self._own_seed, self._batch_size = seed + self._replicas.rank, plan.batch_size

        self.learner = Learner(
            blueprint,
            settings.optimizer,
            seed=seed,
            losses=losses,
            replicas=self._replicas,
            is_student=is_student,
        )
        self.writer = ModelWriter(self.learner.averaged)
        self.checkpointer = Checkpointer(self.learner, seed, settings.checkpoint_interval)
        self.feed = partial(
            feed,
            schema=schema,
            plan=plan,
            seed=seed,
            vary=self.vary,
            max_block_rows=blueprint.max_block_rows,
            replicas=self._replicas,
        )
        self.objective = problem.objective_with(functions)
        self.loop = partial(
            Loop, learner=self.learner, feed=self.feed, plan=plan, objective=self.objective
        )
        """Returns a `Loop` for this learner and feed. Give it any hooks, limits and heartbeat."""

    def vary(self, blocks: Iterator[Rows], rows_seen: int) -> Iterator[Rows]:
        """Vary blocks of training rows, by hparam's own means and then by the user's function."""
        if self._variations:
            blocks = varied(blocks, self._variations, self._own_seed, rows_seen)
        if augment := self._load_augment():
            blocks = augmented(blocks, augment, self._own_seed, self._batch_size, rows_seen)
        return blocks

    def between_blocks(
        self, pipe: CoordinatorPipe, save: Callable[[LoopState], None], state: LoopState | None
    ) -> None:
        """Send a heartbeat, and `save` if a checkpoint is due. If asked to leave, save and exit."""
        pipe.heartbeat()
        pipe.has_work_to_save = state is not None

        # Processes score different numbers of blocks, so they can only agree while they train.
        is_training = state is not None and not state.interval.is_over
        can_agree = is_training or self._replicas.n_processes == 1
        must_leave = can_agree and self.is_asked_to_leave(pipe)

        if state and self.checkpointer.is_due(state, is_exiting=must_leave):
            save(state)
        if must_leave:
            self._replicas.finish()
            pipe.leave()

    def is_asked_to_leave(self, pipe: CoordinatorPipe) -> bool:
        """Return whether any of the processes was asked to leave. All must call this together."""
        return any(self._replicas.gather(pipe.is_asked_to_leave))
