"""Moments, marginals and the mode of a Gaussian mixture, seen in the user's coordinates.

Each user variable is a monotone function of one internal variable, so one-dimensional integrals
give the moments and marginals without Monte Carlo error.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import factorial, ndtr, roots_hermitenorm

from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer

N_NODES = 120  # Of the Gauss-Hermite quadrature along each variable.
N_MODE_CANDIDATES = 2000


def user_moments(mixture: GaussianMixture, transformer: ParameterTransformer) -> tuple[Array, Array]:
    """Return the mean (D,) and covariance (D, D) of ``transformer.inverse(u)`` under the mixture.

    Within a component, expand each variable in orthonormal Hermite polynomials of its standardised
    internal coordinate, with coefficients ``a``. By Mehler's formula, two variables whose internal
    correlation is ``rho`` have the covariance ``sum_{n >= 1} a_n a'_n rho**n``.
    """
    nodes, node_weights = roots_hermitenorm(N_NODES)
    basis = np.polynomial.hermite_e.hermevander(nodes, N_NODES - 1) / np.sqrt(factorial(np.arange(N_NODES)))
    sds = _component_sds(mixture)
    origin = transformer.inverse(mixture.weights @ mixture.means)  # Subtracted, so offsets cost no digits.
    values = transformer.inverse(mixture.means + nodes[:, None, None] * sds) - origin
    coefficients = np.tensordot(basis.T * node_weights / node_weights.sum(), values, 1)
    coefficients = coefficients[..., transformer.free]  # (order, K, free variable)

    correlations = mixture.covariances / (sds[:, :, None] * sds[:, None, :])
    within = np.zeros_like(correlations)
    for a in coefficients[:0:-1]:  # Horner's rule.
        within = (within + a[:, :, None] * a[:, None, :]) * correlations
    shift = mixture.weights @ coefficients[0]
    offsets = coefficients[0] - shift
    between = (offsets.T * mixture.weights) @ offsets

    cov = np.zeros((transformer.D, transformer.D))
    cov[np.ix_(transformer.free, transformer.free)] = np.tensordot(mixture.weights, within, 1) + between
    origin[transformer.free] += shift
    return origin, cov


def marginal_cdfs(mixture: GaussianMixture, transformer: ParameterTransformer, x: Array) -> Array:
    """Return the probability that each variable is at most its entry in each row of ``x`` (n, D)."""
    scores = (transformer(x)[:, None] - mixture.means) / _component_sds(mixture)
    cdfs = (x >= transformer.lb_orig).astype(float)  # The step of a fixed variable.
    cdfs[:, transformer.free] = mixture.weights @ ndtr(scores)
    return np.where(x >= transformer.ub_orig, 1, np.where(x < transformer.lb_orig, 0, cdfs))


def find_mode(mixture: GaussianMixture, transformer: ParameterTransformer, n_starts: int) -> Array:
    """Return the point (D,) where the density of ``transformer.inverse(u)`` is highest.

    The search stays within the range of many draws. Beyond it, the Jacobian can make the density
    grow without limit towards a bound, where there is no mass to speak of.
    """
    draws = mixture.sample(N_MODE_CANDIDATES, np.random.default_rng(0), balanced=True)[0]
    unit = np.exp(mixture.weights @ np.log(_component_sds(mixture)))
    bounds = np.column_stack([draws.min(axis=0), draws.max(axis=0)]) / unit[:, None]

    def best(points: Array, n: int) -> Array:
        return points[np.argsort(transformer.log_abs_det_jacobian(points) - mixture.log_pdf(points))[:n]]

    def loss(scaled: Array) -> tuple[float, Array]:
        u = scaled * unit
        (value,), (gradient,) = mixture.log_pdf_and_gradient(u[None])
        log_jacobian, slope = transformer.log_abs_det_jacobian(u), transformer.log_jacobian_gradient(u)
        return log_jacobian - value, (slope - gradient) * unit

    starts = np.vstack([best(mixture.means, n_starts), best(draws, 1)]) / unit
    climbs = [
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12) for start in starts
    ]
    return transformer.inverse(min(climbs, key=lambda climb: climb.fun).x * unit)


def _component_sds(mixture: GaussianMixture) -> Array:
    return np.linalg.norm(mixture.chols, axis=2)
