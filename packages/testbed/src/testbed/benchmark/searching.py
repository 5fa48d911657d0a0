"""Measure `pybads.tuning`, benderopt or an Optuna sampler on a mixed search space."""

import importlib
import time
from collections.abc import Callable
from typing import Any

from testbed.benchmark.protocol import OURS, Attempt, Kind, Run, median
from testbed.problems.spaces import TuningProblem

MODULES = {OURS: "pybads.tuning", "benderopt": "benderopt"}  # Any other solver is an Optuna sampler.


def _suggest(trial: Any, name: str, category: str, search_space: dict[str, Any]) -> Any:
    if category == "categorical":
        return trial.suggest_categorical(name, search_space["values"])
    low, high, step = search_space["low"], search_space["high"], search_space.get("step")
    return trial.suggest_float(name, low, high - (step or 0), step=step, log=category == "loguniform")


def _with_optuna(optuna: Any, loss: Callable[..., float], problem: TuningProblem, attempt: Attempt) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=getattr(optuna.samplers, attempt.solver)(seed=attempt.seed))
    study.optimize(
        lambda t: loss(**{p["name"]: _suggest(t, **p) for p in problem.parameters}), problem.budget
    )


def measure(problem: TuningProblem, attempt: Attempt, optimizer_type: str = "gp") -> Run:
    """One search, by a peer or by our `optimizer_type`. The CPU time leaves out that of the loss."""
    losses: list[float] = []
    seconds: list[float] = []

    def loss(**sample: Any) -> float:
        start = time.process_time()
        losses.append(problem.loss(**sample))
        seconds.append(time.process_time() - start)
        return losses[-1]

    module = importlib.import_module(MODULES.get(attempt.solver, "optuna"))
    start = time.process_time()
    if attempt.solver in MODULES:
        ours = {"optimizer_type": optimizer_type} if attempt.solver == OURS else {}
        settings = {"number_of_evaluation": problem.budget, "seed": attempt.seed, **ours, **attempt.options}
        module.minimize(loss, problem.parameters, **settings)
    else:
        _with_optuna(module, loss, problem, attempt)
    cpu = time.process_time() - start - sum(seconds)
    if len(losses) > problem.budget:
        raise ValueError(f"{len(losses)} evaluations on a budget of {problem.budget}")
    return {"error": min(losses), "error_half": min(losses[: problem.budget // 2]), "cpu": cpu}


SEARCH = Kind(
    measure,
    {"error": median("error", 0.01), "error_half": median("error_half", 0.01), "cpu": median("cpu")},
    lambda run: run["error"] < 0.1,
)
