"""Random-effects model selection (Stephan et al., 2009; Rigoux et al., 2014).

Each of N groups follows one of K models, drawn with frequencies ``r ~ Dirichlet(1, ..., 1)``.
``log_evidence`` has shape (..., N, K), and the variational posterior of ``r`` is ``Dirichlet(alpha)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gpcore.types import Array

MAX_ITERATIONS = 10_000
N_NODES = 200  # Of the quadrature for the exceedance probabilities.


@dataclass(frozen=True, eq=False)
class Selection:
    """Each array has shape (..., K), but the risk, which has shape (...)."""

    frequency: Array
    """The expected share of the population that follows each model."""
    exceedance: Array
    """The probability that each model is the most frequent."""
    omnibus_risk: Array
    """The probability that all models are equally frequent, and any differences are chance."""
    protected_exceedance: Array


def select(log_evidence: Array) -> Selection:
    """Return the posterior over the models' frequencies."""
    log_evidence = log_evidence - log_evidence.max(axis=-1, keepdims=True)
    alpha, K = dirichlet_counts(log_evidence), log_evidence.shape[-1]
    equal_frequencies = (special.logsumexp(log_evidence, axis=-1) - np.log(K)).sum(axis=-1)
    risk = special.expit(equal_frequencies - free_energy(log_evidence, alpha))
    exceeds = exceedance(alpha)
    protected = exceeds + (1 / K - exceeds) * risk[..., None]
    return Selection(alpha / alpha.sum(axis=-1, keepdims=True), exceeds, risk, protected)


def dirichlet_counts(log_evidence: Array) -> Array:
    """Alternate between assigning the groups to models and counting them, until ``alpha`` settles."""
    evidence, alpha = special.softmax(log_evidence, axis=-1), np.ones_like(log_evidence[..., 0, :])
    for _ in range(MAX_ITERATIONS):
        weights = np.exp(special.digamma(alpha))
        totals = evidence @ weights[..., None]  # A group's assignment is evidence * weights / total.
        alpha, previous = 1 + weights * (np.swapaxes(1 / totals, -1, -2) @ evidence)[..., 0, :], alpha
        if np.abs(alpha - previous).max() < 1e-8:
            break
    return alpha


def free_energy(log_evidence: Array, alpha: Array) -> Array:
    """Return the lower bound on the log evidence for frequencies that differ."""
    total, K = alpha.sum(axis=-1), alpha.shape[-1]
    expected_log_r = special.digamma(alpha) - special.digamma(total)[..., None]
    fit = special.logsumexp(log_evidence + expected_log_r[..., None, :], axis=-1).sum(axis=-1)
    normalisers = special.gammaln(total) - special.gammaln(alpha).sum(axis=-1) - special.gammaln(K)
    return fit - normalisers - ((alpha - 1) * expected_log_r).sum(axis=-1)


def exceedance(alpha: Array) -> Array:
    """Return the probability that each entry of a Dirichlet vector is the largest.

    The entries are proportional to independent ``x_k ~ Gamma(alpha_k)``, so this is the integral of
    ``pdf_k(x) * prod_{j != k} cdf_j(x)``. In ``log x`` the trapezoid rule converges geometrically.
    """
    top = alpha.max(axis=-1)
    ends = np.log([special.gammaincinv(top, 1e-12), special.gammainccinv(top, 1e-12)])
    log_x = np.linspace(ends[0], ends[1], N_NODES)[..., None]
    cdfs = special.gammainc(alpha, np.exp(log_x))
    densities = np.exp(alpha * log_x - np.exp(log_x) - special.gammaln(alpha))
    integrals = (densities / cdfs * cdfs.prod(axis=-1, keepdims=True)).sum(axis=0)
    return integrals / integrals.sum(axis=-1, keepdims=True)
