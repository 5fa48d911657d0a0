"""The GP around the best point.

Its inputs are offsets ``V`` (n, D) from that point. Its outputs are the gaps ``d >= 0`` above the best
value, warped to ``t = s log(1 + d / s)`` so that neither the units nor a few huge values matter.
The constant mean and the amplitude have closed-form estimates, and are profiled out.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpcore.kernels import RationalQuadratic
from gpcore.linalg import add_to_diagonal, whitener
from gpcore.means import Constant
from gpcore.metric import Metric, distance_gradient
from gpcore.model import NUGGET, Data, Model, self_distances
from gpcore.posterior import Posterior, condition
from gpcore.priors import MatrixPrior
from gpcore.records import record
from gpcore.training import descend
from gpcore.types import Array

KERNEL = RationalQuadratic(alpha=1.0)
_METRIC_STEP = 0.28  # The prior SD of an update to each entry, for up to 5 variables.
_STEPS = 4
_KNEE, _KNEE_SD = 1.0, 4.0  # The prior on the log of the knee over the typical gap.
_ANISOTROPY_KEPT = 0.96  # At each update. Old directions must be able to fade.
_SPREAD_RANGE = (0.03, 15.0)  # Of the training points, in length scales.
_LOG_NOISE_RANGE = (-27.0, -2.0)


@record("gpcore.LocalShape")
@dataclass(frozen=True, eq=False)
class LocalShape:
    """The hyperparameters that carry over from one local model to the next."""

    metric: Array
    log_noise: float = _LOG_NOISE_RANGE[0]
    """Of the variance, relative to the signal's, that is left unexplained: ripples, steps and kinks."""
    log_knee: float | None = None
    """Of ``s``, the gap at which the warp turns from linear to logarithmic."""

    def knee(self, gaps: Array) -> float:
        """Return ``s``, kept within reach of the typical gap."""
        typical = _log_typical(gaps)
        log_knee = typical + _KNEE if self.log_knee is None else self.log_knee
        return float(np.exp(min(max(log_knee, typical - 6), typical + 8)))


