"""Messages spell an option as their reader would type it."""

import ast
import re
from contextvars import copy_context
from pathlib import Path

import pytest

import hparam
from hparam.base.errors import IS_FROM_PYTHON, option, setting

PACKAGE = Path(hparam.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z]")
COMMAND = re.compile(r"(hparam [a-z]+|curl|tensorflow_model_server|wsl)( \S*[^\s.,;])*")
WORDS = re.compile(r"(X )?--\S+( \S*)?")
BUILD_COMMANDS = ("review/", "study/stored.py", "pools/devices.py", "inference/inputs.py")
"""Where a command is put together word by word, or a flag starts a key that nobody sees."""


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


def texts(node):
    """Yield the strings of some code, except docstrings."""
    match node:
        case ast.Expr(ast.Constant()):
            return
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(parts):
            yield "".join(x.value if isinstance(x, ast.Constant) else "X" for x in parts)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from texts(child)


def test_no_message_spells_a_flag_by_hand_outside_a_whole_command():
    found = []
    for path in PACKAGE.rglob("*.py"):
        place = path.relative_to(PACKAGE).as_posix()
        if place.startswith("cli/"):
            continue
        for text in texts(ast.parse(path.read_text())):
            is_word_of_command = place.startswith(BUILD_COMMANDS) and WORDS.fullmatch(text)
            if FLAG.search(COMMAND.sub("", text)) and not is_word_of_command:
                found.append((place, text))
    assert found == []
