"""Puts together what it takes to train one model: a learner, its checkpoints, a feed and a loop.

Trials, long runs and the overfit check all train through a `Session`. It opens no data itself.
The caller hands its rows to the loop, as `Splits`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from hparam.models.network import Blueprint, Tensors
from hparam.policy.schedule import SchedulePlan
from hparam.schema.statistics import Statistics
from hparam.settings.functions import Functions
from hparam.settings.space import Params
from hparam.study.records import Problem
from hparam.training.checkpoint import Checkpointer
from hparam.training.feed import feed
from hparam.training.learner import Learner
from hparam.training.loop import Heartbeat, Hook, Limits, Loop, LoopState, Splits
from hparam.training.replicas import Replicas
from hparam.worker.pipe import CoordinatorPipe


def blueprint_of(
    problem: Problem, statistics: Statistics, params: Params, functions: Functions
) -> Blueprint:
    """Describe the network for `params`: the user's own model, or else the built-in one."""
    build = functions.optional(problem.settings.code.model)
    return Blueprint(problem.data_schema, statistics, params, build)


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
    ) -> None:
        settings = problem.settings
        self._problem = problem
        self._functions = functions
        self._seed = seed
        self._replicas = replicas or Replicas()
        self._plan = plan.for_replicas(self._replicas.n_replicas)

        self.learner = Learner(
            blueprint_of(problem, statistics, params, functions),
            settings.optimizer,
            seed=seed,
            losses={head: functions.load(name) for head, name in settings.code.losses.items()},
            replicas=self._replicas,
        )
        self.checkpointer = Checkpointer(self.learner, seed, settings.checkpoint_interval)

    def loop(
        self,
        *,
        hooks: Sequence[Hook] = (),
        limits: Limits | None = None,
        heartbeat: Heartbeat = lambda _: None,
    ) -> Loop:
        """Return a loop that trains this session's learner from this session's feed."""
        return Loop(
            learner=self.learner,
            feed=self.feed,
            plan=self._plan,
            objective=self._problem.objective,
            hooks=hooks,
            limits=limits or Limits(),
            heartbeat=heartbeat,
        )

    def feed(self, splits: Splits, start: int, pause_at: int = 0) -> Iterator[Tensors]:
        """Return the shuffled blocks of training rows that follow the first `start` rows."""
        return feed(
            splits.training,
            self._problem.data_schema,
            self._plan,
            seed=self._seed,
            fits_in_memory=splits.fits_in_memory,
            augment=self._functions.optional(self._problem.settings.code.augment),
            start=start,
            origin=splits.origin,
            pause_at=pause_at,
            replicas=self._replicas,
        )

    def heartbeat(self, pipe: CoordinatorPipe, save: Callable[[LoopState], None]) -> Heartbeat:
        """Return what a worker's loop does between two blocks.

        It sends a heartbeat, and calls `save` when a checkpoint is due. If the worker was asked
        to leave, it saves and exits.
        """

        def between_blocks(state: LoopState | None) -> None:
            pipe.heartbeat()
            pipe.has_work_to_save = state is not None

            # Processes score different numbers of blocks, so they can only agree while they train.
            is_training = state is not None and not state.interval.is_over
            can_agree = is_training or self._replicas.n_processes == 1
            must_leave = can_agree and self.is_asked_to_leave(pipe)

            wants_checkpoint = must_leave or self.checkpointer.is_due()
            if state and wants_checkpoint and self.checkpointer.is_worth_saving(state):
                save(state)
            if must_leave:
                self.leave(pipe)

        return between_blocks

    def is_asked_to_leave(self, pipe: CoordinatorPipe) -> bool:
        """Return whether any of the processes was asked to leave. All must call this together."""
        return any(self._replicas.gather(pipe.is_asked_to_leave))

    def leave(self, pipe: CoordinatorPipe) -> NoReturn:
        """Exit, together with the other processes."""
        self._replicas.finish()
        pipe.leave()
