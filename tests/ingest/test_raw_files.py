"""Headerless files are a source like any other, once their shapes are given."""

from pathlib import Path

import numpy as np
import pytest

import hparam
from hparam import HparamError
from hparam.data.dataset import open_dataset

SHAPES = {"state": "4x2", "reward": 1}


def write(folder="sim", n_rows=200, seed=0, shard=""):
    random = np.random.default_rng(seed)
    state = random.normal(size=(n_rows, 4, 2)).astype(np.float32)
    reward = state.sum(axis=(1, 2))
    Path(folder).mkdir(exist_ok=True)
    state.tofile(f"{folder}/state{shard}.f32")
    reward.tofile(f"{folder}/reward{shard}.f32")
    return reward


def prepare(source="sim", **options):
    options = {"target": "reward", "shape": SHAPES} | options
    return open_dataset(hparam.prepare(source, out="sim.m", **options))


def rewards(dataset):
    return {
        name: np.concatenate([rows["reward"] for rows in split.blocks()]).tolist()
        for name, split in dataset.splits.items()
    }


def every(by_split):
    return sorted(x for values in by_split.values() for x in values)


def test_raw_files_are_read_in_place(cli):
    reward = write()
    (np.arange(200) % 3).astype(np.uint8).tofile("sim/phase.anything")
    Path("sim/log.txt").write_text("a note")
    shapes = ["--shape", "state=4x2", "--shape", "reward=1", "--shape", "phase=1"]

    done = cli("prepare", "sim", "--target", "reward", *shapes, "--dtype", "phase=uint8")

    assert done.status == 0, done.err
    dataset = open_dataset(Path("sim.m"))
    assert dataset.schema.arrays["state"].shape == (4, 2)
    assert np.dtype(dataset.schema.arrays["phase"].dtype) == np.uint8
    assert every(rewards(dataset)) == sorted(reward)
    assert dataset.splits["training"].files["state"].samefile("sim/state.f32")


def test_groups_stay_whole():
    write()
    (np.arange(200) // 10).astype(np.int32).tofile("sim/game.i32")
    options = {"shape": SHAPES | {"game": 1}, "dtype": {"game": "int32"}}
    splits = prepare(**options, settings={"prepare.group": "game"}).splits

    games = [{row // 10 for row in split.file_rows} for split in splits.values()]
    assert sum(map(len, games)) == 20


def test_shards_are_joined():
    reward = [write(seed=i, shard=f"-{i}") for i in range(4)]
    assert every(rewards(prepare())) == sorted(np.concatenate(reward))


@pytest.mark.parametrize("settings", [{}, {"prepare.split": "order"}, {"prepare.group": "game"}])
def test_an_append_needs_no_shapes_and_keeps_the_splits_and_the_users_files(settings):
    write()
    new = write("later", seed=1)
    for folder, first in (("sim", 0), ("later", 50)):
        np.save(f"{folder}/game.npy", first + np.arange(200) // 10)
    before, original = rewards(prepare(settings=settings)), Path("sim/state.f32").read_bytes()

    after = rewards(open_dataset(hparam.prepare("later", out="sim.m", append=True)))

    assert after == before | {"training": before["training"] + new.tolist()}
    assert Path("sim/state.f32").read_bytes() == original
    assert every(rewards(prepare(force=True))) == every(before)


def test_files_without_shapes_get_the_flags_to_add(cli):
    write()
    np.ones(200, np.uint8).tofile("sim/legal.u8")
    flags = "--shape legal=N --shape reward=N --shape state=N --dtype legal=uint8"
    for command in (
        ["prepare", "sim", "--target", "reward"],
        ["search", "--data", "sim"],
        ["search", "--data", "sim", "--target", "reward"],
    ):
        refused = cli(*command)
        assert refused.status == 2
        assert flags in refused.err


def test_one_file_without_a_shape_is_not_left_out():
    write()
    np.ones(200, np.float32).tofile("sim/clock.bin")
    with pytest.raises(HparamError, match=r"clock\.bin\. Add shape=\{'clock': 'N'\}"):
        prepare()


@pytest.mark.parametrize(
    ("name", "values", "shape", "message"),
    [
        ("extra.f32", np.ones(601, "f4"), 3, "2,404 bytes.*Correct its shape= or dtype="),
        ("extra.f32", np.ones(600, "f4"), 2, r"extra\.f32 has 300 of float32 \[2\]"),
        ("extra.f64", np.ones(100, "f8"), 1, "named as if it held float64"),
        ("extra.bin", np.arange(200, dtype="i4"), 1, "seems to hold integers"),
        ("extra.f32", np.ones(200, "f4"), "2x", "'2x' is not the size of a row"),
        ("state.old.f32", np.ones(1600, "f4"), 1, "both hold the array 'state'"),
    ],
)
def test_a_file_that_does_not_fit_its_description_is_refused(name, values, shape, message):
    write()
    values.tofile(f"sim/{name}")
    with pytest.raises(HparamError, match=message):
        prepare(shape=SHAPES | {"extra": shape})
    assert not Path("sim.m").exists()


def test_a_memmap_that_is_named_npy_is_read_too():
    reward = write()
    Path("sim/reward.f32").rename("sim/reward.npy")
    assert every(rewards(prepare())) == sorted(reward)
