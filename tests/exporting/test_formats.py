"""Every format gives what the trained model gives, or is refused with the reason."""

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework.tensor_pb2 import TensorProto

import hparam
from hparam import HparamError
from hparam.base.export_formats import FORMATS
from hparam.data.dataset import open_dataset
from hparam.exporting.publishing import publish
from hparam.exporting.served import ServedModel
from hparam.models.layers import ACTIVATIONS
from hparam.settings.settings import Settings
from hparam.study.sample import load_rows, save_rows
from tests import builders, sessions

BODIES = {"x": "mlp", "items": "mixer", "wave": "conv1d", "image": "conv2d"}


def trained(data, name, body="auto", code=None, **params):
    options = {"width": 8, "learning_rate": 0.02, "dropout": 0.1} | params
    session = sessions.Session(data, {"max_epochs": 2}, body=body, code=code, **options)
    session.learner.step()(next(session.blocks), 16, 0.02, [1.0] * len(session.schema.heads))
    settings = Settings.parse({"code": {"model": "own"}} if code else {}, "test")
    return sessions.bundled(session, Path(name), settings)


def run_alone(kind, request, versions):
    np.savez("request.npz", **request)
    script = Path(__file__).with_name("without_hparam.py")
    command = [sys.executable, script, kind, "request.npz", *versions]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return [dict(np.load(f"{version}.npz")) for version in versions]


def assert_agree(by_format):
    reference = by_format.pop("savedmodel")
    for kind, each in by_format.items():
        for expected, found in zip(reference, each, strict=True):
            assert found.keys() == expected.keys()
            for name, values in expected.items():
                assert values.std() > 1e-3
                unit = max(np.abs(values).max(), 1)
                np.testing.assert_allclose(found[name], values, 0, 1e-4 * unit, err_msg=kind)


def assert_agree_in_every_format(bundles, request):
    assert_agree(
        {
            name: run_alone(name, request, [publish(each, kind, Path(name)) for each in bundles])
            for name, kind in FORMATS.items()
        }
    )


def normal_inputs(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=(200, *x)).astype(np.float32) for name, x in shapes.items()}


def four_bodies(name="trial", **params):
    inputs = normal_inputs(x=[5], items=[6, 3], wave=[70, 2], image=[3, 12, 12])
    targets = {"y": inputs["x"][:, 0], "each": inputs["items"][:, :, 0] > 0}
    heads = {"y": {"kind": "regression"}, "each": {"kind": "binary"}}
    data = builders.write_dataset(Path(f"{name}.m"), inputs | targets, heads, inputs=list(inputs))
    return trained(data, name, BODIES, **params)


def kernels_a_board_and_a_field():
    inputs = normal_inputs(x=[70, 2], board=[2, 6, 6], field=[19, 17, 1])
    targets = {"y": inputs["x"].std(axis=(1, 2)) * 9, "flow": inputs["field"] ** 2}
    heads = {name: {"kind": "regression"} for name in targets}
    data = builders.write_dataset(Path("data.m"), inputs | targets, heads, inputs=list(inputs))
    return trained(data, "trial", {"x": "kernels", "board": "conv2d", "field": "conv2d"})


def first_rows(bundle):
    return {name: values[:9] for name, values in bundle.probe.items()}


@pytest.mark.slow
def test_every_body_with_every_activation_agrees_in_each_runtime_without_hparam():
    variants = zip(ACTIVATIONS, itertools.cycle(["shared", "residual"]))
    muon = {"method": "muon"}  # Its one step leaves every activation's outputs varied.
    bundles = [
        four_bodies(x, activation=x, mixing=mixing, optimizer=muon) for x, mixing in variants
    ]
    assert_agree_in_every_format(bundles, first_rows(bundles[0]))


@pytest.mark.slow
def test_fixed_kernels_a_board_and_a_field_agree_in_each_runtime_without_hparam():
    bundle = kernels_a_board_and_a_field()
    assert_agree_in_every_format([bundle], first_rows(bundle))


@pytest.mark.slow
def test_a_table_with_missing_and_unseen_values_agrees_in_each_runtime_without_hparam(searched):
    request = {
        "Area_m2": np.float32([40, 180, 100, np.nan]),
        "Age": np.float32([10, 50, np.nan, 3]),
        "class_": np.array(["Århus", "Bern", "never seen", ""]),
    }

    def versions(name):
        return [hparam.export(searched.study, format=name, trial=x) for x in ("best", None)]

    assert_agree({name: run_alone(name, request, versions(name)) for name in FORMATS})


def every_head():
    return trained(builders.every_head(Path("data.m"))[0], "trial")


def periodic_members():
    return trained(builders.regression(Path("data.m")), "trial", embedding="periodic", members=3)


def a_head_on_a_sequence():
    x = np.random.default_rng(0).normal(size=(80, 20, 2))
    heads = {"y": {"kind": "regression", "transform": "asinh"}}
    return trained(
        builders.write_dataset(Path("d.m"), {"x": x, "y": x[..., 0]}, heads), "t", "conv1d"
    )


def awkward_names():
    names = ["a", "A", "self", "1st", "é", "価格", "_x", "a b", "a_b", "name", "inputs", "y/Z"]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(names))), columns=names)
    return trained(hparam.prepare(rows, out="data.m", target=["y/Z", "A"]), "trial")


def sparse_rows():
    return trained(builders.sparse_rows(Path("data.m")), "trial")


def own_model():
    def build(params, data):
        return keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Dense(1)])

    return trained(builders.regression(Path("data.m")), "trial", code={"model": build})


