"""Every check and build. ``nox`` runs the default sessions, and ``nox --list`` describes them all.

Our packages are always installed from their folders: the index's packages of these names are not ours.
"""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True

ROOT = Path(__file__).parent
FOLDERS = {
    "gpcore": "./shared-gp",
    "pybads": "./packages/pybads",
    "pyvbmc": "./packages/pyvbmc",
    "pyibs": "./packages/pyibs",
}
NEEDS = {"gpcore": [], "pybads": ["gpcore"], "pyvbmc": ["gpcore"], "pyibs": []}
TESTBED = "./packages/testbed"
EVERYTHING = [*FOLDERS.values(), TESTBED]
PINS = "requirements/pins.txt"
# With the annotations of NumPy 2.6, mypy takes six minutes rather than half of one.
NUMPY_FOR_TYPES = "numpy==2.5.5"
CONDA = "micromamba|mamba|conda"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
each_package = nox.parametrize("package", list(FOLDERS), ids=list(FOLDERS))


def install(session: nox.Session, group: str | None, *folders: str) -> None:
    """Install a group of tools and some of our folders, with every dependency at its pinned version."""
    tools = [f"--requirement=requirements/{group}.in"] if group else []
    session.install(f"--constraint={PINS}", *tools, *(f"--editable={folder}" for folder in folders))


def pytest(session: nox.Session, *folders: str, options: tuple[str, ...] = ()) -> None:
    paths = [f"{folder}/tests" for folder in folders]
    session.run(
        "pytest", "-q", "-n=auto", "--maxprocesses=4", *options, *paths, *session.posargs, env=ONE_THREAD
    )


def build(session: nox.Session, package: str) -> Path:
    """Build an sdist in dist/PACKAGE, and from it the wheel whose path is returned."""
    folder = empty_folder(ROOT / "dist" / package)
    session.run("uv", "build", "--no-sources", f"--out-dir={folder}", FOLDERS[package], external=True)
    return next(folder.glob("*.whl"))


def compile_requirements(session: nox.Session, output: Path | str, *arguments: str) -> None:
    ours = [f"--no-emit-package={name}" for name in FOLDERS]
    quiet = ["--quiet", "--no-annotate", "--custom-compile-command=nox -s pins"]
    session.run("uv", "pip", "compile", *arguments, *ours, *quiet, f"--output-file={output}", external=True)


def empty_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's annotations."""
    install(session, "lint", *EVERYTHING)
    session.install(NUMPY_FOR_TYPES)
    session.run("mypy")


@nox.session
@each_package
def tests(session: nox.Session, package: str) -> None:
    """Test one package, with none of ours beside it but those that it needs."""
    folders = [FOLDERS[name] for name in [*NEEDS[package], package]]
    install(
        session,
        "test",
        *(f"{folder}[study]" if folder == FOLDERS["gpcore"] else folder for folder in folders),
    )
    pytest(session, FOLDERS[package])


@nox.session
def integration(session: nox.Session) -> None:
    """Test the packages together, the import rules, the benchmark and the docs' snippets."""
    install(session, "test", *EVERYTHING)
    pytest(session, TESTBED)


