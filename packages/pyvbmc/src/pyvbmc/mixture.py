"""A mixture of Gaussians with full covariances, the form of every posterior that VBMC returns.

``q(u) = sum_k weights[k] * Normal(u; means[k], chols[k] @ chols[k].T)``, with K components in D
dimensions. Points are the rows of an (N, D) array.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import lgamma

import numpy as np

from gpcore.records import record
from gpcore.types import Array

BLOCK_SIZE = 2**16  # Numbers in a temporary array: bounds the memory and stays in the cache.


def log_sum_exp(terms: Array) -> Array:
    """Return ``log(sum(exp(terms)))`` over the first axis, several times faster than SciPy does."""
    top = terms.max(axis=0)
    shifted = terms - np.maximum(top, np.finfo(float).min)
    # The floor changes no sum, and spares exp its slow path for results that underflow.
    return top + np.log(np.exp(np.maximum(shifted, -100.0)).sum(axis=0))


def split_count(n: int, weights: Array, rng: np.random.Generator, balanced: bool) -> Array:
    """Share ``n`` draws among the weights, at random, or if ``balanced`` to within one of each share."""
    if not balanced:
        return rng.multinomial(n, weights / weights.sum())
    edges = np.floor(n * np.cumsum(weights[:-1]) + rng.random()).astype(int)
    return np.diff(np.minimum(edges, n), prepend=0, append=n)


@record("pyvbmc.GaussianMixture")
@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """A weighted sum of multivariate normal densities."""

    weights: Array
    """(K,), summing to 1."""
    means: Array
    """(K, D)."""
    chols: Array
    """(K, D, D): the lower Cholesky factors of the covariances."""

    @classmethod
    def single(cls, mean: Array, cov: Array) -> GaussianMixture:
        """Return the mixture whose only component has this mean and covariance."""
        return cls(np.ones(1), mean[None], np.linalg.cholesky(cov)[None])

    @property
    def n_components(self) -> int:
        """K."""
        return len(self.weights)

    @property
    def n_dims(self) -> int:
        """D."""
        return self.means.shape[1]

    @cached_property
    def covariances(self) -> Array:
        """(K, D, D)."""
        return self.chols @ self.chols.transpose(0, 2, 1)

    @cached_property
    def log_normalisers(self) -> Array:
        """(K,): the log density of each component at its own mean."""
        log_dets = np.log(np.diagonal(self.chols, axis1=1, axis2=2)).sum(axis=1)
        return -log_dets - 0.5 * self.n_dims * np.log(2 * np.pi)

    def moments(self) -> tuple[Array, Array]:
        """Return the exact mean (D,) and covariance (D, D)."""
        mean = self.weights @ self.means
        offsets = self.means - mean
        return mean, np.tensordot(self.weights, self.covariances, 1) + (offsets.T * self.weights) @ offsets

    def sample(
        self, n: int, rng: np.random.Generator, *, balanced: bool = False, df: float = np.inf
    ) -> tuple[Array, Array]:
        """Return ``n`` draws (n, D), in random order, and the component of each (n,).

        With ``balanced``, each component gives its share of the draws to within one. A finite
        ``df`` makes the components multivariate t.
        """
        draws = rng.standard_normal((n, self.n_dims))
        if np.isfinite(df):
            draws *= np.sqrt(df / rng.chisquare(df, (n, 1)))
        if not balanced and n * self.n_dims**2 <= BLOCK_SIZE // 4:  # The loop below would cost most.
            labels = self.weights[:-1].cumsum().searchsorted(rng.random(n), "right")
            return self.means[labels] + (self.chols[labels] @ draws[:, :, None])[:, :, 0], labels
        counts = split_count(n, self.weights, rng, balanced)
        blocks = np.split(draws, np.cumsum(counts)[:-1])
        for block, mean, chol in zip(blocks, self.means, self.chols, strict=True):
            np.add(block @ chol.T, mean, out=block)
        order = rng.permutation(n)
        return draws.take(order, axis=0), np.repeat(np.arange(self.n_components), counts)[order]

    def component_log_pdfs(self, points: Array) -> Array:
        """Return the log density of each component, without its weight, as (N, K)."""
        result = np.empty((len(points), self.n_components))
        for rows, whitened in self._whitened_blocks(points):
            result[rows] = self._log_kernels(whitened).T
        return result

    def log_pdf(self, points: Array, df: float = np.inf) -> Array:
        """Return the log density (N,). A finite ``df`` makes the components multivariate t."""
        result = np.empty(len(points))
        for rows, whitened in self._whitened_blocks(points):
            result[rows] = log_sum_exp(self._log_kernels(whitened, df) + self._log_weights)
        return result

    def log_pdf_and_gradient(self, points: Array) -> tuple[Array, Array]:
        """Return the log density (N,) and its gradient (N, D)."""
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        for rows, whitened in self._whitened_blocks(points):
            terms = self._log_kernels(whitened) + self._log_weights
            values[rows] = log_sum_exp(terms)
            whitened *= np.exp(terms - values[rows])[:, None]
            gradients[rows] = -whitened.reshape(len(self._whiteners), -1).T @ self._whiteners
        return values, gradients

    @cached_property
    def _log_weights(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.weights)[:, None]

    @cached_property
    def _whiteners(self) -> Array:
        """The inverse factors, stacked as (K * D, D) so that one product serves all components."""
        return np.linalg.inv(self.chols).reshape(-1, self.n_dims)

    def _whitened_blocks(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some rows of ``points`` at a time, in each component's own units, as (K, D, rows)."""
        centre = self.weights @ self.means
        offsets = self._whiteners.reshape(self.chols.shape) @ (self.means - centre)[:, :, None]
        step = max(BLOCK_SIZE // self.means.size, 64)
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            whitened = (self._whiteners @ (points[rows] - centre).T).reshape(*self.means.shape, -1)
            whitened -= offsets
            yield rows, whitened

    def _log_kernels(self, whitened: Array, df: float = np.inf) -> Array:
        distances = np.einsum("kdn,kdn->kn", whitened, whitened)
        if np.isinf(df):
            return self.log_normalisers[:, None] - 0.5 * distances
        power = (df + self.n_dims) / 2
        constant = lgamma(power) - lgamma(df / 2) - self.n_dims / 2 * np.log(df / 2)
        return self.log_normalisers[:, None] + constant - power * np.log1p(distances / df)