def _log_typical(gaps: Array) -> float:
    positive = np.sort(gaps[gaps > 0])
    return float(np.log(positive[len(positive) // 2])) if len(positive) else 0.0


class LocalModel:
    """A posterior over warped gaps, in units of the largest."""

    def __init__(self, shape: LocalShape, V: Array, gaps: Array) -> None:
        self.knee = shape.knee(gaps)
        warped = np.log1p(gaps / self.knee)
        self._unit = warped.max() or 1.0
        unit_model = Model(KERNEL, Metric(shape.metric), Constant(), noise_var=np.exp(shape.log_noise))
        self.posterior = _profiled(condition(unit_model, Data(V, warped / self._unit)))

    def gap(self, warped: Array | float) -> Array:
        """Return the gaps that these outputs stand for. Below 0 the warp is taken as linear."""
        t = np.minimum(np.multiply(warped, self._unit), 100)
        return self.knee * np.where(t > 0, np.expm1(t), t)

    @property
    def slope(self) -> float:
        """The gap for a unit of output, near the best value."""
        return self.knee * self._unit

    def gradient_and_hessian(self, v: Array) -> tuple[Array, Array]:
        """Return the derivatives of the mean at offset ``v``, in the metric's coordinates."""
        posterior = self.posterior
        z = posterior.embed(v[None]) - posterior.Z
        s, weights = np.einsum("ij,ij->i", z, z), posterior.model.signal_var * posterior.weights
        slopes = weights * KERNEL.with_slope(s)[1]
        hessian = 4 * (z.T * (weights * KERNEL.second_derivative(s))) @ z
        add_to_diagonal(hessian, 2 * slopes.sum())
        return 2 * slopes @ z, hessian


def _estimate_level(W: Array, t: Array) -> tuple[float, Array]:
    """Return the generalised least-squares constant, and the whitened residuals."""
    white, ones = W @ t, W.sum(axis=1)
    level = ones @ white / (ones @ ones)
    return level, white - level * ones


def _profiled(unit: Posterior) -> Posterior:
    """Give a posterior of zero mean and unit amplitude the mean and the amplitude that fit best."""
    level, residuals = _estimate_level(unit.W, unit.data.y)
    variance = max(residuals @ residuals / len(residuals), 1e-30)
    model = Model(KERNEL, unit.model.metric, Constant(level), variance, variance * unit.model.noise_var)
    return replace(unit, model=model, W=unit.W / np.sqrt(variance), weights=residuals @ unit.W / variance)


class ShapeObjective:
    """The negative log posterior of a change of shape, with its gradient.

    The change ``w`` is a priori standard normal. It holds the steps of the log noise, the log knee and
    the metric's overall size, and then the metric's own offsets.
    """

    def __init__(self, shape: LocalShape, V: Array, gaps: Array) -> None:
        self._shape, self._V, self._gaps = shape, V, gaps
        self._log_knee, self._log_typical = np.log(shape.knee(gaps)), _log_typical(gaps)
        self._chart = MatrixPrior(shape.metric, axis_sd=1.0, shear_sd=1.0)
        D = V.shape[1]
        self._step = _METRIC_STEP * min(1, np.sqrt(5 / D))
        self.size = 3 + D * (D + 1) // 2

    def shape(self, w: Array) -> LocalShape:
        """Return the shape after the change ``w``."""
        metric = self._chart.value(self._step * w[3:]) * np.exp(0.5 * w[2])
        return LocalShape(metric, self._shape.log_noise + 2 * w[0], self._log_knee + w[1])

    def __call__(self, w: Array) -> tuple[float, Array]:
        shape, n = self.shape(w), len(self._gaps)
        ratios = self._gaps * np.exp(-self._log_knee - w[1])
        t, fractions = np.log1p(ratios), ratios / (1 + ratios)  # t is in units of the knee.
        Z = self._V @ shape.metric.T
        K, slope = KERNEL.with_slope(self_distances(Z))
        add_to_diagonal(K, np.exp(shape.log_noise) + NUGGET)
        W = whitener(K)
        residuals = _estimate_level(W, t)[1]
        variance, a = residuals @ residuals / n, residuals @ W
        knee_pull = (self._log_knee + w[1] - self._log_typical - _KNEE) / _KNEE_SD
        jacobian = n * w[1] + t.sum()
        value = n / 2 * np.log(variance) - np.log(W.diagonal()).sum() + jacobian + (w @ w + knee_pull**2) / 2

        twice_wrt_K = W.T @ W
        twice_wrt_K -= a[:, None] * (a / variance)
        slope *= twice_wrt_K
        wrt_metric = distance_gradient(slope, Z, Z).T @ self._V
        gradient = w.copy()
        gradient[0] += twice_wrt_K.trace() * np.exp(shape.log_noise)
        gradient[1] += n - a @ fractions / variance - fractions.sum() + knee_pull / _KNEE_SD
        gradient[2] += 0.5 * np.vdot(wrt_metric, shape.metric)
        gradient[3:] += (
            self._step * np.exp(0.5 * w[2]) * self._chart.pull_back(self._step * w[3:], wrt_metric)
        )
        return float(value), gradient


def learn_shape(shape: LocalShape, V: Array, gaps: Array) -> LocalShape:
    """Return the shape after a few steps up the marginal likelihood."""
    if not (gaps.any() and V.any()):
        return shape
    objective = ShapeObjective(shape, V, gaps)
    w = descend(objective, np.zeros(objective.size), np.full(objective.size, 2.0), _STEPS, tolerance=0.01)
    shape = objective.shape(w)
    # Keep the metric invertible, and its length scale within reach of the points' spread.
    _, scales, axes = np.linalg.svd(shape.metric)
    scales = scales**_ANISOTROPY_KEPT * np.exp((1 - _ANISOTROPY_KEPT) * np.log(scales).mean())
    spread = np.sqrt(np.mean((V @ shape.metric.T) ** 2) * V.shape[1]) + 1e-100
    scales = np.maximum(scales, 1e-6 * scales[0]) * np.clip(spread, *_SPREAD_RANGE) / spread
    log_noise = float(np.clip(shape.log_noise, *_LOG_NOISE_RANGE))
    return LocalShape(scales[:, None] * axes, log_noise, shape.log_knee)
