"""Measure BADS, CMA-ES or a SciPy method on a function with a known minimum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from scipy import optimize

from testbed.benchmark.meter import Meter
from testbed.benchmark.protocol import OURS, RELEASE, Attempt, Figure, Kind, Run, mean, median
from testbed.problems.types import Array, Function, Minimization

SOLVED = 0.1  # A fit is solved within this many log-likelihood units of the minimum.
TOLERANCES = (1.0, SOLVED, 0.01)
EVALS_PER_VARIABLE = 500
OPTIMIZERS = (RELEASE, "COBYQA", "L-BFGS-B", "Nelder-Mead", "CMA-ES")


def _meter(problem: Minimization, seed: int) -> Meter:
    return Meter(problem.fun, problem.box, problem.noise, seed, problem.minimum)


def bads(target: Function, problem: Minimization, attempt: Attempt) -> Any:
    """Set up whichever BADS is installed, for a `target` that stands in for the problem's function."""
    from pybads import BADS

    options = {
        "display": "off",
        "random_seed": attempt.seed,
        "uncertainty_handling": problem.noise.sd > 0,
        "specify_target_noise": problem.noise.reported,
        **attempt.options,
    }
    return BADS(target, problem.box.start(attempt.seed), *problem.box, options=options)


def error(problem: Minimization, x: Array) -> float:
    return float(problem.fun(np.ravel(x)) - problem.minimum)


def _with_bads(problem: Minimization, attempt: Attempt) -> tuple[Array, Meter]:
    import_module("pybads")  # Before the meter's clock starts.
    meter = _meter(problem, attempt.seed)
    return bads(meter, problem, attempt).optimize()["x"], meter


def _with_other(problem: Minimization, attempt: Attempt) -> tuple[Array, Meter]:
    """Give CMA-ES or a SciPy method the coordinates, budget and start that BADS has."""
    import cma

    lb, ub, plb, pub = problem.box
    logged = (lb > 0) & (pub >= 10 * plb)
    points = np.array([lb, ub, plb, pub, problem.box.start(attempt.seed)])
    points[:, logged] = np.log(points[:, logged])
    centre, half = (points[2] + points[3]) / 2, (points[3] - points[2]) / 2
    low, high, _, _, u0 = (points - centre) / half
    budget = EVALS_PER_VARIABLE * len(u0)

    def to_x(u: Array) -> Array:
        x = centre + half * u
        x[logged] = np.exp(x[logged])
        return np.clip(x, lb, ub)

    meter = _meter(replace(problem, noise=replace(problem.noise, reported=False)), attempt.seed)
    if attempt.solver == "CMA-ES":
        settings = {"bounds": [list(low), list(high)], "maxfevals": budget, "tolfun": 1e-3, "verbose": -9}
        u = cma.fmin2(lambda u: meter(to_x(u)), u0, 0.5, {**settings, "seed": attempt.seed + 1})[0]
    else:
        limit = {"maxfun" if attempt.solver == "L-BFGS-B" else "maxfev": budget}
        bounds = np.c_[low, high]
        u = optimize.minimize(
            lambda u: meter(to_x(u)), u0, method=attempt.solver, bounds=bounds, options=limit
        ).x
    return to_x(u), meter


def measure(problem: Minimization, attempt: Attempt) -> Run:
    x, meter = (_with_bads if attempt.solver in (OURS, RELEASE) else _with_other)(problem, attempt)
    cpu = meter.solver_seconds()
    errors = np.array(meter.values) - problem.minimum
    return {
        "evals": len(errors),
        "error": error(problem, x),
        "hits": {str(t): int(np.argmax(errors < t)) + 1 if errors.min() < t else None for t in TOLERANCES},
        "cpu": cpu,
    }


def _solved(run: Run) -> bool:
    return run.get("error", np.inf) < SOLVED


def _per_solved(cost: Callable[[Run], float]) -> Figure:
    """The mean cost of a run over the share solved, which counts as at least 0.05."""

    def per_solved(runs: Sequence[Run]) -> float:
        mean_cost = np.mean([np.inf if "crash" in run else cost(run) for run in runs])
        return float(mean_cost / max(sum(map(_solved, runs)) / len(runs), 0.05))

    return per_solved


EXACT = Kind(
    measure,
    {
        "evals_paid": _per_solved(lambda run: run["evals"]),
        "evals_to_hit": _per_solved(lambda run: run["hits"][str(SOLVED)] or run["evals"]),
        "cpu": mean("cpu"),
    },
    _solved,
)
NOISY = Kind(
    measure,
    {"evals": median("evals"), "error": median("error", 0.01), "cpu": median("cpu")},
    lambda run: run["error"] < 1,
)
