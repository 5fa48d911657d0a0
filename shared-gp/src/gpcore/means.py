"""Prior mean functions of points ``X`` (n, D)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpcore.records import record
from gpcore.types import Array


class MeanFunction(Protocol):
    """What a GP needs of a prior mean."""

    def __call__(self, X: Array) -> Array:
        """Return the prior mean.

        Parameters
        ----------
        X : ndarray, shape (n, D)

        Returns
        -------
        ndarray, shape (n,)
        """

    def gradient(self, X: Array) -> Array:
        """Return the gradient in the points.

        Parameters
        ----------
        X : ndarray, shape (n, D)

        Returns
        -------
        ndarray, shape (n, D)
        """

    def parameter_gradients(self, X: Array, weights: Array) -> dict[str, Array]:
        """Return the gradient of ``weights @ m(X)`` in the hyperparameters.

        Parameters
        ----------
        X : ndarray, shape (n, D)
        weights : ndarray, shape (n,)

        Returns
        -------
        dict
            For each field, an array of its shape.
        """

    def expectations(self, means: Array, covariances: Array) -> Array:
        """Return the expected value under each of ``m`` Gaussians.

        Parameters
        ----------
        means : ndarray, shape (m, D)
        covariances : ndarray, shape (m, D, D)

        Returns
        -------
        ndarray, shape (m,)
        """


@record("gpcore.Constant")
@dataclass(frozen=True, eq=False)
class Constant(MeanFunction):
    """``m(x) = level``."""

    level: float = 0.0

    def __call__(self, X: Array) -> Array:
        return np.full(len(X), self.level, dtype=float)

    def gradient(self, X: Array) -> Array:
        return np.zeros(X.shape)

    def parameter_gradients(self, X: Array, weights: Array) -> dict[str, Array]:
        return {"level": weights.sum()}

    def expectations(self, means: Array, covariances: Array) -> Array:
        return self(means)


@record("gpcore.NegativeQuadratic")
@dataclass(frozen=True, eq=False)
class NegativeQuadratic(MeanFunction):
    """``m(x) = level - |curvature @ (x - centre)|**2 / 2``: the log of an unnormalised Gaussian."""

    level: float
    centre: Array
    curvature: Array
    """Shape (D, D). The Gaussian's precision is ``curvature.T @ curvature``."""

    def _whitened(self, X: Array) -> Array:
        return (X - self.centre) @ self.curvature.T

    def __call__(self, X: Array) -> Array:
        whitened = self._whitened(X)
        return self.level - 0.5 * np.einsum("ij,ij->i", whitened, whitened)

    def gradient(self, X: Array) -> Array:
        return -self._whitened(X) @ self.curvature

    def parameter_gradients(self, X: Array, weights: Array) -> dict[str, Array]:
        weighted = self._whitened(X).T * weights
        return {
            "level": weights.sum(),
            "centre": weighted.sum(axis=1) @ self.curvature,
            "curvature": -weighted @ (X - self.centre),
        }

    def expectations(self, means: Array, covariances: Array) -> Array:
        return self(means) - 0.5 * np.einsum("kij,ij->k", covariances, self.curvature.T @ self.curvature)


type Mean = Constant | NegativeQuadratic
