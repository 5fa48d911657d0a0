"""Who may import whom, and what an import may load."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

SOLVERS = ("pybads", "pyvbmc", "pyibs")
HEAVY = (
    *("scipy.stats", "matplotlib", "pandas", "sklearn", "joblib", "tqdm"),
    *("corner", "dask", "distributed", "arviz", "pymc", "torch", "xarray"),
)


def imports_by_module(package):
    """Map each module to the full names that it imports, inside functions too."""
    root = Path(importlib.util.find_spec(package).origin).parent
    found = {}
    for path in root.rglob("*.py"):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                source = importlib.util.resolve_name(relative, module.rpartition(".")[0])
                found[module] |= {f"{source}.{alias.name}" for alias in node.names}
    assert len(found) > 1
    return found


def within(name, packages):
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


def violations(package, forbidden, exempt=()):
    return [
        f"{module} imports {name}"
        for module, names in imports_by_module(package).items()
        for name in names
        if within(name, forbidden) and not within(module, exempt)
    ]


def test_the_scan_finds_imports():
    assert violations("pybads", ["gpcore.blackbox"])


@pytest.mark.parametrize("package", ["gpcore", *SOLVERS])
def test_no_package_imports_another_solver_or_the_testbed(package):
    assert not violations(package, {*SOLVERS, "testbed"} - {package})


def test_gp_mathematics_does_not_import_the_layers_above_it():
    layers = ["gpcore.blackbox", "gpcore.study"]
    assert not violations("gpcore", layers, exempt=layers)


def test_pyibs_imports_only_numpy_and_scipy():
    roots = {name.partition(".")[0] for names in imports_by_module("pyibs").values() for name in names}
    assert roots - sys.stdlib_module_names <= {"pyibs", "numpy", "scipy", "narwhals"}


def test_importing_loads_no_heavy_library():
    program = "import sys, gpcore, pybads, pybads.tuning, pyvbmc, pyvbmc.priors, pyibs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "pybads.tuning" in loaded
    assert not set(loaded) & set(HEAVY)
