"""Locating the minimum of a trend beneath noise or ripples, one batch at a time."""

from dataclasses import dataclass, replace

import numpy as np

from gpcore import LogNormal
from gpcore.posterior import Posterior
from gpcore.records import record
from gpcore.types import Array
from gpcore.walls import behind_wall
from pybads.engine.regret import choose_batch
from pybads.engine.state import Context, Estimate
from pybads.engine.trend import Trend, heights_of, robust_posterior
from pybads.engine.valley import N_PARTICLES, Valley

_RETRAIN = 1.25  # The growth of the data between fits of the hyperparameters.
_INERTIA = 0.1  # The share of another shape that is mixed into a frame, which keeps it from collapsing.
_NOISE_LOG_SD = 1.5  # The prior SD of the log of the noise variance.
_UNSUPPLIED_VAR = 0.01  # The prior median of the variance that supplied SDs leave out, relative to theirs.
_SETTLED = 3.0  # The units suit the noise if its learned variance is within this factor of 1.
_LOWEST_PER_AXIS = 4  # The first frame takes its shape from this many of the lowest points for each axis.
_LEAST_WIDTH = 0.03  # Of the first frame in any direction, relative to its mean width.


@record("pybads.engine.Smoother")
@dataclass(eq=False)
class Smoother:
    """A trend, the estimate of its minimum, and particles that trace the valley around it."""

    trend: Trend
    best: Estimate
    particles: Array
    spread: Array
    """The inverse of the frame: its columns are the valley's axes."""
    n_trained: int = 0

    @classmethod
    def start(cls, context: Context, noise_sd: float) -> Smoother:
        """Begin at the lowest value, with a guess at the noise SD."""
        row = context.best_row()
        best = Estimate(context.data.U[row].copy(), float(context.data.y[row]), noise_sd)
        spread = _first_spread(best, context)
        particles = best.u + context.rng.standard_normal((N_PARTICLES, context.D)) @ spread.T
        return cls(Trend.guess(best.u, np.linalg.inv(spread), best.fval, noise_sd), best, particles, spread)

    @property
    def size(self) -> float:
        """The geometric mean of the valley's axes."""
        return float(np.exp(np.log(self.spread.diagonal()).mean()))

    def floor(self, context: Context) -> float:
        """Return the least value that both the model and an evaluation vouch for."""
        return max(self.best.fval, float(np.nanmin(context.data.y)))

    def is_settled(self, context: Context) -> bool:
        """Return whether the noise that was learned is about what the units were chosen for."""
        can_fall = context.supplied_sd is None and self.trend.noise_sd > context.least_noise
        return (1 / _SETTLED if can_fall else 0) < self.trend.model.noise_var < _SETTLED

    def step(self, context: Context, n: int) -> tuple[Array, float]:
        """Update the estimate. Return up to ``n`` points, and the regret in noise SDs.

        The regret includes this step's own gain, since an estimate that still moves will move further.
        """
        is_untried = not self.n_trained
        posterior, blocked = self._fit(context)
        valley = Valley.around(self.best.u, self.spread, posterior, blocked, context.domain)
        self.particles = valley.follow(self.particles, context.rng)
        covariance = np.atleast_2d(np.cov(self.particles.T)) / valley.temperature
        self.spread = _root((1 - _INERTIA) * covariance + _INERTIA * self.spread @ self.spread.T)
        minimum = valley.minimum(self.particles, context.rng)
        candidates = np.vstack([self.particles, minimum, minimum + context.domain.grid_steps])
        supplied_var = 0.0 if context.supplied_sd is None else 1.0
        points, regret = choose_batch(valley, minimum, valley.feasible(candidates), n, supplied_var)
        if is_untried or valley.reaches(blocked, self.particles):
            # A new model may be far out, and only an evaluation shows a point to be this side of a wall.
            points = np.vstack([minimum, points[:-1]])
            minimum = valley.lowest(posterior.data.X)
        (value, previous), (sd, _) = self.trend.predict(posterior, np.array([minimum, self.best.u]))
        self.best = Estimate(minimum, float(value), float(sd))
        return points, regret + max(float(previous - value), 0) / self.trend.noise_sd

    def widen(self, offsets: Array) -> None:
        """Stretch the frame so that these offsets (m, D) are of about unit length in it."""
        self.spread = _root(self.spread @ self.spread.T + offsets.T @ offsets)
        self.n_trained = 0

    def _fit(self, context: Context) -> tuple[Posterior, Array]:
        """Return the trend's posterior and the points behind a wall. Train it first, if that is due."""
        centre = self.best.u
        is_due = not (
            self.n_trained < context.n_rows < _RETRAIN * self.n_trained and self.is_settled(context)
        )
        noise_sd, noise_prior = self._noise(context)
        if is_due:
            self.trend = self.trend.in_units(np.linalg.inv(self.spread), self.floor(context), noise_sd)
        data, blocked = self.trend.split(context.data, centre, context.domain)
        if is_due:
            # Outliers must not inflate the noise, but only a model that has been trained can tell them.
            known = robust_posterior(self.trend.model, data).data if self.n_trained else data
            self.trend = self.trend.trained(replace(data, noise_var=known.noise_var), centre, noise_prior)
            self.n_trained = context.n_rows
        return robust_posterior(self.trend.model, data), blocked

    def _noise(self, context: Context) -> tuple[float, LogNormal]:
        """Return the noise SD, and in its units the prior on the variance that is learned."""
        settings = context.settings
        if (supplied := context.supplied_sd) is not None:
            return supplied, LogNormal(_UNSUPPLIED_VAR, _NOISE_LOG_SD)
        noise_sd = max(self.trend.noise_sd * float(np.sqrt(self.trend.model.noise_var)), context.least_noise)
        if settings.noise_size is None or settings.noise_size_log_sd is None:
            return noise_sd, LogNormal(1.0, _NOISE_LOG_SD)
        return noise_sd, LogNormal((settings.noise_size / noise_sd) ** 2, 2 * settings.noise_size_log_sd)


def _root(covariance: Array) -> Array:
    """Return the Cholesky factor, with just enough added to the diagonal to survive rounding."""
    return np.linalg.cholesky(covariance + np.diag(1e-9 * covariance.diagonal() + 1e-26))


def _first_spread(best: Estimate, context: Context) -> Array:
    """Shape the frame mostly after the lowest points, each drawn in as if the valley were quadratic."""
    data, D = context.data, context.D
    heights = heights_of(data.y, best.fval, best.fsd)
    rows = np.flatnonzero(~behind_wall(data.U, heights, 1.0))
    rows = rows[np.argsort(heights[rows])]
    # The lowest value is lucky, and a height within the noise says nothing of the curvature.
    squared_distances = 2 * np.maximum(heights[rows], 2)
    V = context.domain.offsets(data.U[rows], best.u) * np.sqrt(D / squared_distances)[:, None]
    if not np.any(V):
        return np.eye(D)
    lowest = V[: _LOWEST_PER_AXIS * (D + 1)]
    covariance = lowest.T @ lowest / len(lowest) + _INERTIA * V.T @ V / len(V)
    return _root(covariance + _LEAST_WIDTH**2 * covariance.diagonal().mean() * np.eye(D))
