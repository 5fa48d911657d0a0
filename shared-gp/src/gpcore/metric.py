"""Distances between points.

A metric embeds points ``X`` (n, D) as ``Z = features(X) @ matrix.T``, and measures Euclidean distance
there. The features are the coordinates, except that a periodic axis becomes two: a point on a circle
whose circumference is the period. So there are ``F = D + (number of periodic axes)`` features.
"""

from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.types import Array


@record("gpcore.Metric")
@dataclass(frozen=True, eq=False)
class Metric:
    """A linear map of the features. A diagonal ``matrix`` holds inverse length scales."""

    matrix: Array
    """Shape (F, F)."""
    periods: Array | None = None
    """Shape (D,), infinite for the axes that are not periodic."""

    def axes(self) -> Array:
        """Return the axis that each feature comes from, shape (F,)."""
        if self.periods is None:
            return np.arange(len(self.matrix))
        return feature_axes(self.periods)

    def features(self, X: Array) -> Array:
        """Return the features. Each circle's sine takes the place of its axis.

        Parameters
        ----------
        X : ndarray, shape (n, D)

        Returns
        -------
        ndarray, shape (n, F)
        """
        if self.periods is None:
            return X
        periodic, radius = self._circles(self.periods)
        angles = X[:, periodic] / radius
        features = np.hstack([X, radius * np.cos(angles)])
        features[:, periodic] = radius * np.sin(angles)
        return features

    def embed(self, X: Array) -> Array:
        """Return the points ``Z``, among which distance is Euclidean.

        Parameters
        ----------
        X : ndarray, shape (n, D)

        Returns
        -------
        ndarray, shape (n, F)
        """
        return self.features(X) @ self.matrix.T

    def pull_back(self, X: Array, wrt_Z: Array) -> Array:
        """Turn gradients in ``Z`` into gradients in ``X``.

        Parameters
        ----------
        X : ndarray, shape (n, D)
        wrt_Z : ndarray, shape (n, F)

        Returns
        -------
        ndarray, shape (n, D)
        """
        wrt_features = wrt_Z @ self.matrix
        if self.periods is None:
            return wrt_features
        periodic, radius = self._circles(self.periods)
        angles = X[:, periodic] / radius
        wrt_X, wrt_cosines = np.hsplit(wrt_features, [X.shape[1]])
        wrt_X[:, periodic] = wrt_X[:, periodic] * np.cos(angles) - wrt_cosines * np.sin(angles)
        return wrt_X

    @staticmethod
    def _circles(periods: Array) -> tuple[Array, Array]:
        periodic = np.flatnonzero(np.isfinite(periods))
        return periodic, periods[periodic] / (2 * np.pi)


def feature_axes(periods: Array) -> Array:
    """Return the axis behind each feature, given the periods of all axes."""
    return np.concatenate([np.arange(len(periods)), np.flatnonzero(np.isfinite(periods))])


def squared_distances(A: Array, B: Array) -> Array:
    """Return ``|a - b|**2`` for all pairs of rows, shape (len(A), len(B)), by one matrix product.

    The rounding error grows with the squared norms, so the points should lie around the origin.
    """
    F = A.shape[1]
    left, right = np.ones((len(A), F + 2)), np.ones((len(B), F + 2))
    left[:, :F], left[:, F] = A, np.einsum("ij,ij->i", A, A)
    right[:, :F], right[:, F + 1] = -2 * B, np.einsum("ij,ij->i", B, B)
    s = left @ right.T
    return np.abs(s, out=s)


def distance_gradient(weights: Array, A: Array, B: Array) -> Array:
    """Return the gradient of ``sum(weights * squared_distances(A, B))`` in ``A``."""
    return 2 * (weights.sum(axis=1)[:, None] * A - weights @ B)
