"""Find the most probable ``r`` of the model, by Gauss-Newton steps with a line search.

Exact values leave a linearisation no room for its own error, and plain steps then diverge. So the values
get extra noise: some at the start, which fades, and some in proportion to their present misfit.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrs

from gpcore.linalg import cholesky
from gpcore.types import Array
from pyvbmc.engine.model import Linearisation, Weights, squared_norms

_MAX_STEPS, _LEAST_STEPS = 14, 3
_TOLERANCE = 1e-4  # On the squared step in r, relative to the squared length of r.
_FIRST_SLACK = 0.05  # The first extra noise SD, relative to the squared length of r.
_FADING = 0.3  # The share of that SD that is left after a step.
_MISFIT_SHARE = 0.1  # Of the squared misfit, added to the noise variance.
_STEP_LENGTHS = np.array([1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.03])


@dataclass(frozen=True, eq=False)
class ResidualEstimate:
    """Some weights, and the ``r`` (n, D) and ``h`` (n,) that they give at the training points."""

    weights: Weights
    r: Array
    h: Array

    def misfit(self, values: Array) -> Array:
        """Return the values less those of the model."""
        return values - self.h + squared_norms(self.r) / 2


def solve(
    at: Linearisation, correlations: Array, values: Array, noise_var: Array
) -> tuple[ResidualEstimate, Array]:
    """Return the posterior mean of the linearised model, and the Cholesky factor of its covariance."""
    factor = cholesky(at.observed_covariance(correlations, noise_var))
    a = dpotrs(factor, values - at.prior_mean(), lower=True)[0]
    weights = Weights(a[:, None] * at.amplitudes, a @ at.features)
    return ResidualEstimate(weights, *at.r_and_h(weights, at.inputs, correlations)), factor


def most_probable(
    start: Linearisation, correlations: Array, values: Array, noise_var: Array
) -> ResidualEstimate:
    """Return the estimate that the steps reach from ``start``."""
    slack = _FIRST_SLACK * (2 + squared_norms(start.r))
    estimate = solve(start, correlations, values, noise_var + slack**2)[0]
    for step in range(1, _MAX_STEPS + 1):
        slack *= _FADING
        variance = noise_var + slack**2 + _MISFIT_SHARE * estimate.misfit(values) ** 2
        proposal = solve(replace(start, r=estimate.r), correlations, values, variance)[0]
        distance = np.mean(squared_norms(proposal.r - estimate.r) / (2 + squared_norms(estimate.r)))
        estimate = _line_search(estimate, proposal, correlations, values, variance)
        if step >= _LEAST_STEPS and distance < _TOLERANCE:
            break
    return estimate


def _line_search(
    old: ResidualEstimate, new: ResidualEstimate, correlations: Array, values: Array, variance: Array
) -> ResidualEstimate:
    """Return the most probable estimate on the way from ``old`` to ``new``. The cost is a quartic."""
    t, (kernel, features) = _STEP_LENGTHS, old.weights
    d_kernel, d_features = new.weights.kernel - kernel, new.weights.features - features
    d_r, d_h, d_smooth = new.r - old.r, new.h - old.h, correlations @ d_kernel
    terms = [old.misfit(values), np.einsum("nd,nd->n", old.r, d_r) - d_h, squared_norms(d_r) / 2]
    costs = (t[:, None] ** np.arange(3) @ terms) ** 2 @ (1 / variance)
    costs += 2 * t * (np.vdot(d_smooth, kernel) + d_features @ features)
    costs += t**2 * (np.vdot(d_smooth, d_kernel) + d_features @ d_features)
    best = t[costs.argmin()]
    weights = Weights(kernel + best * d_kernel, features + best * d_features)
    return ResidualEstimate(weights, old.r + best * d_r, old.h + best * d_h)
