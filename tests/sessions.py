"""Shortcuts for training and saving a model in the test's own process. They load TensorFlow."""

from hparam.data.dataset import open_dataset
from hparam.data.folds import pooled
from hparam.exporting.card import Bundle, Card, Member
from hparam.exporting.savedmodel import ModelWriter
from hparam.exporting.served import ServedModel
from hparam.policy.schedule import SchedulePlan
from hparam.profiling.inspection import inspect_dataset
from hparam.settings.functions import Functions
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.study.folders import TrialFolder
from hparam.study.records import Problem
from hparam.study.sample import choose_rows
from hparam.training.feed import Splits
from hparam.worker.session import Session as WorkerSession


class Session(WorkerSession):
    """A worker's session on the data set at `path`, with its parts as attributes."""

    def __init__(
        self,
        path,
        schedule=None,
        optimizer=None,
        body="auto",
        code=None,
        objective=None,
        n_folds=1,
        precision="float32",
        symmetries=(),
        **params,
    ):
        dataset = open_dataset(path)
        self.schema = dataset.schema
        self.statistics = inspect_dataset(dataset, body).statistics
        self.splits = Splits.of(pooled(dataset, n_folds), fits_in_memory=True)
        self.training, self.validation = self.splits.training, self.splits.validation
        self.params = Params(**{"depth": 2, "width": 32, "embedding": "piecewise", **params})

        functions = UnpickledFunctions()
        settings = Settings(
            schedule=schedule or {},
            optimizer=optimizer or {},
            code=functions.named(code or {}),
            objective=objective,
            symmetries=list(symmetries),
        )
        problem = Problem(
            settings=settings, data_schema=self.schema, n_folds=n_folds, precision=precision
        )
        plan = SchedulePlan.fit(settings.schedule, self.training.n_rows, self.validation.n_rows)
        super().__init__(
            problem, self.statistics, self.params, plan=plan, functions=functions, seed=0
        )
        self.blocks = self.feed(self.splits, start=0)

    def train(self, state=None, splits=None, **options):
        loop, splits = self.loop(**options), splits or self.splits
        state = state or loop.begin(splits, self.params.learning_rate)
        stop = loop.run(state, splits)
        self.learner.averaged.set_weights(state.best_weights)
        return state.progress, stop


class UnpickledFunctions(Functions):
    """Hands a session the test's own functions, so that the test can see what they record."""

    def named(self, given):
        if isinstance(given, dict):
            return {key: self.named(each) for key, each in given.items()}
        self.sources[repr(given)] = given
        return repr(given)

    def load(self, name):
        return self.sources[name]


def exported(session, folder):
    ModelWriter(session.learner.averaged).save(folder)
    return ServedModel(folder)


def bundled(session, folder, settings=None):
    """Save a session's model as a trial would, and return the bundle for exporting it."""
    rows = choose_rows(session.schema, next(session.validation.blocks()))
    ModelWriter(session.learner.averaged).save_trial(
        session.learner.predict(rows), TrialFolder(folder)
    )
    card = Card(
        origin="test",
        members=[Member(trial=0, weight=1.0, params=session.params, n_parameters=1)],
        scores={},
        constant={},
        fingerprint={},
        settings=settings or Settings(),
        data_schema=session.schema,
        n_folds=session.learner.averaged.n_folds,
        statistics=session.statistics,
    )
    return Bundle(card, [TrialFolder(folder)], rows)
