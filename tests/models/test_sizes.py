"""What a model's size, and the number of its outputs, may cost."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.models.network import Blueprint, Network, count_parameters
from hparam.policy.search_space import SearchSpace
from hparam.policy.workload import Workload
from hparam.profiling.inspection import inspect_dataset
from hparam.settings.settings import Settings
from hparam.space.parameters import Params
from hparam.space.sizes import FlatModel
from tests import builders, sessions


def blueprint_of(path, build=None):
    dataset = open_dataset(path)
    return Blueprint(
        dataset.schema,
        inspect_dataset(dataset).statistics,
        Params(width=8, members=2, embedding="piecewise"),
        build,
    )


def own_model(params, data):
    layers = keras.layers
    wide = [layers.Dense(params["width"]) for _ in range(2)]
    return keras.Sequential([*wide, layers.BatchNormalization(), layers.Dense(1)])


def many_classes(folder):
    arrays = {"x": np.arange(400.0), "y": np.arange(400) * 50}
    return builders.write_dataset(folder, arrays, {"y": {"kind": "classes", "classes": 20_000}})


@pytest.mark.parametrize(
    ("data", "build"),
    [
        (builders.regression, None),
        (builders.regression, own_model),
        (builders.sparse_rows, None),
        (lambda folder: builders.every_head(folder)[0], None),
    ],
    ids=["mlp", "own", "sparse", "mixer"],
)
def test_weights_are_counted_without_being_made(data, build):
    small = blueprint_of(data(Path("data.m")), build)
    huge = replace(small, params=Params(width=100_000))

    assert count_parameters(huge) > 10**10
    assert count_parameters(small) == Network(small).n_parameters


@pytest.mark.parametrize("n_folds", [1, 3])
@pytest.mark.parametrize(
    "params",
    [
        Params(
            width=9,
            members=3,
            embedding="piecewise",
            bins=5,
            embedding_size=3,
            category_encoding="target",
        ),
        Params(width=9, depth=1, embedding="fourier"),
        Params(width=9, embedding="periodic"),
        Params(width=9, embedding="none"),
    ],
    ids=lambda params: params.embedding,
)
def test_the_search_counts_a_flat_models_weights_as_keras_does(params, n_folds):
    rows = builders.houses().assign(street=[f"s{i % 120}" for i in range(600)])
    blueprint = blueprint_of(hparam.prepare(rows, target=["price", "size"], out="data.m"))
    network = Network(replace(blueprint, params=params, n_folds=n_folds))

    counted = FlatModel.of(network.blueprint).n_parameters
    assert blueprint.statistics.crosses
    assert n_folds * counted == network.n_parameters


def test_the_default_space_keeps_a_head_of_many_classes_small():
    blueprint = blueprint_of(many_classes(Path("data.m")))
    for n_rows in (10**4, 10**5, 10**7):
        workload = Workload(schema=blueprint.schema, statistics=blueprint.statistics, n_rows=n_rows)
        space = SearchSpace.fit(Settings(), workload).dimensions
        assert (space["width"].high, space["members"]) == (96, [1])


def test_a_model_of_many_classes_predicts_few_rows_at_a_time():
    session = sessions.Session(many_classes(Path("data.m")), width=4, embedding="none")
    served = sessions.exported(session, Path("model"))

    sizes, predict = [], served.predict_stored
    served.predict_stored = lambda rows, x: sizes.append(len(rows["y"])) or predict(rows, x)
    served.score(session.training, session.schema, session.statistics)
    assert (sum(sizes), max(sizes)) == (300, 52)
    assert served.block_rows == 209
