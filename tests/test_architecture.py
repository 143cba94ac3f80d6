import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import find_spec

import pytest
from conftest import ROOT, SAMPLE

import forensics

LAYERS = [
    "domain",
    "system",
    "formats",
    "schemas",
    "servers",
    "templates",
    "trace",
    "attribution",
    "readers",
    "engines",
    "store",
    "ingest",
    "analysis",
    "views",
    "features",
]
PACKAGE = ROOT / "forensics"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_is_a_layer_or_the_public_face():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages - {"cli"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_to_earlier_layers(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in (PACKAGE / layer).rglob("*.py")
        for name in imports_of(path)
        if name.startswith("forensics.") and name.split(".")[1] not in allowed
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count too."""
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports_of(path)}
        for module, path in modules.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # raises, and names the cycle
    assert order.index("forensics.store.database") < order.index("forensics.case")


def loaded_after(code):
    script = f"import sys, forensics\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_diagnose_loads_no_heavy_library():
    code = f"import json; forensics.diagnose(json.loads(open({str(SAMPLE)!r}).readline()))"
    assert not loaded_after(code) & {"pandas", "duckdb", "altair", "rfc3987_syntax"}


def test_help_loads_none_of_the_analysis():
    loaded = loaded_after("import forensics.cli")
    assert not loaded & {"pandas", "duckdb", "jsonschema", "jinja2", "httpx", "forensics.formats"}


@pytest.mark.skipif(not find_spec("rfc3987_syntax"), reason="jsonschema has no check of IRIs here")
def test_the_quick_import_leaves_jsonschema_able_to_check_addresses():
    loaded_after(
        "forensics.diagnose; from jsonschema import FormatChecker as F\n"
        "assert F().conforms('http://a.example/é', 'iri') and not F().conforms('a b', 'iri')\n"
        "assert F().conforms('http://a.example/e', 'uri') and not F().conforms('a b', 'uri')"
    )


def test_every_exported_name_exists_and_is_documented():
    manual = (ROOT / "docs" / "python.md").read_text("utf-8")
    for name in forensics.__all__:
        assert getattr(forensics, name)
        assert name in manual
    public = [name for name in dir(forensics.Case) if not name.startswith("_")]
    assert [name for name in public if f"case.{name}" not in manual] == []
