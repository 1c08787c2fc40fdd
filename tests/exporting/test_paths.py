"""Paths that TensorFlow, or SQLite's URL, would take for patterns."""

import os
from pathlib import Path

import pytest
import tensorflow as tf

import hparam
from hparam.base.export_formats import FORMATS
from hparam.data.dataset import open_dataset
from hparam.exporting import savedmodel
from hparam.exporting.served import ServedModel
from tests import builders, scripted, sessions

ODD = "a [1-9] *?\\%s {b}"


@pytest.fixture(autouse=True)
def in_odd_folder(in_scratch_folder):
    Path(ODD).mkdir()
    os.chdir(ODD)


def test_a_model_is_saved_and_loaded_at_any_path():
    session = sessions.Session(builders.regression(Path("data.m")), {"max_epochs": 1})
    session.train()
    model, (rows,) = Path("[x]").absolute(), session.validation.blocks()

    sessions.exported(session, model)

    assert ServedModel(model)(rows)["y"] == pytest.approx(session.learner.predict(rows)["y"])
    assert savedmodel.load_weights(session.learner.averaged, model) == []


def test_a_database_is_at_any_path():
    assert len(scripted.search(ODD, trials=2).trials) == 2
    assert [path.name for path in Path("..").iterdir()] == [ODD]


def test_a_tfrecord_is_read_at_any_path():
    path = Path("rows [1].tfrecord").absolute()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for i in range(40):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.append(i)
            example.features.feature["y"].float_list.value.append(i / 3)
            writer.write(example.SerializeToString())

    dataset = open_dataset(hparam.prepare(path, out="data.m", target="y"))
    assert sum(split.n_rows for split in dataset.splits.values()) == 40


@pytest.mark.slow
def test_every_command_works_at_any_path_in_every_format(cli):
    data, tiny = builders.regression(Path("[data].m")), builders.TINY_TRIALS
    board = ["--set", "tensorboard=true"]
    commands = [
        ["search", "--data", data, "--study", "[s]", "--trials", 2, *tiny, *board],
        ["train", "[s]", "--out", "[t]", "--epochs", 1, *board],
        ["train", "--data", data, "--from", "[t]", "--out", "[u]", "--epochs", 1],
        ["evaluate", "[t]", "--data", data],
        ["report", "[s]"],
    ]
    for name in FORMATS:
        commands += [
            ["export", "[s]", "--ensemble", "--format", name, "--out", f"[{name}]"],
            ["predict", f"[{name}]", data / "x.npy"],
        ]
    for command in commands:
        finished = cli(*command)
        assert finished.status == 0, (command, finished.err)
