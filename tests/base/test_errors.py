"""Messages spell an option as their reader would type it."""

from contextvars import copy_context

import pytest

from hparam.base.errors import IS_FROM_PYTHON, option, setting


@pytest.mark.parametrize(
    ("spell", "arguments", "flag", "argument"),
    [
        (option, ["target"], "--target", "target="),
        (option, ["from_model"], "--from", "from_model="),
        (option, ["force", True], "--force", "force=True"),
        (option, ["trial", 1], "--trial 1", "trial=1"),
        (option, ["out", "a b"], "--out 'a b'", "out='a b'"),
        (
            setting,
            ["read.header", True],
            "--set read.header=true",
            "settings={'read.header': True}",
        ),
        (setting, ["read.sheet", "a"], "--set read.sheet=a", "settings={'read.sheet': 'a'}"),
        (setting, ["x", ["a b"]], """--set 'x=["a b"]'""", "settings={'x': ['a b']}"),
    ],
)
def test_an_option_is_a_flag_or_an_argument(spell, arguments, flag, argument):
    python = copy_context()
    python.run(IS_FROM_PYTHON.set, True)
    assert (spell(*arguments), python.run(spell, *arguments)) == (flag, argument)
