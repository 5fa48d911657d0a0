"""A GP conditioned on data (Rasmussen & Williams, 2006, section 2.2).

With ``W`` the inverse Cholesky factor of the training covariance and ``k(x)`` the covariances between
``x`` and the n training points, the latent function has mean ``mean(x) + k(x) @ weights`` and
covariance ``k(x, x') - (W k(x)) @ (W k(x'))``. Test points ``X`` have shape (m, D).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dtrmm

from gpcore.linalg import add_to_diagonal, whitener
from gpcore.metric import distance_gradient, squared_distances
from gpcore.model import Data, Model, self_distances
from gpcore.types import Array

_CHUNK = 1 << 15  # Kernel entries computed at a time: few enough to stay in the processor's cache.
_LEAST_CHUNK_ROWS = 128
_LEAST_VARIANCE = 1e-16  # Relative to the signal's. Rounding could otherwise make a variance negative.


@dataclass(frozen=True, eq=False)
class Posterior:
    """Built by :func:`condition`. To store one, store its ``model`` and ``data``."""

    model: Model
    data: Data
    origin: Array
    """Subtracted from all embedded points, to keep distances precise."""
    Z: Array
    W: Array
    weights: Array

    def embed(self, X: Array) -> Array:
        """Return points in the space of ``Z``.

        Parameters
        ----------
        X : ndarray, shape (m, D)

        Returns
        -------
        ndarray, shape (m, F)
        """
        return self.model.metric.embed(X) - self.origin

    def prior_covariance(self, A: Array, B: Array) -> Array:
        """Return the prior covariance between two sets of embedded points.

        Parameters
        ----------
        A, B : ndarray, shapes (a, F) and (b, F)

        Returns
        -------
        ndarray, shape (a, b)
        """
        covariance = self.model.kernel(squared_distances(A, B))
        covariance *= self.model.signal_var
        return covariance

    def whiten(self, k: Array) -> Array:
        """Return ``k @ W.T``.

        Parameters
        ----------
        k : ndarray, shape (m, n)
            Prior covariances with the training points.

        Returns
        -------
        ndarray, shape (m, n)
        """
        return dtrmm(1.0, self.W, k.T, lower=True).T

    def _chunks(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the rows, with their correlations with the training points."""
        Z, size = self.embed(X), max(_LEAST_CHUNK_ROWS, _CHUNK // len(self.Z))
        for start in range(0, len(X), size):
            rows = slice(start, start + size)
            yield rows, self.model.kernel(squared_distances(Z[rows], self.Z))

    def mean(self, X: Array) -> Array:
        """Return the mean of the noiseless function.

        Parameters
        ----------
        X : ndarray, shape (m, D)

        Returns
        -------
        ndarray, shape (m,)
        """
        mean, weights = self.model.mean(X), self.model.signal_var * self.weights
        for rows, correlations in self._chunks(X):
            mean[rows] += correlations @ weights
        return mean

    def predict(self, X: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the noiseless function.

        Parameters
        ----------
        X : ndarray, shape (m, D)

        Returns
        -------
        mean, variance : ndarray, shape (m,)
        """
        mean, variance = self.model.mean(X), np.empty(len(X))
        for rows, correlations in self._chunks(X):
            k = self.model.signal_var * correlations
            mean[rows] += k @ self.weights
            variance[rows] = self.remaining_variance(self.whiten(k))
        return mean, variance

    def remaining_variance(self, white: Array) -> Array:
        """Return the variance of the noiseless function that the data leave unexplained.

        Parameters
        ----------
        white : ndarray, shape (m, n)
            What :meth:`whiten` returns for some points.

        Returns
        -------
        ndarray, shape (m,)
        """
        signal_var = self.model.signal_var
        return np.maximum(signal_var - np.einsum("ij,ij->i", white, white), _LEAST_VARIANCE * signal_var)

    def covariance(self, X: Array) -> Array:
        """Return the covariance of the noiseless function.

        Parameters
        ----------
        X : ndarray, shape (m, D)

        Returns
        -------
        ndarray, shape (m, m)
        """
        Z = self.embed(X)
        white = self.whiten(self.prior_covariance(Z, self.Z))
        return self.model.signal_var * self.model.kernel(self_distances(Z)) - white @ white.T

    def predict_with_gradients(self, X: Array) -> tuple[Array, Array, Array, Array]:
        """Return what :meth:`predict` does, and its gradients in the points.

        Parameters
        ----------
        X : ndarray, shape (m, D)

        Returns
        -------
        mean, variance : ndarray, shape (m,)
        mean_gradient, variance_gradient : ndarray, shape (m, D)
        """
        model, Z = self.model, self.embed(X)
        k, slope = (model.signal_var * part for part in model.kernel.with_slope(squared_distances(Z, self.Z)))
        white = self.whiten(k)
        wrt_mean = model.metric.pull_back(X, distance_gradient(slope * self.weights, Z, self.Z))
        wrt_variance = model.metric.pull_back(X, distance_gradient(-2 * slope * (white @ self.W), Z, self.Z))
        mean = model.mean(X) + k @ self.weights
        return mean, self.remaining_variance(white), model.mean.gradient(X) + wrt_mean, wrt_variance

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return the mean and variance, noise included, of each training value given the others."""
        variance = 1 / np.einsum("ij,ij->j", self.W, self.W)
        return self.data.y - self.weights * variance, variance

    def with_observation(self, x: Array, y: float, noise_var: float = 0.0) -> Posterior:
        """Return the posterior after one more observation, by a rank-one update in O(n**2).

        Parameters
        ----------
        x : ndarray, shape (D,)
        y, noise_var : float
            The value at ``x``, and its known noise variance.

        Returns
        -------
        Posterior
        """
        n, z = len(self.Z), self.embed(x[None])
        white = self.whiten(self.prior_covariance(z, self.Z))
        sd = np.sqrt(self.remaining_variance(white)[0] + self.model.total_noise_var(noise_var))
        W = np.zeros((n + 1, n + 1), order="F")
        W[:n, :n], W[n] = self.W, np.append(-white[0] @ self.W, 1) / sd
        weights = np.append(self.weights, 0) + W[n] * (y - self.mean(x[None])[0]) / sd
        known_noise = np.append(np.broadcast_to(self.data.noise_var, n), noise_var)
        data = Data(np.vstack([self.data.X, x]), np.append(self.data.y, y), known_noise)
        return replace(self, data=data, Z=np.vstack([self.Z, z]), W=W, weights=weights)


def condition(model: Model, data: Data) -> Posterior:
    """Condition a GP on data, with its hyperparameters as they are.

    Parameters
    ----------
    model : Model
    data : Data

    Returns
    -------
    Posterior

    Examples
    --------
    >>> from gpcore import Constant, Matern, Metric
    >>> model = Model(Matern(), Metric(np.eye(1)), Constant())
    >>> data = Data(X=np.array([[0.0], [1.0]]), y=np.array([2.0, 3.0]))
    >>> condition(model, data).mean(data.X).round(6).tolist()
    [2.0, 3.0]
    """
    Z = model.metric.embed(data.X)
    origin = Z.mean(axis=0)
    Z -= origin
    K = model.signal_var * model.kernel(self_distances(Z))
    add_to_diagonal(K, model.total_noise_var(data.noise_var))
    W = whitener(K)
    return Posterior(model, data, origin, Z, W, (W @ (data.y - model.mean(data.X))) @ W)


class Lookahead:
    """The variances among m candidates, as they will be once some of them have been observed.

    Variances do not depend on the values seen, so a whole batch can be chosen before it is evaluated.

    Parameters
    ----------
    posterior : Posterior
    candidates : ndarray, shape (m, D)
    n_watched : int
        The attribute ``covariance``, (n_watched, m), is between this many first candidates and all.
    """

    def __init__(self, posterior: Posterior, candidates: Array, n_watched: int = 0) -> None:
        self._posterior, self._Z = posterior, posterior.embed(candidates)
        k = posterior.prior_covariance(self._Z, posterior.Z)
        self.mean = posterior.model.mean(candidates) + k @ posterior.weights
        self._white = posterior.whiten(k)
        self._updates = np.empty((0, len(candidates)))
        self.variance = posterior.remaining_variance(self._white)
        self.covariance = self._covariance_with(slice(n_watched))

    def _covariance_with(self, rows: slice) -> Array:
        prior = self._posterior.prior_covariance(self._Z[rows], self._Z)
        return prior - self._white[rows] @ self._white.T

    def observe(self, index: int, noise_var: float = 0.0) -> None:
        """Update the variances for one more observation.

        Parameters
        ----------
        index : int
            The candidate that is observed.
        noise_var : float
            The known noise variance of its value.
        """
        model = self._posterior.model
        update = self._covariance_with(slice(index, index + 1))[0] - self._updates[:, index] @ self._updates
        update /= np.sqrt(self.variance[index] + model.total_noise_var(noise_var))
        self._updates = np.vstack([self._updates, update])
        self.variance = np.maximum(self.variance - update**2, _LEAST_VARIANCE * model.signal_var)
        self.covariance -= update[: len(self.covariance), None] * update
