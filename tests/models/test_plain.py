"""The plain body is what its printed lines of Keras say that it is."""

import html
import re
from pathlib import Path

import keras
import numpy as np
import pytest

import hparam
from hparam.data.dataset import open_dataset
from hparam.models.network import Blueprint, Network
from hparam.profiling.inspection import inspect_dataset
from hparam.space.keras_code import keras_code
from hparam.space.parameters import Params
from tests import builders

HOSTILE = 'y"\nraise SystemExit  # \u2028\r'


def run_lines(code):
    names = {}
    exec(code, names)
    return names["model"]


def table():
    rows = builders.houses().assign(street=[f"s{i % 7}" for i in range(600)])
    return hparam.prepare(rows, target=["price", "size"], out="data.m")


def board():
    x = np.random.default_rng(0).normal(size=(200, 4, 5))
    arrays, heads = {"x": x, "y": x[:, 0]}, {HOSTILE: {"kind": "regression", "array": "y"}}
    return builders.write_dataset(Path("data.m"), arrays, heads)


def sparse():
    return builders.sparse_rows(Path("data.m"))


def as_the_lines_take_them(blueprint, rows):
    inputs = []
    for name, parts in blueprint.encode(rows).items():
        array, flat = blueprint.schema.arrays[name], {}
        for part, values in parts.items():
            flat[part] = np.reshape(values, (len(values), -1))
        if array.categories:
            starts = np.cumsum([0, *(len(names) + 1 for names in array.categories[:-1])])
            inputs.append(flat["values"] + starts)
        elif array.sparse:
            inputs += [flat["ids"], flat["values"]]
        else:
            inputs.append(np.hstack(list(flat.values())))
    return inputs


@pytest.mark.parametrize(
    ("data", "activation"),
    [
        (table, "relu"),
        (table, "gelu"),
        (sparse, "swish5"),
        *((board, name) for name in ("elu", "silu", "leaky_relu", "selu", "mish", "tanh")),
    ],
)
def test_with_the_same_weights_the_lines_compute_what_the_network_does(data, activation):
    dataset = open_dataset(data())
    statistics = inspect_dataset(dataset, "plain").statistics
    params = Params(depth=3, width=6, activation=activation, dropout=0.25)
    blueprint = Blueprint(dataset.schema, statistics, params)
    network, model = Network(blueprint), run_lines(keras_code(blueprint))

    random, by_shape = np.random.default_rng(0), {}
    for weight in [*network.keras_models[0].trainable_weights, *model.trainable_weights]:
        shape = tuple(weight.shape)
        weight.assign(by_shape.setdefault(shape, random.normal(0, 0.5, shape)))

    rows = dataset.splits["training"].take(np.arange(20))
    expected = network.logits(network.encode(rows), training=False)
    found = model(as_the_lines_take_them(blueprint, rows))
    assert model.count_params() == network.n_parameters
    assert [layer.rate for layer in model.layers if hasattr(layer, "rate")] == [0.25] * 3
    found = found if isinstance(found, list) else [found]
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-4, atol=1e-5)


def test_a_search_prints_lines_that_build_its_trials_network(cli):
    settings = {"body": "plain", "folds": 2, "schedule.max_epochs": 2}
    study = hparam.search(table(), study="study", trials=1, settings=settings)

    printed = cli("show", "study", "--trial", 0).out
    lines = re.search(r"^import keras$.*^model = .*?$", printed, re.MULTILINE | re.DOTALL)[0]
    model, params = run_lines(lines), study.best.params

    dense = [layer.units for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    assert dense == [params["width"]] * params["depth"] + [1, 1]
    assert 2 * model.count_params() == study.best.n_parameters
    assert list(params) == [
        *("depth", "width", "activation", "learning_rate", "weight_decay", "dropout")
    ]
    assert lines in html.unescape(hparam.report(study).read_text())
    assert hparam.export(study, format="keras").is_dir()
