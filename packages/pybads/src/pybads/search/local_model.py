"""The GP around the best point.

Its inputs are offsets ``V`` (n, D) from that point. Its outputs are the gaps ``d >= 0`` above the best
value, warped to ``t = s log(1 + d / s)`` so that neither the units nor a few huge values matter.
The constant mean and the amplitude have closed-form estimates, and are profiled out.
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from gpcore.likelihood import MarginalLikelihood
from gpcore.linalg import add_to_diagonal, whitener
from gpcore.means import Constant
from gpcore.metric import Metric
from gpcore.model import NUGGET, Data, Model
from gpcore.posterior import Posterior
from gpcore.types import Array
from pybads.search.shape import KERNEL, LocalShape

_LARGEST_EXPONENT = 100


class LocalModel:
    """A posterior over warped gaps, in units of the largest."""

    def __init__(self, shape: LocalShape, V: Array, gaps: Array) -> None:
        self.metric, self.knee = shape.metric, shape.knee(gaps)
        warped = np.log1p(gaps / self.knee)
        self._unit = float(warped.max()) or 1.0
        warped /= self._unit
        Z, noise = V @ shape.metric.T, math.exp(shape.log_noise)
        K = KERNEL(cdist(Z, Z, "sqeuclidean"))
        add_to_diagonal(K, noise + NUGGET)
        fit = MarginalLikelihood.profiled(whitener(K), warped)
        model = Model(KERNEL, Metric(shape.metric), Constant(fit.level), fit.variance, fit.variance * noise)
        W = fit.W / math.sqrt(fit.variance)
        self.posterior = Posterior(model, Data(V, warped), np.zeros(V.shape[1]), Z, W, fit.weights)

    def gap(self, warped: Array | float) -> Array:
        """Return the gaps that these outputs stand for. Below 0 the warp is taken as linear."""
        t = np.minimum(warped * self._unit, _LARGEST_EXPONENT)
        return self.knee * (np.expm1(np.maximum(t, 0)) + np.minimum(t, 0))

    def mean_gap(self, V: Array) -> Array:
        """Return the predicted gaps at offsets (m, D)."""
        return self.gap(self.posterior.mean(V))

    def lower_bound(self, V: Array, beta: float) -> Array:
        """Return the mean output less ``beta`` of its SDs."""
        mean, variance = self.posterior.predict(V)
        return mean - beta * np.sqrt(variance)

    @property
    def slope(self) -> float:
        """The gap for a unit of output, near the best value."""
        return self.knee * self._unit

    def gradient_and_hessian(self, v: Array) -> tuple[Array, Array]:
        """Return the derivatives of the mean output at offset ``v``, in the metric's coordinates."""
        posterior = self.posterior
        z = self.metric @ v - posterior.Z
        s, weights = np.einsum("ij,ij->i", z, z), posterior.model.signal_var * posterior.weights
        slopes = weights * KERNEL.with_slope(s)[1]
        hessian = 4 * (z.T * (weights * KERNEL.second_derivative(s))) @ z
        add_to_diagonal(hessian, 2 * slopes.sum())
        return 2 * slopes @ z, hessian