@nox.session
def demo(session: nox.Session) -> None:
    """Run the whole pipeline on the psychometric example."""
    install(session, None, *EVERYTHING)
    session.run("python", "-m", "testbed.demo", *session.posargs)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Build the site in build/docs. A warning is an error."""
    install(session, "docs", *FOLDERS.values())
    arguments = ["--fail-on-warning", "--fresh-env", "--doctree-dir=build/doctrees", "docs", "build/docs"]
    session.run("sphinx-build", *arguments, *session.posargs, env=ONE_THREAD)


@nox.session(default=False)
def notebooks(session: nox.Session) -> None:
    """Run every notebook, on a copy."""
    session.install("nbclient", "ipykernel", *FOLDERS.values(), f"{FOLDERS['pyvbmc']}[arviz,pymc]")
    folder = empty_folder(Path(session.create_tmp(), "notebooks"))
    for path in map(Path, session.posargs or sorted(ROOT.glob("notebooks/*.ipynb"))):
        session.run("jupyter", "execute", shutil.copy(path, folder), env=ONE_THREAD)


@nox.session(default=False)
def extras(session: nox.Session) -> None:
    """Test pyvbmc with the newest ArviZ, PyMC and Torch."""
    session.install("pytest", FOLDERS["gpcore"], f"{FOLDERS['pyvbmc']}[arviz,pymc,torch]")
    session.run("pytest", "-q", f"{FOLDERS['pyvbmc']}/tests_extras", *session.posargs, env=ONE_THREAD)


@nox.session(default=False)
def arviz0(session: nox.Session) -> None:
    """Test pyvbmc with ArviZ 0, whose results have another type."""
    # Later releases of this line need h5py, which has no build for Python 3.15.
    session.install("pytest", "arviz==0.23.0", FOLDERS["gpcore"], f"{FOLDERS['pyvbmc']}[arviz]")
    session.run("pytest", "-q", f"{FOLDERS['pyvbmc']}/tests_extras", *session.posargs, env=ONE_THREAD)


@nox.session(default=False)
def newest(session: nox.Session) -> None:
    """Run all tests with unpinned dependencies, whose deprecations are errors."""
    editables = [f"--editable={folder}" for folder in EVERYTHING]
    session.install("--upgrade", "--requirement=requirements/test.in", *editables)
    pytest(session, *EVERYTHING)


@nox.session(default=False)
def oldest(session: nox.Session) -> None:
    """Run all tests with the oldest dependencies that the packages declare."""
    floors = Path(session.create_tmp(), "floors.txt")
    floors.unlink(missing_ok=True)
    projects = [f"{folder}/pyproject.toml" for folder in FOLDERS.values()]
    lowest = ["--resolution=lowest-direct", "--no-deps", "--extra=sklearn", "--extra=study"]
    compile_requirements(session, floors, *projects, *lowest)
    editables = [f"--editable={folder}" for folder in EVERYTHING]
    session.install(f"--constraint={floors}", "--requirement=requirements/test.in", *editables)
    # These old releases use what their own, newer dependencies have deprecated.
    pytest(session, *EVERYTHING, options=("-W", "default::DeprecationWarning"))


@nox.session(default=False)
@each_package
def wheel(session: nox.Session, package: str) -> None:
    """Build one package in dist/PACKAGE, install its wheel alone, and use it outside the checkout."""
    wheels = [build(session, name) for name in [*NEEDS[package], package]]
    with zipfile.ZipFile(wheels[-1]) as archive:
        if missing := {"py.typed", "LICENSE"} - {Path(name).name for name in archive.namelist()}:
            session.error(f"{wheels[-1].name} lacks {sorted(missing)}")
    session.install("--reinstall", *wheels)
    with tempfile.TemporaryDirectory() as outside, session.chdir(outside):
        session.run("python", shutil.copy(ROOT / FOLDERS[package] / "conda" / "smoke.py", outside))


@nox.session(default=False, venv_backend=CONDA)
def conda(session: nox.Session) -> None:
    """Build the conda packages from their sdists, in dist/conda, and test each alone."""
    session.conda_install("rattler-build", "uv", channel="conda-forge")
    output = empty_folder(ROOT / "dist" / "conda")
    for package, folder in FOLDERS.items():  # gpcore comes first, and the others then find it in the output.
        build(session, package)
        session.run("rattler-build", "build", f"--recipe={folder}/conda", f"--output-dir={output}")


@nox.session(default=False, venv_backend=CONDA)
def workflows(session: nox.Session) -> None:
    """Check the GitHub workflows."""
    session.conda_install("actionlint", "shellcheck", channel="conda-forge")
    session.run("actionlint")


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Run us and the peers side by side, resuming in build/benchmark. All suites take hours."""
    install(session, None, *EVERYTHING)
    peers = Path(session.create_tmp(), "peers")
    python = str(peers / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    session.run("uv", "venv", "--clear", str(peers), external=True)
    packages = [f"--constraint={PINS}", "--requirement=requirements/peers.txt", f"--editable={TESTBED}"]
    session.run("uv", "pip", "install", f"--python={python}", *packages, external=True)
    session.run(
        "python", "-m", "testbed.benchmark", "side-by-side", *session.posargs, f"--peer-python={python}"
    )


@nox.session(default=False)
def pins(session: nox.Session) -> None:
    """Pin new dependencies for every platform. With ``-- --upgrade``, renew all pins."""
    groups = [str(path) for path in sorted(Path("requirements").glob("*.in"))]
    compile_requirements(session, PINS, "pyproject.toml", *groups, "--universal", *session.posargs)
