"""Learning the local GP's hyperparameters: a few steps up the marginal likelihood from their last values.

The metric ``A`` changes to ``diag(exp(a)) (I + S) A``, where ``S`` is zero on and above its diagonal. All
changes have independent normal priors, so the shape drifts as the search moves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from gpcore.kernels import RationalQuadratic
from gpcore.likelihood import MarginalLikelihood
from gpcore.linalg import add_to_diagonal, whitener
from gpcore.metric import distance_gradient
from gpcore.model import NUGGET
from gpcore.records import record
from gpcore.types import Array

KERNEL = RationalQuadratic(alpha=1.0)
_METRIC_SD, _FULL_SD_AXES = 0.28, 5  # The prior SD of a change to each entry, and up to how many variables.
_SIZE_SD = 0.5  # The same for the log of the metric's overall size.
_KNEE_SD = 4.0  # The prior SD of the log of the knee over the typical gap.
_KNEE_RANGE = (-6.0, 8.0)  # The limits of that log.
_LOG_NOISE_RANGE = (-27.0, -2.0)
_N_TRIALS, _LARGEST_CHANGE = 5, 2.0  # Steps of an update, and how many prior SDs it may go.
_LEAST_GAIN = 0.1  # In log posterior density. A step that promises less is not tried.
_ANISOTROPY_KEPT = 0.96  # At each update. Old directions must be able to fade.
_SPREAD_RANGE = (0.03, 15.0)  # Of the training points, in length scales.
_MAX_CONDITION = 1e6


@record("gpcore.LocalShape")
@dataclass(frozen=True, eq=False)
class LocalShape:
    """The hyperparameters that carry over from one local model to the next."""

    metric: Array
    log_noise: float = _LOG_NOISE_RANGE[0]
    """Of the variance, relative to the signal's, that is left unexplained: ripples, steps and kinks."""
    log_knee: float | None = None
    """Of ``s``, the gap at which the warp turns from linear to logarithmic."""

    @cached_property
    def size(self) -> float:
        """The geometric mean of the metric's scales."""
        return math.exp(np.linalg.slogdet(self.metric)[1] / len(self.metric))

    @cached_property
    def to_round(self) -> Array:
        """``V @ to_round`` are *round* coordinates: the metric's, scaled to keep volumes."""
        return self.metric.T / self.size

    @cached_property
    def from_round(self) -> Array:
        """The inverse of ``to_round``."""
        return np.linalg.inv(self.to_round)

    def knee(self, gaps: Array) -> float:
        """Return ``s``, kept within reach of the typical gap."""
        typical = _log_typical(gaps)
        excess = 0.0 if self.log_knee is None else self.log_knee - typical
        return math.exp(typical + min(max(excess, _KNEE_RANGE[0]), _KNEE_RANGE[1]))


