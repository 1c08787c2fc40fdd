import operator
import re
from contextlib import suppress

import pytest

from hparam import HparamError
from hparam.settings.overrides import Overrides, parse_assignments
from hparam.settings.settings import Settings
from hparam.space.dimensions import Range


def settings(*assignments, config=None, stored=None):
    return Overrides.gather(config, parse_assignments(assignments)).applied(stored)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("trails=5", "unknown key 'trails'. Did you mean 'trials'?"),
        ("patience=5", "Did you mean 'schedule.patience'?"),
        ("schedule.patiense=5", "Did you mean 'schedule.patience'?"),
        ("space.width.hi=64", "Did you mean 'space.width.high'?"),
        ("optimizer.zzz=1", "Choose from: optimizer.method, optimizer.clip_norm"),
        ("trials=0", "trials is 0, but it should be greater than or equal to 1"),
        ("devices=cpu:1000000000000", "Give up to cpu:256"),
        ("trials=true", "trials is True"),
        ("schedule=3", "schedule is 3, but it should be a table"),
        ("sampler=bayes", "'tpe', 'random' or 'grid'"),
        ("schedule.min_gain=nan", "schedule.min_gain is nan"),
        ("time=soon", "time: 'soon' is not a duration"),
        ("space.activation=rleu", "space.activation: 'rleu' is not allowed. Give one of relu"),
        ("space.activation={low=1}", "cannot be a range"),
        ("space.depth=2.5", "space.depth: 2.5 is not allowed"),
        ("space.depth=[]", "space.depth: the list is empty"),
        ("space.dropout={low=0,high=1}", "space.dropout: 1 is not allowed"),
        ("space.width={low=64,high=32}", r"space.width: low \(64\) is above high \(32\)"),
        ("space.width={low=8,high=30,step=8}", "do not end on high"),
        ("space.weight_decay={low=0,log=true}", "a log range needs low above 0"),
        ("schedule={batch_size=64,max_batch_size=32}", "batch_size is above max_batch_size"),
        ("body=cnn", "body: 'cnn' is not a body"),
        ("enqueue=[{widht=3}]", "enqueue sets 'widht'.*Did you mean 'width'"),
        ("enqueue=[{depth=0}]", "enqueue: 0 is not allowed"),
        ("space.custom.kernel=[3,5]", "nothing reads space.custom"),
        ("space.custom.depth=2", "Set it as space.depth"),
        ("space.custom.gain={low=1}", "needs a number for both low and high"),
        ("code.model=build", "'build' names no function"),
        ("code.model=absent.py:build", "there is no file absent.py"),
        ("trials", "is not KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(HparamError, match=message):
        settings(assignment)


def test_assignments_override_the_study_file(tmp_path):
    config = tmp_path / "study.toml"
    config.write_text("seed = 3\n[space]\ndepth = 2\nwidth = { low = 16, high = 64 }")

    chosen = settings("space.width.high=128", "space.activation=[relu,elu]", config=config)

    assert (chosen.seed, chosen.space.depth) == (3, [2])
    assert chosen.space.width == Range(low=16, high=128, log=True)
    assert chosen.space.activation == ["relu", "elu"]


@pytest.mark.parametrize(
    ("text", "message"), [("seed = ", "study.toml is not valid TOML"), ("sed = 1", "study.toml: ")]
)
def test_a_fault_in_a_study_file_names_the_file(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(HparamError, match=message):
        settings(config=tmp_path / "study.toml")


def test_a_column_name_may_hold_dots():
    assert settings("prepare.kinds.sepal.width=category").prepare.kinds == {
        "sepal.width": "category"
    }


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5s", 1.5)]
)
def test_durations(text, seconds):
    assert settings(f"time={text}").time == seconds


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], 50),
        (["time=1m"], None),
        (["time=1m", "trials=7"], 7),
        (["sampler=grid", "space.depth=[1,2]"], 2),
    ],
)
def test_the_number_of_trials(assignments, expected):
    assert settings(*assignments).n_trials == expected


def test_a_new_limit_replaces_both_stored_ones():
    stored = settings("trials=7", "seed=4", "workers=9")
    assert settings(stored=stored).trials == 7

    resumed = settings("time=1m", stored=stored)
    assert (resumed.trials, resumed.seed, resumed.workers) == (None, 4, None)


def test_a_listed_trial_must_lie_in_a_space_that_is_given():
    with pytest.raises(HparamError, match="sets width to 99, but the space has 8 to 64"):
        settings("space.width={low=8,high=64}", "enqueue=[{width=99}]")


def test_a_grid_refuses_a_continuous_range():
    with pytest.raises(HparamError, match=r"space\.dropout is a continuous range"):
        settings("sampler=grid", "space.dropout={low=0,high=0.5}")


def test_a_study_file_is_utf_8_with_or_without_a_mark(tmp_path):
    file, text = tmp_path / "study.toml", '[prepare]\r\ndrop = ["Город"]\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    assert Overrides.gather(file).applied().prepare.drop == ["Город"]

    file.write_bytes(text.encode("cp1251"))
    with pytest.raises(HparamError, match="is not UTF-8 text"):
        Overrides.gather(file)


def numeric_keys(record=Settings, prefix=""):
    for name, field in record.model_fields.items():
        if name in ("schedule", "optimizer", "gpu", "train"):
            yield from numeric_keys(type(field.default), f"{prefix}{name}.")
        elif re.search(r"\b(int|float)\b", str(field.annotation)) and field.default_factory is None:
            yield prefix + name


@pytest.mark.parametrize("value", [10**30, 10**400, 1e300, 1e-300], ids=range(4))
def test_a_number_that_cannot_be_computed_with_is_refused_or_brought_into_range(value):
    keys = set(numeric_keys()) - {"seed"}
    assert {"time", "schedule.max_epochs", "train.keep_long_term"} < keys
    for key in keys:
        with suppress(HparamError):
            assert 1e-30 <= operator.attrgetter(key)(settings(f"{key}={value}")) < 2**63


@pytest.mark.parametrize(
    "key",
    [
        "workers",
        "latency_batch_size",
        "gpu.trials_per_device",
        "space.depth",
        "space.width",
        "space.members.high",
    ],
)
def test_a_count_of_things_to_be_made_has_a_limit(key):
    with pytest.raises(HparamError, match=key.removesuffix(".high")):
        settings(f"{key}=1000000000000")


def test_a_limit_may_be_as_good_as_none():
    found = settings("max_parameters=1000000000000", "optimizer.clip_norm=1e99", f"seed={2**99}")
    assert (found.max_parameters, found.optimizer.clip_norm, found.seed) == (10**12, 2**62, 2**99)


def test_a_grid_is_counted_without_being_listed():
    with pytest.raises(HparamError, match="the grid has 500,000,000,001 points"):
        settings("sampler=grid", "space.dropout={low=0,high=0.5,step=1e-12}")
