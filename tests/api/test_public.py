import pkgutil

import hparam


def test_no_subpackage_hides_a_public_name():
    """Importing `hparam.x` would replace the function `hparam.x` by that module."""
    modules = {module.name for module in pkgutil.iter_modules(hparam.__path__)}
    assert not modules & set(hparam.__all__)
