"""The marginal likelihood of a GP's values, given the inverse Cholesky factor ``W`` of a kernel matrix ``K``.

The values are ``y ~ N(level, variance * K)``. With ``r = W (y - level)``::

    -log p(y) = (r @ r / variance + n log(2 pi variance)) / 2 - sum(log(diag(W)))
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpcore.types import Array

_LEAST_VARIANCE = 1e-30  # Constant values would have none.


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """``-log p(y)`` and its gradients. Make one with :meth:`of_residuals` or :meth:`profiled`."""

    W: Array
    whitened: Array
    """``r``, of shape (n,)."""
    level: float = 0.0
    variance: float = 1.0

    @classmethod
    def of_residuals(cls, W: Array, residuals: Array) -> MarginalLikelihood:
        """Return the likelihood of residuals whose mean is 0 and whose covariance is ``K`` itself."""
        return cls(W, W @ residuals)

    @classmethod
    def profiled(cls, W: Array, y: Array) -> MarginalLikelihood:
        """Return the likelihood at the level and the variance that maximise it, which have closed forms."""
        whitened, ones = W @ y, W.sum(axis=1)
        level = ones @ whitened / (ones @ ones)
        whitened -= level * ones
        return cls(W, whitened, level, max(whitened @ whitened / len(y), _LEAST_VARIANCE))

    @property
    def value(self) -> float:
        """``-log p(y)``."""
        r, log_scale = self.whitened, np.log(2 * np.pi * self.variance)
        return float((r @ r / self.variance + len(r) * log_scale) / 2 - np.log(self.W.diagonal()).sum())

    @cached_property
    def weights(self) -> Array:
        """``inv(variance * K) (y - level)``: the weights of the posterior mean, and the gradient in ``y``."""
        return self.whitened @ self.W / self.variance

    def twice_gradient(self) -> Array:
        """Return twice the gradient of ``value`` in ``K``, as a new (n, n) array."""
        twice = self.W.T @ self.W
        twice -= self.weights[:, None] * (self.variance * self.weights)
        return twice