def an_ensemble():
    data = hparam.prepare(builders.houses(200), out="data.m", target="price")
    one, other = trained(data, "one"), trained(data, "other", width=5, embedding="none")
    members = [
        bundle.card.members[0].model_copy(update={"weight": weight})
        for bundle, weight in ((one, 0.25), (other, 0.75))
    ]
    card = one.card.model_copy(update={"members": members})
    return replace(one, card=card, folders=one.folders + other.folders)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        every_head,
        periodic_members,
        a_head_on_a_sequence,
        awkward_names,
        sparse_rows,
        own_model,
        an_ensemble,
    ],
)
def test_other_kinds_of_model_pass_the_comparison_in_every_format(make):
    bundle = make()
    for kind in FORMATS.values():
        if not (kind.name == "c" and make is sparse_rows):
            assert (publish(bundle, kind, Path("out")) / kind.file).is_file()


def test_dates_are_refused_with_the_reason_where_a_format_cannot_hold_them():
    when = pd.date_range("2024-01-01", periods=200, freq="7h")
    frame = pd.DataFrame({"when": when, "y": when.hour + np.arange(200) / 99})
    bundle = trained(hparam.prepare(frame, out="data.m", target="y"), "trial")

    assert publish(bundle, FORMATS["onnx"], Path("out")).name == "1"
    assert publish(bundle, FORMATS["keras"], Path("out")).name == "2"
    with pytest.raises(HparamError, match=r"as LiteRT: dates come as float64.*another --format"):
        publish(bundle, FORMATS["litert"], Path("out"))


def test_a_layer_of_the_users_own_is_refused_where_it_cannot_be_held():
    class Odd(keras.Layer):
        def call(self, x):
            return tf.math.bessel_i0e(x)

    def build(params, data):
        return keras.Sequential([Odd(), keras.layers.Dense(1)])

    bundle = trained(builders.regression(Path("data.m")), "trial", code={"model": build})
    for name, reason in (
        ("keras", "layers or functions of your own"),
        ("onnx", "BesselI0e"),
        ("litert", "BesselI0e"),
        ("c", "BesselI0e"),
    ):
        with pytest.raises(HparamError, match=f"{reason}.*Nothing was published"):
            publish(bundle, FORMATS[name], Path("out"))
    assert not Path("out").exists()


def test_an_export_that_differs_from_the_trained_model_is_not_published(searched, cli):
    shutil.copytree(searched.study, "study")
    saved = hparam.load_study("study").best.model.with_name("probe.npz")
    outputs = load_rows(saved)
    save_rows({**outputs, "size": outputs["size"] + 2e-4}, saved)

    refused = cli("export", "study", "--trial", "best", "--out", "out")

    assert refused.status == 2
    assert "its 'size' differs from the trained model's by 0.0002" in refused.err
    assert not Path("out").exists()


def test_a_missing_converter_is_named_with_its_extra(searched, cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "tf2onnx" else find(x))
    refused = cli("export", searched.study, "--format", "onnx")
    assert refused.status == 2
    assert (
        "needs tf2onnx, which is not installed. In hparam's folder, run: pip install '.[onnx]'"
        in refused.err
    )


def fields(message):
    return [
        (x.field_number, x.data)
        for x in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    ]


def test_a_version_has_its_card_and_requests_that_run_and_none_of_the_users_rows(searched):
    version, study = hparam.export(searched.study, trial="best"), hparam.load_study(searched.study)
    card = json.loads((version / "card.json").read_text())

    assert card["scores"]["validation"]["value"] == study.best.value
    assert card["scores"]["test"] == study.summary()["test"]
    assert card["versions"]["tensorflow"] == tf.__version__
    n_rows = open_dataset(searched.study / "data.m").splits["training"].n_rows
    assert card["fingerprint"]["the number of training rows"] == str(n_rows)
    assert (
        f"| `price` | rmse | {study.best.metrics['price']['rmse']:.5g} |"
        in (version / "README.md").read_text()
    )
    assert not list(version.rglob("*.npz"))

    request = json.loads((version / "request.json").read_text())["inputs"]
    assert 200 < ServedModel(version)(request)["price"][0] < 700

    (record,) = tf.data.TFRecordDataset(version / "assets.extra/tf_serving_warmup_requests")
    (_, spec), *inputs = fields(dict(fields(dict(fields(record.numpy()))[6]))[1])
    tensors = {
        x[1].decode(): TensorProto.FromString(x[2]) for x in (dict(fields(y)) for _, y in inputs)
    }
    assert fields(spec) == [(3, b"serving_default")]
    assert tensors.keys() == request.keys()
    assert tf.make_ndarray(tensors["Age"]).tolist() == request["Age"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
def test_a_model_answers_several_threads_and_leaves_stderr_open(kind):
    session = sessions.Session(builders.regression(Path("data.m")), {"max_epochs": 1})
    session.train()
    version = publish(sessions.bundled(session, Path("trial")), FORMATS[kind], Path("out"))
    batches = [np.random.default_rng(i).normal(size=(500 + i % 3, 6)) for i in range(120)]
    stderr = os.fstat(2)

    with ThreadPoolExecutor(4) as pool:
        model, *_ = pool.map(hparam.load_model, [version] * 4)
        together = list(pool.map(model.predict, batches))

    assert all(model.predict(x).equals(found) for x, found in zip(batches, together, strict=True))
    assert os.path.samestat(os.fstat(2), stderr)
