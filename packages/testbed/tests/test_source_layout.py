"""What lets a reader find their way: one class to a name, imports in one direction, examples that run."""

import ast
import doctest
import importlib
import importlib.util
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGES = ("gpcore", "pybads", "pyvbmc", "pyibs", "testbed")
DOCUMENTED_NAMESAKES = {"Options", "Posterior"}  # Each is public in two packages.
MODULES_WITH_EXAMPLES = (
    *("gpcore.gp", "gpcore.posterior", "gpcore.training", "gpcore.regressor", "pyibs._basic"),
    *("pybads.bads.bads", "pybads.tuning.optimizer", "pybads.tuning.parameter", "pybads.tuning.run"),
    *("pyvbmc.variational_posterior", "pyvbmc.priors.boxes", "pyvbmc.priors.wrappers"),
)


@pytest.fixture(scope="module")
def trees():
    """Map the name of each module to its syntax tree."""
    found = {}
    for package in PACKAGES:
        root = Path(importlib.util.find_spec(package).origin).parent
        for path in root.rglob("*.py"):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return found


def imported_modules(tree, modules):
    """Yield what a module imports, inside functions and for type checkers too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_no_two_classes_share_a_name(trees):
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert {name for name, count in counts.items() if count > 1} == DOCUMENTED_NAMESAKES


def test_imports_form_no_circle(trees):
    graph = {name: set(imported_modules(tree, trees)) & set(trees) for name, tree in trees.items()}
    order = list(TopologicalSorter(graph).static_order())  # A circle raises CycleError, which names it.
    assert order.index("gpcore.kernels") < order.index("gpcore.gp") < order.index("gpcore")


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_examples_in_docstrings_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed
