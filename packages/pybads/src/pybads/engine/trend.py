"""The GP of the trend beneath a noisy target: a quadratic, plus whatever departs from it.

A *height* ``h`` is a value less the ``floor``, in noise SDs. The GP describes the warped heights
``knee * asinh(h / knee)``, which are linear below the knee and logarithmic above it. Without the warp, the
steep sides of a flat valley would pass for variation everywhere, and the GP would invent deep minima.
Noise of one size on the warped heights is additive below the knee, and multiplicative above it.

Priors are set in the *frame*: coordinates in which the height is about half the squared distance.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpcore import Constant, Data, LogNormal, MatrixPrior, Metric, Model, Normal, PointPrior
from gpcore.blackbox import Evaluations
from gpcore.kernels import RationalQuadratic
from gpcore.model import neg_log_marginal_likelihood
from gpcore.noise import pooled_variances
from gpcore.posterior import Posterior, condition
from gpcore.priors import Prior
from gpcore.records import record
from gpcore.training import train
from gpcore.types import Array
from gpcore.walls import behind_wall
from pybads.search import Domain

_KERNEL = RationalQuadratic(1.0)
_MAX_POINTS = 500  # The nearest in the frame. More would cost too much time.
_MAX_HEIGHT = 1000.0  # Points that are, or should be, higher than this say nothing about the minimum.
_LEAST_SUPPLIED_SD = 0.3  # In noise SDs. The trend is not exact, so no value is trusted more than this.
_OUTLIER = 4.0  # A leave-one-out residual beyond this many SDs is discounted.
_DENSE = 2.0  # It is judged only where its variance is under this multiple of the noise's.
_TRAINING_STEPS = 12  # Each training goes on from the last, so it need not converge.

_LEAST_KNEE = 50.0
_KNEE_EXCESS = LogNormal(50.0, 1.5, step=0.3)
# The quadratic is a point estimate, so even where it fits well the kernel must stand for its uncertainty.
_SIGNAL_VAR = LogNormal(3000.0, 0.6)
_LENGTH = 2.0  # The prior median of the kernel's length scale, in the frame and for each axis.
_CURVATURE_SD, _METRIC_SD = 1.0, 0.3  # The prior SDs of each matrix's log scales and shears.
_LEVEL_SD = 15.0
_CENTRE_SD = 2.0  # In the frame.


def heights_of(y: Array, floor: float, noise_sd: float) -> Array:
    """Return how many noise SDs the values lie above the floor, capped so that their squares are finite."""
    with np.errstate(over="ignore"):
        return np.minimum((y - floor) / noise_sd, 1e100)


def warp(heights: Array, knee: float) -> Array:
    """Compress the heights above the knee."""
    return knee * np.arcsinh(heights / knee)


def unwarp(warped: Array, knee: float) -> Array:
    """Invert :func:`warp`."""
    with np.errstate(over="ignore"):
        return knee * np.sinh(warped / knee)


def _warp_wrt_knee(heights: Array, knee: float) -> Array:
    return np.arcsinh(heights / knee) - heights / np.hypot(knee, heights)


@record("pybads.WarpedQuadratic")
@dataclass(frozen=True, eq=False, kw_only=True)
class WarpedQuadratic(Constant):
    """``m(x) = level + warp(|curvature @ (x - centre)|**2 / 2)``, which fits a quadratic at any knee."""

    centre: Array
    curvature: Array
    knee_excess: float

    @property
    def knee(self) -> float:
        return _LEAST_KNEE + self.knee_excess

    def _quadratic(self, X: Array) -> tuple[Array, Array]:
        """Return the whitened offsets, and the heights before the warp."""
        whitened = (X - self.centre) @ self.curvature.T
        return whitened, 0.5 * np.einsum("ij,ij->i", whitened, whitened)

    def __call__(self, X: Array) -> Array:
        return self.level + warp(self._quadratic(X)[1], self.knee)

    def gradient(self, X: Array) -> Array:
        whitened, heights = self._quadratic(X)
        return whitened @ self.curvature / np.hypot(1, heights / self.knee)[:, None]

    def parameter_gradients(self, X: Array, weights: Array) -> dict[str, Array]:
        whitened, heights = self._quadratic(X)
        weighted = whitened.T * (weights / np.hypot(1, heights / self.knee))
        return {
            "level": weights.sum(),
            "centre": -weighted.sum(axis=1) @ self.curvature,
            "curvature": weighted @ (X - self.centre),
            "knee_excess": weights @ _warp_wrt_knee(heights, self.knee),
        }


def knee_of(model: Model) -> float:
    """Return the knee of a trend's model."""
    assert isinstance(model.mean, WarpedQuadratic)
    return model.mean.knee


def warped_loss(model: Model, data: Data) -> tuple[float, dict[str, Array]]:
    """Return the negative log likelihood of unwarped heights, Jacobian included, and its gradients."""
    knee = knee_of(model)
    value, gradients = neg_log_marginal_likelihood(model, replace(data, y=warp(data.y, knee)))
    squares = (data.y / knee) ** 2
    jacobian_wrt_knee = -np.sum(squares / (1 + squares)) / knee
    gradients["knee_excess"] += gradients["y"] @ _warp_wrt_knee(data.y, knee) + jacobian_wrt_knee
    return value + 0.5 * float(np.log1p(squares).sum()), gradients


