"""Measure VBMC on a density with known evidence and marginals."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from testbed.benchmark.meter import Meter
from testbed.benchmark.protocol import Attempt, Kind, Run, median
from testbed.problems.types import QUANTILES, Array, Function, Inference

N_DRAWS = 200_000


def score_draws(problem: Inference, draws: Array) -> dict[str, float]:
    """Return the mean marginal total variation, on equal-mass bins, and the Gaussianised symmetric KL."""
    n_bins = len(QUANTILES) + 1
    counts = [
        np.bincount(np.searchsorted(edges, column), minlength=n_bins)
        for edges, column in zip(problem.quantiles, draws.T, strict=True)
    ]
    mmtv = np.abs(np.array(counts) / len(draws) - 1 / n_bins).sum(1).mean() / 2
    cov, shift = np.atleast_2d(np.cov(draws.T)), draws.mean(0) - problem.mean
    a, b = np.linalg.inv(cov), np.linalg.inv(problem.cov)
    gskl = (np.trace(a @ problem.cov + b @ cov) + shift @ (a + b) @ shift) / 4 - len(shift) / 2
    return {"mmtv": float(mmtv), "gskl": float(gskl)}


def score(problem: Inference, posterior: Any, results: dict[str, Any]) -> Run:
    """Judge what VBMC returned. The ELBO is the only evidence that release 1.5 gives."""
    return {
        "lnz_error": float(abs(results.get("log_evidence", results["elbo"]) - problem.log_evidence)),
        "lnz_sd": float(results.get("log_evidence_sd", results["elbo_sd"])),
        "elbo_gap": float(problem.log_evidence - results["elbo"]),
        "converged": bool(results["success_flag"]),
        **score_draws(problem, posterior.sample(N_DRAWS)[0]),
    }


def vbmc(target: Function, problem: Inference, attempt: Attempt) -> Any:
    """Set up whichever VBMC is installed, for a `target` that stands in for the problem's density."""
    from pyvbmc import VBMC

    options = {"display": "off", "specify_target_noise": problem.noise.reported, **attempt.options}
    return VBMC(target, problem.box.start(attempt.seed), *problem.box, options=options, seed=attempt.seed)


def measure(problem: Inference, attempt: Attempt) -> Run:
    import_module("pyvbmc")  # Before the meter's clock starts.
    meter = Meter(problem.log_joint, problem.box, problem.noise, attempt.seed)
    posterior, results = vbmc(meter, problem, attempt).optimize()
    return {"evals": len(meter.values), "cpu": meter.solver_seconds(), **score(problem, posterior, results)}


def _accurate(run: Run) -> bool:
    return run["converged"] and run["lnz_error"] < 1 and run["mmtv"] < 0.2 and np.isfinite(run["lnz_sd"])


def _misleading(runs: Sequence[Run]) -> float:
    """The share of runs that report convergence with the evidence well outside its error bar."""
    converged = [run for run in runs if run.get("converged")]
    return sum(run["lnz_error"] > 3 * run["lnz_sd"] + 0.05 for run in converged) / len(runs)


def _sd_over_error(runs: Sequence[Run]) -> float:
    """Large where error bars hold only by being wide."""
    ratios = [run["lnz_sd"] / (run["lnz_error"] + 0.02) for run in runs if "crash" not in run]
    return float(np.median(ratios or [np.nan]))


POSTERIOR = Kind(
    measure,
    {
        "evals": median("evals"),
        "lnz_error": median("lnz_error", 0.02),
        "mmtv": median("mmtv", 0.01),
        "gskl": median("gskl", 0.02),
        "cpu": median("cpu"),
    },
    _accurate,
    {"misleading": _misleading, "sd_over_error": _sd_over_error},
)
