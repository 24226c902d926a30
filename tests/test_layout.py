"""Imports run down the layout of docs/development.md, with no cycle, even inside functions."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = [
    "cli",
    "plots",
    "inference",
    "inference._formats",
    "inference._tables.commands",
    "inference._tables.suggest",
    "inference._tables.plan",
    "inference._tables.explain",
    "inference._tables.shards",
    "inference._tables.scores",
    "inference._tables",
    "inference._tables.kernel",
    "inference._limit",
    "inference._samplers",
    "inference._posterior",
    "inference._gp",
    "inference._runtime",
    "data",
    "models",
    "models._networks",
    "models._likelihoods",
    "models._features",
    "models._tensor",
]
BELOW_ALL = ("models._arrays", "models._checks", "models._priors")
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ORDER
    if "." not in folder
    for path in (ROOT / folder).rglob("*.py")
}


def imports(module):
    path = FILES[module]
    package = f"tngp.{module if path.stem == '__init__' else module.rpartition('.')[0]}"
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                member = f"{source}.{alias.name}".removeprefix("tngp.")
                yield member if member in FILES else source.removeprefix("tngp.")


def depth(module):
    if module in BELOW_ALL:
        return len(ORDER)
    return ORDER.index(max((f for f in ORDER if f"{module}.".startswith(f"{f}.")), key=len))


def faults(graph):
    found = [f"{a} imports {b}" for a, used in graph.items() for b in used if depth(b) < depth(a)]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append(f"cycle {error.args[1]}")
    return found


GRAPH = {module: set(imports(module)) for module in FILES}


def test_a_folder_has_at_most_sixteen_files():
    folders = [path.parent for path in FILES.values()]
    assert max(map(folders.count, folders)) <= 16


def test_imports_follow_the_layout():
    assert faults(GRAPH) == []


@pytest.mark.parametrize(
    ("importer", "imported", "fault"),
    [
        ("inference._runtime.streams", "inference._tables.budget", "imports"),
        ("inference._samplers.target", "inference._samplers.nuts", "cycle"),
    ],
)
def test_a_planted_import_is_found(importer, imported, fault):
    (found,) = faults(GRAPH | {importer: {imported}})
    assert fault in found


def test_the_collection_never_imports_the_tables():
    applications = (
        "inference._tables",
        "inference._formats",
        "inference.estimator",
        "plots._table",
    )
    exports = ("cli", "plots", "inference")
    collection = [
        m for m in GRAPH if not m.startswith((*applications, "cli.")) and m not in exports
    ]
    assert "inference._samplers.fit" in collection
    assert [
        (m, used) for m in collection for used in GRAPH[m] if used.startswith(applications)
    ] == []
