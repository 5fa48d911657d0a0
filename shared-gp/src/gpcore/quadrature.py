"""Bayesian quadrature: the GP's belief about the expectation of ``f`` under Gaussians.

For ``z ~ N(d, S)`` in the embedded space, with ``S`` of eigenvalues ``e`` and ``d`` given in its
eigenvectors, ``E[exp(-rate |z|**2 / 2)] = prod (1 + rate e)**-0.5 exp(-rate d**2 / (2 (1 + rate e)))``.
Every kernel is a mixture of such terms over the rate.
"""

import numpy as np

from gpcore.kernels import UNDERFLOW, Kernel
from gpcore.posterior import Posterior
from gpcore.types import Array


def integrate_components(posterior: Posterior, means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the GP's belief about the expectations of ``f`` under ``m`` Gaussians.

    Under the mixture with weights ``w``, the expectation has mean ``w @ mean`` and variance ``w @ covariance
    @ w``.

    Parameters
    ----------
    posterior : Posterior
        Its metric must have no periodic axes.
    means : ndarray, shape (m, D)
    covariances : ndarray, shape (m, D, D)

    Returns
    -------
    mean : ndarray, shape (m,)
    covariance : ndarray, shape (m, m)
    """
    model = posterior.model
    if model.metric.periods is not None:
        raise ValueError("Quadrature under Gaussians needs a metric without periodic axes.")
    centres = posterior.embed(means)
    spreads = model.metric.matrix @ covariances @ model.metric.matrix.T
    k = model.signal_var * _expected_kernel(model.kernel, centres[:, None] - posterior.Z, spreads)

    i, j = np.triu_indices(len(means))
    prior = np.empty((len(means), len(means)))
    gaps = (centres[i] - centres[j])[:, None]
    prior[i, j] = prior[j, i] = _expected_kernel(model.kernel, gaps, spreads[i] + spreads[j])[:, 0]

    white = posterior.whiten(k)
    mean = model.mean.expectations(means, covariances) + k @ posterior.weights
    return mean, model.signal_var * prior - white @ white.T


def _expected_kernel(kernel: Kernel, gaps: Array, spreads: Array) -> Array:
    """Return ``E[k(|z|**2)]`` (K, n) for ``z ~ N(gaps[k, i], spreads[k])``."""
    rates, weights = kernel.rates()
    eigenvalues, eigenvectors = np.linalg.eigh(spreads)
    stretch = 1 + np.maximum(eigenvalues, 0)[:, :, None] * rates  # (K, D, n_rates)
    exponent = (gaps @ eigenvectors) ** 2 @ (rates / stretch) + np.log(stretch).sum(axis=1)[:, None]
    return np.exp(-0.5 * np.minimum(exponent, 2 * UNDERFLOW)) @ weights