def robust_posterior(model: Model, data: Data) -> Posterior:
    """Condition on heights, and give each outlier just enough extra noise to make it plausible."""
    data = replace(data, y=warp(data.y, knee_of(model)))
    posterior, extra = condition(model, data), np.zeros(len(data.y))
    for _ in range(2):  # An outlier makes its neighbours look like outliers; the second pass clears them.
        mean, variance = posterior.leave_one_out()
        variance = np.maximum(variance - extra, 0)
        # Where the model is less sure than a value, it is as likely to be the model that errs.
        can_judge = variance < _DENSE * model.total_noise_var(data.noise_var)
        extra = can_judge * np.maximum((data.y - mean) ** 2 - _OUTLIER**2 * variance, 0)
        if extra.any() or posterior.data is not data:
            posterior = condition(model, replace(data, noise_var=data.noise_var + extra))
    return posterior


@record("pybads.Trend")
@dataclass(frozen=True, eq=False)
class Trend:
    """The hyperparameters, and the units and the frame in which they are given."""

    model: Model
    frame: Array
    """(D, D): maps offsets to the frame's coordinates."""
    floor: float
    noise_sd: float

    @classmethod
    def guess(cls, centre: Array, frame: Array, floor: float, noise_sd: float) -> Trend:
        """Return the prior's mode."""
        mean = WarpedQuadratic(centre=centre, curvature=frame, knee_excess=_KNEE_EXCESS.median)
        metric = Metric(frame / (_LENGTH * np.sqrt(len(centre))))
        return cls(Model(_KERNEL, metric, mean, _SIGNAL_VAR.median, 1.0), frame, floor, noise_sd)

    def split(self, data: Evaluations, centre: Array, domain: Domain) -> tuple[Data, Array]:
        """Return the points to fit with their heights, and those behind a wall. Both are nearest first."""
        V = domain.offsets(data.U, centre)
        Z = V @ self.frame.T
        expected = np.sum(Z**2, axis=1) / 2
        rows = np.argsort(expected)[:_MAX_POINTS]
        sd = np.nan_to_num(np.maximum(data.sd[rows] / self.noise_sd, _LEAST_SUPPLIED_SD))
        heights = heights_of(data.y[rows], self.floor, self.noise_sd)
        blocked = behind_wall(Z[rows], heights, np.maximum(sd, 1))
        is_kept = np.maximum(heights, expected[rows]) < _MAX_HEIGHT
        is_kept[: 3 * len(centre) + 3] = True
        is_kept &= ~blocked
        variances = pooled_variances(Z[rows[is_kept]], sd[is_kept] ** 2)
        return Data(centre + V[rows[is_kept]], heights[is_kept], variances), centre + V[rows[blocked]]

    def trained(self, data: Data, centre: Array, noise_var: LogNormal) -> Trend:
        """Return the trend refitted to heights, with this prior on the variance of their noise."""
        guess = Trend.guess(centre, self.frame, self.floor, self.noise_sd).model
        priors: dict[str, Prior] = {
            "signal_var": _SIGNAL_VAR,
            "noise_var": noise_var,
            "knee_excess": _KNEE_EXCESS,
            "level": Normal(0.0, _LEVEL_SD),
            "centre": PointPrior(centre, np.linalg.inv(self.frame), _CENTRE_SD),
            "curvature": MatrixPrior(self.frame, _CURVATURE_SD, _CURVATURE_SD, _CURVATURE_SD, step=0.1),
            "metric": MatrixPrior(guess.metric.matrix, _METRIC_SD, _METRIC_SD, _METRIC_SD),
        }
        starts = [replace(guess, noise_var=noise_var.median)]
        model = train(
            self.model, data, priors, max_steps=_TRAINING_STEPS, other_starts=starts, loss=warped_loss
        )
        return replace(self, model=model)

    def in_units(self, frame: Array, floor: float, noise_sd: float) -> Trend:
        """Return about the same belief about the target, in another frame and other units."""
        ratio, old = self.noise_sd / noise_sd, self.model.hyperparameters()
        model = self.model.with_hyperparameters(
            level=old["level"] * ratio + (self.floor - floor) / noise_sd,
            curvature=old["curvature"] * np.sqrt(ratio),
            signal_var=old["signal_var"] * ratio**2,
            noise_var=old["noise_var"] * ratio**2,
            knee_excess=old["knee_excess"] * ratio,
        )
        return Trend(model, frame, floor, noise_sd)

    def predict(self, posterior: Posterior, U: Array) -> tuple[Array, Array]:
        """Return the median and the SD of the noiseless target, in its own units."""
        (warped, variance), knee = posterior.predict(U), knee_of(self.model)
        heights = unwarp(warped, knee)
        sd = np.sqrt(variance) * np.hypot(1, heights / knee)
        return self.floor + self.noise_sd * heights, self.noise_sd * sd
