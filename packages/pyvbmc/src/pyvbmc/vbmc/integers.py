"""Integer variables: their bounds, and an evidence that is a sum over their values.

The engine integrates a smooth surrogate, also between the whole numbers, where no evaluation can check it.
That is close to the sum only for a variable that spreads over several values.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gpcore.blackbox import Box
from pyvbmc.engine.types import Outcome
from pyvbmc.mixture import log_sum_exp
from pyvbmc.vbmc.options import Options
from pyvbmc.vbmc.problem import Problem

N_DRAWS = 20_000
TAIL_DF = 2  # Heavy tails, to reach all of the interval that rounds to a value.
MAX_MISFIT = 0.1  # The share of an integer's mass that the rounded posterior may misplace without a warning.


def check_integer_bounds(box: Box, integer_vars: tuple[int, ...]) -> None:
    """Require that each whole number in range owns an interval of length 1."""
    for i in integer_vars:
        ends = np.array([box.lb[i], box.ub[i]])
        if not np.isfinite(ends).all() or np.any(ends % 1 != (0.5 if box.free[i] else 0)):
            raise ValueError(
                "Hard bounds of integer variables must lie half a unit outside their range, such as -0.5 and "
                f"10.5 for 0 to 10. Variable {i} has {ends[0]} and {ends[1]}."
            )


def sum_over_integers(outcome: Outcome, problem: Problem, options: Options) -> Outcome:
    """Estimate the evidence again, by importance sampling of the surrogate at rounded points alone."""
    transformer, mixture = problem.transformer, outcome.mixture
    u = mixture.sample(N_DRAWS, np.random.default_rng(0), balanced=True, df=TAIL_DF)[0]
    x = problem.rounded(transformer.inverse(u), options)
    whole = transformer(x)
    log_joint = outcome.log_joint(whole) - transformer.log_abs_det_jacobian(whole)
    log_proposal = mixture.log_pdf(u, TAIL_DF)
    log_weights = log_joint + transformer.log_abs_det_jacobian(u) - log_proposal
    weights, posterior_weights = softmax(log_weights), softmax(mixture.log_pdf(u) - log_proposal)
    sampling_sd = math.sqrt(max(weights @ weights - 1 / N_DRAWS, 0))

    warnings = []
    for i in options.integer_vars:
        value = np.unique(x[:, i], return_inverse=True)[1]
        if (misfit := np.abs(np.bincount(value, weights - posterior_weights)).sum() / 2) > MAX_MISFIT:
            warnings.append(
                f"The posterior misplaces about {misfit:.0%} of the mass of integer variable {i}, which has "
                "few likely values. Use log_evidence and not the ELBO; for the posterior, use pyvbmc.infer."
            )
    return replace(
        outcome,
        log_evidence=float(log_sum_exp(log_weights)) - math.log(N_DRAWS),
        log_evidence_sd=math.hypot(outcome.log_evidence_sd, sampling_sd),
        warnings=(*outcome.warnings, *warnings),
    )
