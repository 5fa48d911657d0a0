"""Distances between two posteriors, or between a posterior and draws, in the user's coordinates."""

import numpy as np

from gpcore.types import Array
from pyvbmc.posterior_density import PosteriorDensity
from pyvbmc.summaries import marginal_cdfs

N_EDGES = 400  # From each posterior. Only the few bins in which the densities cross add any error.


def kl(p: PosteriorDensity, q: PosteriorDensity, n: int, rng: np.random.Generator) -> float:
    """Estimate ``KL(p, q)`` from ``n`` draws. It is infinite if ``p`` has mass outside ``q``'s bounds."""
    x = _draw(p, n, rng)
    return max(float(np.mean(p.log_pdf(x) - q.log_pdf(x))), 0.0)


def sample_moments(samples: Array) -> tuple[Array, Array]:
    """Return the mean (1, D) and covariance (D, D) of the rows."""
    return samples.mean(axis=0, keepdims=True), np.atleast_2d(np.cov(samples.T))


def gaussian_kl(p: tuple[Array, Array], q: tuple[Array, Array], columns: Array) -> Array:
    """Return ``[KL(p, q), KL(q, p)]`` over some ``columns``, for Gaussians given as (mean, covariance)."""
    block = np.ix_(columns, columns)
    whiten = np.linalg.inv(np.linalg.cholesky(p[1][block]))
    variances, axes = np.linalg.eigh(whiten @ q[1][block] @ whiten.T)  # Of q, where p is standard.
    if variances.min() <= 0:
        return np.full(2, np.inf)
    squares = (axes.T @ whiten @ (q[0] - p[0])[0, columns]) ** 2
    twice = [(1 + squares) / variances + np.log(variances), variances + squares - np.log(variances)]
    return np.maximum(np.sum(np.subtract(twice, 1), axis=1) / 2, 0)


def marginal_tv(p: PosteriorDensity, q: PosteriorDensity) -> Array:
    """Return the total variation distance between the marginals (D,), from their exact distributions."""
    rng = np.random.default_rng(0)
    edges = np.sort(np.vstack([_draw(p, N_EDGES, rng), _draw(q, N_EDGES, rng)]), axis=0)
    return _binned_tv(_cdfs(p, edges), _cdfs(q, edges))


def sample_tv(p: PosteriorDensity, samples: Array) -> Array:
    """Return the total variation distance between the marginals of ``p`` and of draws (D,).

    Bins hold equal shares of both distributions together. Their number grows as the cube root of
    the number of draws, which balances counting noise against lost detail.
    """
    n = len(samples)
    pooled = np.sort(np.vstack([samples, _draw(p, n, np.random.default_rng(0))]), axis=0)
    half = max(round(n ** (1 / 3) / 2), 2)
    edges = pooled[np.arange(1, 2 * half) * n // half - 1]
    return _binned_tv(_cdfs(p, edges), np.array([np.mean(samples <= edge, axis=0) for edge in edges]))


def _binned_tv(cdfs: Array, other_cdfs: Array) -> Array:
    return np.abs(np.diff(cdfs - other_cdfs, axis=0, prepend=0, append=0)).sum(axis=0) / 2


def _cdfs(p: PosteriorDensity, x: Array) -> Array:
    return marginal_cdfs(p.mixture, p.parameter_transformer, x)


def _draw(p: PosteriorDensity, n: int, rng: np.random.Generator) -> Array:
    return p.parameter_transformer.inverse(p.mixture.sample(n, rng, balanced=True)[0])
