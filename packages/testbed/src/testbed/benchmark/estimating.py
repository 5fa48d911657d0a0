"""Measure IBS on an observer whose likelihood is known."""

import time

import numpy as np

from testbed.benchmark.protocol import Attempt, Kind, Run, mean
from testbed.problems.observers import TRUTH, Observer
from testbed.problems.types import Array

N_CALLS = 300


def measure(problem: Observer, attempt: Attempt) -> Run:
    """Call one IBS object at parameters that wander about the truth, as they do in a fit."""
    from pyibs import IBS

    request_sizes = []

    def simulator(theta: Array, rows: Array, rng: np.random.Generator) -> Array:
        request_sizes.append(len(rows))
        return problem.simulate(theta, problem.stimuli[rows] if problem.by_index else rows, rng)

    responses = problem.simulate(TRUTH, problem.stimuli, np.random.default_rng([1, 1]))
    rng = np.random.default_rng([attempt.seed, 5])
    thetas = TRUTH + rng.standard_normal((N_CALLS, 3)) * [0.1, 0.1, 0.005]
    far = rng.random(N_CALLS) < problem.jumps
    thetas[far, :2] += rng.uniform(-2, 2, (far.sum(), 2))

    start = time.process_time()
    design = None if problem.by_index else problem.stimuli
    ibs = IBS(simulator, responses, design, random_seed=attempt.seed, **attempt.options)
    values, sds = np.array([ibs(t, num_reps=problem.num_reps, additional_output="std") for t in thetas]).T
    cpu = time.process_time() - start

    errors = values - [problem.neg_logl(theta, responses) for theta in thetas]
    return {
        "mse": float(np.mean(errors**2)),
        "bias_z": float(errors.mean() / errors.std() * np.sqrt(N_CALLS)),
        "sd_ratio": float(np.sqrt(np.mean(sds**2) / np.mean(errors**2))),
        "covered": float(np.mean(np.abs(errors) < 3 * sds)),
        "samples": sum(request_sizes) / N_CALLS,
        "requests": len(request_sizes) / N_CALLS,
        "cpu": cpu / N_CALLS,
    }


def _calibrated(run: Run) -> bool:
    return abs(run["bias_z"]) < 3.5 and 0.85 < run["sd_ratio"] < 1.2 and run["covered"] > 0.97


ESTIMATOR = Kind(
    measure,
    {
        "mse_x_samples": lambda runs: mean("mse")(runs) * mean("samples")(runs),
        "mse_x_cpu": lambda runs: mean("mse")(runs) * mean("cpu")(runs),
        "mse": mean("mse"),
        "requests": mean("requests"),
    },
    _calibrated,
)
