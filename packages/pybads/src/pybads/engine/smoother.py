"""Locating the minimum of a trend beneath noise or ripples, one batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpcore import LogNormal
from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pybads.engine.basin import Basin
from pybads.engine.bowl import MAX_DEPTH, Bowl, depths_of
from pybads.engine.regret import choose_batch
from pybads.engine.state import Context, Estimate
from pybads.search import Domain
from pybads.search.walls import behind_wall, learn_wall

_RETRAIN = 1.25  # The growth of the data between fits of the hyperparameters.
_MARGIN = 0.25  # How far past the training points the model is believed, as a share of their range.
_INERTIA = 0.1  # The old frame's share in the new one, which keeps it from collapsing.
_ANCHOR = 0.7  # The first guess's share in the prior on the log noise; the last estimate has the rest.
_N_AT_WALL = 80  # Points on each side from which a wall is learned.


@record("pybads.Smoother")
@dataclass(eq=False)
class Smoother:
    """A bowl, the estimate of its minimum, and particles that trace the basin around it."""

    bowl: Bowl
    best: Estimate
    particles: Array
    spread: Array
    """The inverse of the frame: its columns are the basin's axes."""
    noise_guess: float
    n_trained: int = 0

    @classmethod
    def start(cls, context: Context, noise_sd: float) -> "Smoother":
        """Begin at the lowest value, with a guess at the noise SD."""
        row = context.best_row()
        best = Estimate(context.data.U[row].copy(), float(context.data.y[row]), noise_sd)
        spread = _first_spread(best, context)
        particles = best.u + context.rng.standard_normal((100, context.D)) @ spread.T
        bowl = Bowl.guess(best.u, np.linalg.inv(spread), best.fval, noise_sd)
        return cls(bowl, best, particles, spread, noise_sd)

    @property
    def size(self) -> float:
        """The geometric mean of the basin's axes."""
        return float(np.exp(np.log(self.spread.diagonal()).mean()))

    def is_settled(self, context: Context) -> bool:
        """Whether the noise that was learned is about what the frame was made for."""
        is_floored = context.supplied_sd is not None or self.bowl.noise_sd <= context.least_noise
        return (0 if is_floored else 1 / 3) < self.bowl.model.noise_var < 3

    def step(self, context: Context, n: int) -> tuple[Array, float]:
        """Update the estimate. Return up to ``n`` points, and the expected regret in noise SDs."""
        data, domain, rng, centre = context.data, context.domain, context.rng, self.best.u
        if not self.n_trained < context.n_rows < _RETRAIN * self.n_trained or not self.is_settled(context):
            self._train(context)
        posterior = self.bowl.posterior(data, centre, domain)
        basin = Basin(posterior, _near(posterior.data.X, domain), _wall(self.bowl, data, centre, domain))
        self.particles = basin.follow(self.particles, self.spread, rng)
        self._reframe(np.atleast_2d(np.cov(self.particles.T)) / basin.temperature)
        summit = basin.summit(centre, self.particles, self.spread, rng)
        points, regret = choose_batch(basin, summit, self.particles, self.spread, n, rng)
        if basin.is_open is not None:  # Only an evaluation can show that a point is on this side of a wall.
            points = np.vstack([summit, points[:-1]])
            summit = basin.highest(posterior.data.X)
        mean, sd = self.bowl.predict(posterior, summit[None])
        self.best = Estimate(summit, float(mean[0]), float(sd[0]))
        return points, regret

    def widen(self, steps: Array) -> None:
        """Stretch the frame to take in steps (m, D) along which the target has not risen."""
        self.spread = np.linalg.cholesky(self.spread @ self.spread.T + steps.T @ steps / 8)
        self.n_trained = 0

    def _reframe(self, covariance: Array) -> None:
        ridge = np.diag(1e-9 * covariance.diagonal() + 1e-26)
        self.spread = np.linalg.cholesky(
            (1 - _INERTIA) * covariance + _INERTIA * self.spread @ self.spread.T + ridge
        )

    def _train(self, context: Context) -> None:
        data, centre = context.data, self.best.u
        noise_sd, noise_prior = self._noise(context)
        lowest = np.nanmin(data.y)
        floor = float(np.clip(self.best.fval, lowest - 3 * noise_sd, lowest + 3 * noise_sd))
        bowl = self.bowl.in_units(np.linalg.inv(self.spread), floor, noise_sd)
        self.bowl = bowl.trained(bowl.training_data(data, centre, context.domain), centre, noise_prior)
        self.n_trained = context.n_rows

    def _noise(self, context: Context) -> tuple[float, LogNormal]:
        """Return the noise SD, and in its units the prior on the variance that is learned."""
        settings, least = context.settings, context.least_noise
        if (supplied := context.supplied_sd) is not None:
            return supplied, LogNormal(0.01, 1.5)  # What is learned is what the supplied SDs leave out.
        noise_sd = max(self.bowl.noise_sd * float(np.sqrt(self.bowl.model.noise_var)), least)
        if settings.noise_size is None or settings.noise_size_log_sd is None:
            return noise_sd, LogNormal(np.clip(self.noise_guess / noise_sd, 0.1, 10) ** (2 * _ANCHOR), 1.5)
        return noise_sd, LogNormal((settings.noise_size / noise_sd) ** 2, 2 * settings.noise_size_log_sd)


def _first_spread(best: Estimate, context: Context) -> Array:
    """Shape the frame mostly after the lowest points, each drawn in to where it would be of unit depth."""
    data, D = context.data, context.D
    rows = np.flatnonzero(~behind_wall(data.y))
    rows = rows[np.argsort(data.y[rows])]
    depths = np.maximum(depths_of(data.y[rows], best.fval, best.fsd), 2)
    V = context.domain.offsets(data.U[rows], best.u) * np.sqrt(D / (2 * depths))[:, None]
    lowest = V[: 4 * (D + 1)]
    covariance = lowest.T @ lowest / len(lowest) + 0.05 * V.T @ V / len(V) if np.any(V) else np.eye(D)
    padding = 0.02 * covariance.diagonal() + 1e-3 * covariance.diagonal().mean()
    usable = rows[depths < MAX_DEPTH]
    if len(usable) < context.n_rows and len(context.distinct_values(usable)) <= 2 * D + 1:
        padding += 0.15**2  # Walls have left too few points. A frame that is too narrow confirms itself.
    return np.linalg.cholesky(covariance + np.diag(padding))


def _near(X: Array, domain: Domain) -> Domain:
    """Narrow the bounds to the points ``X`` and a margin, beyond which the model is only guessing."""
    margin = _MARGIN * np.ptp(X, axis=0) + (0 if domain.grid is None else domain.grid) + 1e-9
    lower = np.maximum(domain.lower, X.min(axis=0) - margin)
    return replace(domain, lower=lower, upper=np.minimum(domain.upper, X.max(axis=0) + margin))


def _wall(bowl: Bowl, data: Evaluations, centre: Array, domain: Domain) -> Callable[[Array], Array] | None:
    """Return a test of which points lie on this side of the failures, if there were any."""
    V = domain.offsets(data.U, centre)
    blocked = bowl.blocked(V, data.y)
    if not blocked.any():
        return None
    nearest = np.argsort(np.sum(V**2, axis=1))
    rows = np.concatenate([nearest[kind[nearest]][:_N_AT_WALL] for kind in (blocked, ~blocked)])
    is_open = learn_wall(V[rows], blocked[rows])
    return lambda U: is_open(U - centre)
