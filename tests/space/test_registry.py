"""The registry is the one place that knows the bodies."""

import ast

import pytest

from hparam.space.bodies import BODIES, BODY_NAMES
from tests import builders

PACKAGE = builders.ROOT / "hparam"


def test_only_the_registry_and_the_migrations_name_a_body():
    naming = set()
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and node.value in BODY_NAMES:
                naming.add(file.relative_to(PACKAGE).as_posix())
    assert naming == {"space/bodies.py", "migrations/networks.py"}


@pytest.mark.parametrize("name", BODY_NAMES)
def test_the_manual_describes_each_body(name):
    assert f"**`{name}`**" in (builders.ROOT / "docs/reference/models.md").read_text()


@pytest.mark.parametrize("key", BODIES)
def test_each_body_has_its_builder(key):
    module, function = BODIES[key].builder.split(".")
    assert f"def {function}(" in (PACKAGE / f"models/bodies/{module}.py").read_text()
