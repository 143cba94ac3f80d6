import pkgutil
import re
from importlib import import_module

import forensics
from forensics.domain.wordings import any_of


def test_a_wording_is_found_in_any_case():
    assert any_of("timed out", "^busy", flags=re.MULTILINE).findall("TIMED OUT\nBusy") == [
        "TIMED OUT",
        "Busy",
    ]


def test_every_wording_compiles():
    """They are compiled on first use, so an import does not show a mistake in one."""
    found = []
    for layer in ("attribution", "servers", "trace"):
        package = import_module(f"{forensics.__name__}.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            for value in vars(import_module(module.name)).values():
                values = value.values() if type(value) is dict else [value]
                found += [one for one in values if type(one) is type(any_of(""))]
    assert len(found) > 50
    assert all(isinstance(one.groups, int) for one in found)
