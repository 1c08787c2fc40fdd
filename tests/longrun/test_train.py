"""`hparam train`, with real workers."""

import json
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hparam
from hparam import HparamError
from hparam.exporting.served import ServedModel
from hparam.schema.schema import FOLD
from hparam.study.folders import StudyFolder
from hparam.study.sample import Sample
from hparam.worker.context import StudyContext
from tests import builders
from tests.builders import started, wait_for_line

SMALL = ["--set", "space.width=16", "--set", "space.members=1"]


def cards(out):
    versions = sorted(
        (path for path in Path(out).iterdir() if path.name.isdecimal()), key=lambda x: int(x.name)
    )
    return [json.loads((version / "card.json").read_text()) for version in versions]


def rows_trained(out):
    return [card["generation"]["rows_trained"] for card in cards(out)]


def arrays(n_rows, seed, width=4):
    x = np.random.default_rng(seed).normal(size=(n_rows, width)).astype(np.float32)
    return {"x": x, "y": x[:, 0] - x[:, 1] ** 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "space.depth=[1,2]"], "space.depth has several values"),
        (["--set", "train.only_if_better=true"], "needs a validation split"),
        (["--out", "data.m"], "data.m/training holds other files"),
        (["--devices", "7"], "--devices is 7, but no GPU can be seen"),
        (["--from", "data.m"], "holds neither a study nor an exported model"),
    ],
)
def test_a_training_that_cannot_be_done_is_refused(cli, arguments, message):
    hparam.prepare(
        arrays(99, 0), out="data.m", target="y", settings={"prepare.validation_fraction": 0}
    )

    refused = cli("train", "--data", "data.m", *arguments)

    assert (refused.status, message in refused.err) == (2, True), refused.err
    assert "no validation split" in cli("search", "--data", "data.m").err


def first_folds_value(folder):
    """Return the winner's objective on the rows of its first fold, from its stored predictions."""
    context = StudyContext(StudyFolder(folder))
    study, rows = context.study, context.sample_rows.arrays
    own = rows[FOLD] == 0
    sample = Sample.of(study.record.data_schema, {name: x[own] for name, x in rows.items()})
    predictions = [each[own] for each in study.predictions(study.best)]
    return study.objective.value(sample.score(predictions, study.statistics, study.objective))


def test_a_run_from_folds_validates_on_the_first_folds_rows_and_publishes_both_kinds(searched, cli):
    study = hparam.load_study(searched.study)
    settings = {"rate_multiplier": 0.5, "weights": "both", "rows_per_export": 840}
    settings |= {"cooldown_share": 0.5, "keep_recent": 1, "keep_long_term": 1}
    evaluations = {"rows_per_evaluation": 420}

    out = hparam.train(
        study, from_model=study, epochs=7, settings={"train": settings, "schedule": evaluations}
    )

    history = pd.read_csv(out / "training/history.csv")
    assert out.samefile("exports/houses-trained")
    assert history["value"][0] == pytest.approx(first_folds_value(searched.study), abs=1e-4)
    rates = history["learning_rate"][1:5] / study.best.params["learning_rate"]
    decays = [min(epochs_left / 7 / 0.85, 1) for epochs_left in (7, 6, 5, 4)]
    assert (rates / decays).tolist() == pytest.approx([0.5, 0.05, 0.5, 0.05])

    last = history["rows_seen"].iloc[-1]
    assert rows_trained(out) == rows_trained(out / "raw") == [840, 1680, 2520, last]
    assert pd.read_csv(out / "2/history.csv").equals(history[:5])
    assert len(list(out.glob("training/checkpoints/*"))) == 2
    averaged, raw = (cards(x)[-1]["scores"]["validation"]["value"] for x in (out, out / "raw"))
    assert history["value"].min() == pytest.approx(averaged) != raw
    assert "was not started from trial 99" in cli("train", "--out", out, "--trial", 99).err


@pytest.mark.slow
def test_weights_that_match_are_taken_and_the_rest_are_listed(cli):
    settings = {"prepare.validation_fraction": 0}
    hparam.prepare(arrays(500, 0), out="data.m", target="y", settings=settings)
    first = cli("train", "--data", "data.m", *SMALL, "--epochs", 2, "--out", "first")
    deeper = ["--set", "space.depth=4", "--format", "onnx", "--epochs", 1, "--out", "second"]

    second = cli("train", "--data", "data.m", "--from", "first", *deeper)

    assert (first.status, first.out, second.status) == (0, "first\n", 0), second.err
    assert "training rmse" in first.err
    assert "These have no match, and start fresh: Dense_3_0, Dense_3_1." in second.err
    assert (cards("second")[0]["scores"], Path("second/1/model.onnx").exists()) == ({}, True)


