"""The low ground of a noisy target's model: its lowest point, and particles that trace its shape.

``spread`` (D, D) inverts the frame of :mod:`pybads.engine.trend`: its columns are the valley's axes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from gpcore.particles import evolve
from gpcore.posterior import Posterior
from gpcore.types import Array
from gpcore.walls import Wall
from pybads.engine.trend import knee_of, unwarp
from pybads.search import Domain

N_PARTICLES = 120
# The height of a typical particle. Higher sides give more slope for the noise, and more bias.
_HEIGHT = 8.0
_N_MOVES = 4
_N_TRIALS = 30  # Random points that join the particles, or a round of the search for the minimum.
_MARGIN = 0.5  # How far past the training points the model is believed, as a share of their range.
_LEAST_CHANCE = 1e-4  # A particle is dropped if one in a quadratic valley would be so high less often.
_N_AT_WALL = 80  # Points on each side from which a wall is learned.
_TRIAL_SIZES = (0.4, 0.15, 0.05)  # Of the random steps in each round of the search for the minimum.
_GRADIENT_STEPS = np.geomspace(0.05, 3, 10)[:, None]  # As multiples of the Newton step in the frame.
_BETA = 2.0  # SDs in the confidence bounds.
_SURE_SD, _MOST_SD = 0.7, 3.0  # The upper bound counts only SD beyond the first; the lower, up to the second.


@dataclass(frozen=True, eq=False)
class Valley:
    """A posterior over warped heights, and the limits within which it is believed."""

    posterior: Posterior
    domain: Domain
    centre: Array
    spread: Array
    wall: Wall | None
    """In the frame's coordinates, about the centre."""

    @classmethod
    def around(
        cls, centre: Array, spread: Array, posterior: Posterior, blocked: Array, domain: Domain
    ) -> Valley:
        """Keep near the posterior's points, and on their side of the ``blocked`` ones."""
        X = posterior.data.X
        margin = _MARGIN * np.ptp(X, axis=0) + (0 if domain.grid is None else domain.grid) + 1e-9
        lower = np.maximum(domain.lower, X.min(axis=0) - margin)
        upper = np.minimum(domain.upper, X.max(axis=0) + margin)
        valley = cls(posterior, replace(domain, lower=lower, upper=upper), centre, spread, None)
        if not len(blocked):
            return valley
        points = np.vstack([blocked[:_N_AT_WALL], X[:_N_AT_WALL]])
        is_blocked = np.arange(len(points)) < min(len(blocked), _N_AT_WALL)
        return replace(valley, wall=Wall.between(valley.in_frame(points), is_blocked))

    @property
    def temperature(self) -> float:
        """At this temperature a typical particle lies ``_HEIGHT`` above the minimum."""
        return 2 * _HEIGHT / len(self.centre)

    def in_frame(self, U: Array) -> Array:
        """Return the points' offsets from the centre, in the frame's coordinates."""
        return (U - self.centre) @ np.linalg.inv(self.spread).T

    def admissible(self, U: Array) -> Array:
        """Return which points lie in the bounds, and are neither forbidden nor behind a wall."""
        admitted = np.all((self.domain.lower <= U) & (self.domain.upper >= U), axis=1)
        if self.domain.allows is not None and admitted.any():
            admitted[admitted] = self.domain.allows(self.domain.project(U[admitted]))
        if self.wall is not None:
            admitted &= self.wall.is_open(self.in_frame(self.domain.project(U)))
        return admitted

    def feasible(self, U: Array) -> Array:
        """Return the points moved into the bounds and on to the grid, less those that are not admissible."""
        U = self.domain.project(U)
        return U[self.admissible(U)]

    def reaches(self, U: Array, particles: Array) -> bool:
        """Return whether any of the points is nearer to the centre than the furthest particle is."""
        reach = np.linalg.norm(self.in_frame(particles), axis=1).max()
        return bool(np.any(np.linalg.norm(self.in_frame(U), axis=1) < reach))

    def follow(self, particles: Array, rng: np.random.Generator) -> Array:
        """Return the particles moved to the current posterior, joined by fresh ones at its lowest data."""
        seed = self.lowest(self.posterior.data.X)
        fresh = (
            seed + rng.random((_N_TRIALS, 1)) * rng.standard_normal((_N_TRIALS, len(seed))) @ self.spread.T
        )
        inside = np.clip(fresh, self.domain.lower, self.domain.upper)
        reflected = 2 * inside - fresh  # Particles that all lay on a bound could never leave it.
        particles = np.vstack([seed, particles, reflected])
        values = self._log_density(particles)
        values[0] = (
            -self._least_heights(seed[None])[0] / self.temperature
        )  # So that one particle always lives.
        alive = np.flatnonzero(values >= values.max() - chdtri(len(seed), _LEAST_CHANCE) / 2)
        chosen = np.resize(rng.permutation(alive), N_PARTICLES)
        return evolve(self._log_density, particles[chosen], values[chosen], _N_MOVES, rng)[0]

    def minimum(self, particles: Array, rng: np.random.Generator) -> Array:
        """Return the lowest feasible point, descending from the centre or from a particle."""
        best = self.lowest(np.vstack([self.centre, self.feasible(particles)]))
        for size in _TRIAL_SIZES:
            gradient = self.posterior.predict_with_gradients(best[None])[2][0]
            is_held = np.where(gradient > 0, best <= self.domain.lower, best >= self.domain.upper)
            free = np.linalg.pinv(np.linalg.inv(self.spread) * ~is_held) if is_held.any() else self.spread
            downhill = -_GRADIENT_STEPS * (gradient @ free)
            random = size * rng.standard_normal((_N_TRIALS, len(best)))
            steps = np.vstack([downhill @ free.T, random @ free.T, self.domain.grid_steps])
            best = self.lowest(np.vstack([best, self.feasible(best + steps)]))
        return best

    def lowest(self, U: Array) -> Array:
        """Return the one of these points that is lowest by an upper confidence bound."""
        mean, variance = self.posterior.predict(U)
        return U[np.argmin(mean + _BETA * np.maximum(np.sqrt(variance) - _SURE_SD, 0))]

    def _least_heights(self, U: Array) -> Array:
        """Return a lower confidence bound, so that the valley takes in ground that may yet prove low."""
        mean, variance = self.posterior.predict(U)
        return unwarp(mean - _BETA * np.minimum(np.sqrt(variance), _MOST_SD), knee_of(self.posterior.model))

    def _log_density(self, U: Array) -> Array:
        return np.where(self.admissible(U), -self._least_heights(U) / self.temperature, -np.inf)
