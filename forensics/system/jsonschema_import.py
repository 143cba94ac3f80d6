"""Importing jsonschema without its three-second wait.

JupyterLab installs two libraries that build their grammars when they are imported. jsonschema
imports them for the formats `iri` and `uri`, whether or not those are ever checked.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# The function that jsonschema takes from each.
_SLOW = {"rfc3987_syntax": "is_valid_syntax", "rfc3986_validator": "validate_rfc3986"}


def _on_first_use(name: str) -> ModuleType:
    def function(*arguments: Any, **options: Any) -> Any:
        return getattr(import_module(name), _SLOW[name])(*arguments, **options)

    module = ModuleType(name)
    setattr(module, _SLOW[name], function)
    return module


def import_jsonschema() -> None:
    """jsonschema behaves as ever afterwards: the first check of such a format pays for the import."""
    if "jsonschema" in sys.modules:
        return
    slow = [name for name in _SLOW if name not in sys.modules and find_spec(name)]
    sys.modules.update({name: _on_first_use(name) for name in slow})
    try:
        import_module("jsonschema")
    except ImportError:  # a release that wants more of those modules gets the real ones
        pass
    finally:
        for name in slow:
            del sys.modules[name]