@pytest.mark.slow
def test_only_better_generations_are_published_and_a_finished_run_ends_on_its_best(tmp_path):
    splits = {"training": [0, 60], "validation": [60, 300], "later": [300, 400]}
    splits = {name: {"range": ends} for name, ends in splits.items()}
    data = builders.regression(tmp_path / "data.m", noise=2, splits=splits)
    train = {"only_if_better": True, "rows_per_export": 120, "keep_generations": 2}
    space = {"learning_rate": 0.02, "weight_decay": 0.0, "members": 1, "width": 128}
    space |= {"optimizer": "adamw", "activation": "silu", "dropout": 0.0}

    out = hparam.train(data=data, epochs=40, settings={"train": train, "space": space})

    earlier, later = (card["scores"] for card in cards(out))
    assert later["validation"]["value"] < earlier["validation"]["value"]
    assert later["later"]["value"] == pytest.approx(
        hparam.evaluate(out, data, split="later")["value"]
    )
    assert rows_trained(out)[-1] < 40 * 60
    assert "Not published" in (out / "training/train.log").read_text()

    hparam.train(out=out, settings={"train.only_if_better": False})
    assert rows_trained(out)[-1] == 40 * 60
    history, last = pd.read_csv(out / "training/history.csv")["value"], cards(out)[-1]
    assert last["generation"]["weights"] == "best"
    assert last["scores"]["validation"]["value"] == pytest.approx(history.min())
    assert hparam.evaluate(out, data)["value"] == pytest.approx(history.min())
    assert history.iloc[-1] > 1.02 * history.min()

    # It overfits from there, so no generation beats its start.
    train |= {"rate_multiplier": 3}
    again = hparam.train(
        data=data, from_model=out, out="again", epochs=10, settings={"train": train}
    )
    assert cards(again) == []
    assert "has no generation, since none beat" in (again / "training/train.log").read_text()


@pytest.mark.slow
def test_a_training_that_is_interrupted_and_killed_ends_as_an_uninterrupted_one(tmp_path):
    builders.regression(tmp_path / "data.m", n_rows=4000)
    command = [
        "train",
        "--data",
        "data.m",
        *SMALL,
        "--epochs",
        30,
        "--set",
        "train.rows_per_export=10000",
    ]
    assert builders.run(*command, "--out", "unbroken", cwd=tmp_path).returncode == 0

    for line, ending in (("broken/2", signal.SIGINT), ("broken/6", signal.SIGKILL)):
        with started(*command, "--out", "broken") as training:
            wait_for_line(training, f"Published {line}")
            training.send_signal(ending)
            assert training.wait() == (130 if ending == signal.SIGINT else -9)
    assert builders.run("train", "--out", "broken", cwd=tmp_path).returncode == 0

    def history(out):
        return pd.read_csv(f"{out}/9/history.csv").drop(columns="seconds")

    assert rows_trained("broken") == rows_trained("unbroken") == [*range(10_000, 90_001, 10_000)]
    assert history("broken").equals(history("unbroken"))


@pytest.mark.slow
def test_following_accepts_new_rows_waits_without_credit_and_loses_nothing_to_a_kill():
    command = ["train", "--data", "current.m", "--follow", "--out", "served", *SMALL]
    command += ["--set", "train.rows_per_new_row=2", "--set", "train.rows_per_export=1000"]
    done, seen, broken = threading.Event(), set(), []

    def point_at(name):
        Path("link").symlink_to(name)
        Path("link").replace("current.m")

    def read_like_a_server():
        while not done.wait(0.005):
            for version in set(Path("served").glob("[0-9]*")) - seen:
                seen.add(version)
                files = {path.name for path in version.rglob("*")}
                try:
                    assert {"card.json", "history.csv", "tf_serving_warmup_requests"} <= files
                    assert np.isfinite(ServedModel(version)({"x": np.ones((1, 4))})["y"])
                except Exception as error:
                    broken.append(error)

    reader = threading.Thread(target=read_like_a_server)
    reader.start()
    try:
        with started(*command) as training:
            wait_for_line(training, "Waiting for it.")
            hparam.prepare(arrays(1000, 0), validation=arrays(200, 1), out="a.m", target="y")
            point_at("a.m")
            wait_for_line(training, "Waiting for new rows, with 2,000 trained.")
            hparam.prepare(arrays(750, 2), out="a.m", append=True)
            wait_for_line(training, "Waiting for new rows, with 3,500 trained.")

            hparam.prepare(arrays(1000, 3), out="a.m", append=True)
            wait_for_line(training, "Published served/4")
            training.kill()

        hparam.prepare(arrays(250, 4), out="a.m", append=True)
        hparam.prepare(arrays(99, 5, width=5), out="wider.m", target="y")
        point_at("wider.m")
        with started("train", "--out", "served") as training:
            wait_for_line(training, "does not suit the model: 'x' has rows of shape [5], not [4]")
            wait_for_line(training, "Waiting for new rows, with 6,000 trained.")

            hparam.prepare(arrays(500, 6), validation=arrays(200, 7), out="b.m", target="y")
            point_at("b.m")
            shutil.rmtree("a.m")
            wait_for_line(training, "Waiting for new rows, with 7,000 trained.")
            training.terminate()
            assert training.wait() == 130
        builders.wait_until(lambda: len(seen) == 7)
    finally:
        done.set()
        reader.join()

    assert broken == []
    assert rows_trained("served") == [*range(1000, 7001, 1000)]
    data_rows = [card["generation"]["data_rows"] for card in cards("served")]
    assert data_rows[:4] + data_rows[5:] == [1000, 1000, 1750, 2750, 3000, 500]
    history = pd.read_csv("served/7/history.csv")
    assert history["rows_seen"].tolist() == sorted([*range(0, 7001, 1000), 3500])