def _log_typical(gaps: Array) -> float:
    positive = np.sort(gaps[gaps > 0])
    return math.log(positive[len(positive) // 2]) if len(positive) else 0.0


class ShapeObjective:
    """The negative log posterior of a change of shape, with its gradient.

    The change ``w`` is a priori standard normal. It holds the steps of the log noise, the log knee and
    the metric's overall size, and then the lower triangle that has ``a`` on its diagonal and ``S`` below.
    """

    def __init__(self, shape: LocalShape, V: Array, gaps: Array) -> None:
        D, knee = V.shape[1], shape.knee(gaps)
        self._shape, self._Z, self._ratios = shape, V @ shape.metric.T, gaps / knee
        self._log_knee, self._log_typical = math.log(knee), _log_typical(gaps)
        self._sd = _METRIC_SD * min(1, math.sqrt(_FULL_SD_AXES / D))
        self._triangle = np.tri(D, dtype=bool)
        self.size = 3 + D * (D + 1) // 2

    def _change(self, w: Array) -> tuple[Array, Array]:
        """Return the matrix that multiplies the metric, and its diagonal as a column."""
        shear = np.zeros(self._triangle.shape)
        shear[self._triangle] = self._sd * w[3:]
        scales = np.exp(shear.diagonal() + _SIZE_SD * w[2])[:, None]
        shear.flat[:: len(shear) + 1] = 1
        return scales * shear, scales

    def shape(self, w: Array) -> LocalShape:
        """Return the shape after the change ``w``."""
        metric = self._change(w)[0] @ self._shape.metric
        return LocalShape(metric, self._shape.log_noise + w[0], self._log_knee + w[1])

    def __call__(self, w: Array) -> tuple[float, Array]:
        (change, scales), n = self._change(w), len(self._Z)
        ratios, noise = self._ratios * math.exp(-w[1]), math.exp(self._shape.log_noise + w[0])
        warped, fractions = np.log1p(ratios), ratios / (1 + ratios)  # In units of the knee.
        Z = self._Z @ change.T
        K, slope = KERNEL.with_slope(cdist(Z, Z, "sqeuclidean"))
        add_to_diagonal(K, noise + NUGGET)
        likelihood = MarginalLikelihood.profiled(whitener(K), warped)
        knee_excess = (self._log_knee + w[1] - self._log_typical) / _KNEE_SD
        log_jacobian = n * w[1] + warped.sum()
        value = likelihood.value + log_jacobian + (w @ w + knee_excess**2) / 2

        twice_wrt_K = likelihood.twice_gradient()
        slope *= twice_wrt_K
        wrt_change = distance_gradient(slope, Z, Z).T @ self._Z
        wrt_log_scales = (wrt_change * change).sum(axis=1)
        wrt_triangle = wrt_change * scales
        wrt_triangle.flat[:: len(change) + 1] = wrt_log_scales
        gradient = w.copy()
        gradient[0] += twice_wrt_K.trace() * noise / 2
        gradient[1] += n - (likelihood.weights + 1) @ fractions + knee_excess / _KNEE_SD
        gradient[2] += _SIZE_SD * wrt_log_scales.sum()
        gradient[3:] += self._sd * wrt_triangle[self._triangle]
        return float(value), gradient


def learn_shape(shape: LocalShape, V: Array, gaps: Array) -> LocalShape:
    """Return the shape after one update."""
    if not (gaps.any() and V.any()):
        return shape
    objective = ShapeObjective(shape, V, gaps)
    shape = objective.shape(_descend(objective, objective.size))
    # Keep the metric invertible, and its length scale within reach of the points' spread.
    _, scales, axes = np.linalg.svd(shape.metric)
    scales = scales**_ANISOTROPY_KEPT * math.exp((1 - _ANISOTROPY_KEPT) * np.log(scales).sum() / len(scales))
    spread = float(np.linalg.norm(V @ shape.metric.T)) / math.sqrt(len(V)) + 1e-100
    scales = np.maximum(scales, scales[0] / _MAX_CONDITION) * (_clip(spread, _SPREAD_RANGE) / spread)
    return LocalShape(scales[:, None] * axes, _clip(shape.log_noise, _LOG_NOISE_RANGE), shape.log_knee)


def _clip(value: float, limits: tuple[float, float]) -> float:
    return float(min(max(value, limits[0]), limits[1]))


def _descend(objective: Callable[[Array], tuple[float, Array]], size: int) -> Array:
    """Return the best of a few L-BFGS trials from 0 (Nocedal & Wright, 2006, algorithm 7.4).

    There is no line search, since a trial that fails measures curvature too. SciPy's L-BFGS-B would spend
    nearly as long on its own as on so few, small evaluations.
    """
    w, pairs, stride = np.zeros(size), list[tuple[Array, Array, float]](), 1.0
    value, gradient = objective(w)
    for _ in range(_N_TRIALS):
        step, alphas, scale = -gradient, [], 1 / max(1.0, math.sqrt(gradient @ gradient))
        for s, y, curvature in reversed(pairs):
            alphas.append(s @ step / curvature)
            step = step - alphas[-1] * y
        step = step * (pairs[-1][2] / (pairs[-1][1] @ pairs[-1][1]) if pairs else scale)
        for s, y, curvature in pairs:
            step += (alphas.pop() - y @ step / curvature) * s
        if -(step @ gradient) < _LEAST_GAIN:
            break
        trial = np.minimum(np.maximum(w + stride * step, -_LARGEST_CHANGE), _LARGEST_CHANGE)
        trial_value, trial_gradient = objective(trial)
        s, y = trial - w, trial_gradient - gradient
        if (curvature := float(s @ y)) > 1e-10:
            pairs.append((s, y, curvature))
        if trial_value < value:
            w, value, gradient, stride = trial, trial_value, trial_gradient, 1.0
        else:
            stride /= 2
    return w
