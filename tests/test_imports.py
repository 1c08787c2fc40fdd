"""No module imports itself through others, not even for types or within a function."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_the_modules_have_no_circle_of_imports():
    graph = grimp.build_graph("hparam", exclude_type_checking_imports=False, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "hparam.api.public" in imports["hparam"]  # That one is only for types.

    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("A circle: " + " imports ".join(reversed(error.args[1])), pytrace=False)