@pytest.mark.slow
def test_a_training_that_diverges_publishes_nothing_of_it_and_continues_at_a_lower_rate(tmp_path):
    data = builders.regression(tmp_path / "data.m")
    settings = {"checkpoint_interval": 1e-6, "train.rate_multiplier": 1e4}
    with pytest.raises(HparamError, match=r"diverged.*lower train\.rate_multiplier"):
        hparam.train(data=data, out="out", epochs=10, settings=settings)
    assert cards("out") == []

    hparam.train(out="out", settings={"train.rate_multiplier": 1})
    assert cards("out")[-1]["scores"]["validation"]["metrics"]["y"]["r2"] > 0.5


@pytest.fixture
def hosts():
    """Start two processes of one TF_CONFIG, in a network of their own that has only a loopback.

    TensorFlow listens on every interface, whatever address it is given.
    """
    command = "unshare --map-root-user --net sh -c 'ip link set lo up && echo ready && cat'"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        network = stack.enter_context(subprocess.Popen(["sh", "-c", f"exec {command}"], **pipes))
        if not network.stdout.readline():
            pytest.skip("A private network cannot be made here, with unshare and ip.")
        through = [
            "nsenter",
            f"--target={network.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]

        def start(index, command):
            cluster = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            return stack.enter_context(started(*command, through=through, TF_CONFIG=config))

        yield lambda *command: [start(index, command) for index in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [lambda path: builders.every_head(path, 803), builders.sparse_rows],
    ids=["every-head", "sparse"],
)
def test_two_devices_and_two_processes_match_one_device(tmp_path, hosts, data):
    data(Path("data.m"))
    command = ["train", "--data", "data.m", "--epochs", 3, "--set", "space.dropout=0"]
    command += ["--set", "schedule.growth=epoch", "--set", "train.rows_per_export=1000000"]
    command += ["--set", "optimizer.precision=float32"]  # bfloat16 rounds each replica's share.
    for out, devices in (("one", "cpu"), ("devices", "cpu:2")):
        finished = builders.run(*command, "--out", out, "--devices", devices, cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr

    chief, other = hosts(*command, "--out", "hosts")
    said = [process.communicate()[1] for process in (chief, other)]
    assert (chief.returncode, other.returncode) == (0, 0), said
    assert ["Published" in each for each in said] == [True, False]

    one, *shared = (
        pd.read_csv(f"{out}/1/history.csv").drop(columns="seconds")
        for out in ("one", "devices", "hosts")
    )
    assert one["value"].iloc[-1] < one["value"][0]
    for history in shared:
        pd.testing.assert_frame_equal(history, one, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_all_processes_stop_together_when_one_is_told_to(tmp_path, hosts):
    builders.regression(tmp_path / "data.m")
    command = ["train", "--data", "data.m", *SMALL, "--epochs", 1e6, "--out", "out"]
    chief, other = hosts(*command)
    wait_for_line(other, "Epoch")
    other.terminate()

    assert (chief.wait(), other.wait()) == (130, 130)
    assert pd.read_csv("out/training/history.csv")["rows_seen"].iloc[-1] > 0


@pytest.mark.slow
def test_following_a_series_trains_on_a_window_for_each_appended_step():
    series = np.sin(np.arange(700, dtype=np.float32) / 3)
    settings = {"window": 16, "horizon": 4, "validation_fraction": 0.2, "test_fraction": 0}
    first = {"series": series[:500]}
    hparam.prepare(first, out="live.m", target="series", settings={"prepare": settings})
    command = ["train", "--data", "live.m", "--follow", "--set", "train.rows_per_new_row=1"]

    with started(*command, "--out", "served", *SMALL) as training:
        wait_for_line(training, "Waiting for new rows, with 381 trained.")
        hparam.prepare({"series": series[500:]}, out="live.m", append=True)
        wait_for_line(training, "Waiting for new rows, with 578 trained.")
        training.terminate()
        training.wait()

    assert hparam.predict("served", series[-16:]).shape == (1, 4)


@pytest.mark.slow
def test_a_time_that_is_up_before_training_begins_publishes_nothing(tmp_path):
    with pytest.raises(HparamError, match="The time was too short"):
        hparam.train(data=builders.regression(tmp_path / "data.m"), out="out", time=0.01)
    assert cards("out") == []
