"""The shape of the code that docs/architecture.md describes."""

import ast
import graphlib
import re
from pathlib import Path

from tests.support import ROOT

# Each may import only what stands in its own row or a later one.
LAYERS = [
    "__init__ __main__ cli server integrations evaluation transfer stack migrations",
    "worker client async_client operations in_process",
    "summarizers encoders storage models",
    "assembly policy memory recall steps messages context plugins tracing",
    "formats text settings tenants errors",
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("turnfold."): path
    for folder in ("turnfold", "worker", "models", "migrations")
    for path in (ROOT / folder).rglob("*.py")
    if path.resolve() == path
}
MODULES = {name.removesuffix(".__init__"): path for name, path in FILES.items()}


def imports(path):
    """Also those inside functions."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith("turnfold."):
                    name = name.removeprefix("turnfold.")
                    yield name if name in MODULES else name.rpartition(".")[0] or "__init__"


def package(module):
    return module.partition(".")[0]


GRAPH = {name: set(imports(path)) - {name} for name, path in MODULES.items()}


def test_imports_point_one_way():
    upward = [(a, b) for a, used in GRAPH.items() for b in used if LAYER[package(b)] < LAYER[package(a)]]
    assert upward == []


def test_neither_modules_nor_packages_form_a_cycle():
    packages = {}
    for name, used in GRAPH.items():
        packages.setdefault(package(name), set()).update({*map(package, used)} - {package(name)})
    for graph in (GRAPH, packages):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def test_integrations_use_neither_storage_nor_a_clients_private_parts():
    for name, path in MODULES.items():
        if package(name) == "integrations":
            assert "storage" not in map(package, GRAPH[name]), name
            assert not re.search(r"client\._", path.read_text("utf-8")), name


def test_only_storage_and_migrations_hold_sql():
    statement = re.compile(r"\b(?:SELECT|FROM|INTO|UPDATE) turnfold\.|^from turnfold.models", re.MULTILINE)
    holders = {package(name) for name, path in MODULES.items() if statement.search(path.read_text("utf-8"))}
    assert holders <= {"storage", "migrations", "models"}


def test_the_tests_folders_mirror_the_sources():
    folders = {path.parent.name for path in Path(ROOT / "tests").glob("*/test_*.py")}
    assert folders - {"faults", "fuzz", "support"} <= set(map(package, MODULES))
