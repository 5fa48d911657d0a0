"""IBS, then BADS, then VBMC: from a simulator to the best fit, the posterior and the evidence.

Only calls that the 1.5 releases have too, so that the benchmark can time both on the same program.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pybads import BADS
from pyibs import IBS
from pyibs.examples.psycho_model import psycho_generator
from pyvbmc import VBMC
from testbed.problems.psychometric import BOX, LOG_PRIOR, Experiment
from testbed.problems.types import Array

NUM_REPS = 100


@dataclass(frozen=True)
class Analysis:
    fit: Any
    """BADS's result."""
    posterior: Any
    results: dict[str, Any]
    """VBMC's results."""
    n_simulated: int


def analyse(data: Experiment, seed: int) -> Analysis:
    """Fit the psychometric observer with nothing but its simulator."""
    request_sizes = []

    def simulate(theta: Array, stimuli: Array, rng: np.random.Generator) -> Array:
        request_sizes.append(len(stimuli))
        return psycho_generator(theta, stimuli, rng)

    ibs = IBS(simulate, data.responses, data.stimuli, random_seed=seed)

    def neg_log_likelihood(theta: Array) -> tuple[float, float]:
        return ibs(theta, num_reps=NUM_REPS, additional_output="std")

    def log_joint(theta: Array) -> tuple[float, float]:
        value, sd = neg_log_likelihood(theta)
        return LOG_PRIOR - value, sd

    options = {"specify_target_noise": True, "display": "off"}
    fit = BADS(neg_log_likelihood, BOX.start(seed), *BOX, options={**options, "random_seed": seed}).optimize()
    posterior, results = VBMC(log_joint, fit["x"], *BOX, options=options, seed=seed).optimize()
    return Analysis(fit, posterior, results, sum(request_sizes))
