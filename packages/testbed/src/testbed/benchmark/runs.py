"""Make runs and keep them: one JSON line each, in ``FOLDER/SUITE.SOLVER.jsonl``."""

import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from testbed.benchmark.protocol import OURS, RELEASE, Attempt, Run
from testbed.benchmark.suites import SUITES

Results = dict[str, list[Run]]  # By problem.


def _path(folder: Path, suite: str, solver: str) -> Path:
    return folder / f"{suite}.{solver}.jsonl"


def load(folder: Path, suite: str, solver: str) -> Results:
    path, results = _path(folder, suite, solver), Results()
    if path.exists():
        for run in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            results.setdefault(run["problem"], []).append(run)
    return results


def check_environment(solver: str) -> None:
    """Refuse to file one release's runs under the other's name."""
    if solver in (OURS, RELEASE):
        version = metadata.version("pybads")
        if version.startswith(RELEASE) != (solver == RELEASE):
            raise SystemExit(f"This Python has pybads {version}, so it cannot run the solver {solver!r}.")


def run_missing(folder: Path, suite: str, problems: Iterable[str], attempt: Attempt) -> None:
    """Run those of `problems` that the folder does not yet hold for this solver and seed."""
    held = load(folder, suite, attempt.solver)
    folder.mkdir(parents=True, exist_ok=True)
    for name in problems:
        if any(run["seed"] == attempt.seed for run in held.get(name, [])):
            continue
        problem = SUITES[suite].problems[name]()
        try:
            outcome = SUITES[suite].kind.measure(problem, attempt)
        except ImportError:  # A fault of the environment, not a result.
            raise
        except Exception as error:
            outcome = {"crash": repr(error)[:200]}
        line = json.dumps({"suite": suite, "problem": name, "seed": attempt.seed, **outcome})
        with _path(folder, suite, attempt.solver).open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        print(attempt.solver, line, flush=True)
