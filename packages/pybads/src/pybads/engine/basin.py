"""The region within a few noise SDs of a noisy target's minimum, traced by particles.

The bowl's model is upside down, so the minimum is its *summit*.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpcore.particles import evolve
from gpcore.posterior import Posterior
from gpcore.types import Array
from pybads.search import Domain

_DEPTH = (
    6.0  # Of a typical particle, in noise SDs. Deeper sides give more slope for the noise, and more bias.
)
_N_PARTICLES, _N_MOVES = 200, 12
_N_CONTENDERS, _N_CONTENDER_MOVES = 30, 12
_COOLING = 0.45  # Contenders keep this much closer to the top than particles.
_HOPE, _MOST_SD = 2.5, 3.0  # A contender is credited with this many of its SDs, which count up to a limit.
_SURE_SD, _DOUBT = 0.7, 2.0  # A summit is docked this many times its SD past the first.


@dataclass(frozen=True, eq=False)
class Basin:
    """A posterior over heights in noise SDs, and the limits within which it is believed."""

    posterior: Posterior
    domain: Domain
    is_open: Callable[[Array], Array] | None

    @property
    def temperature(self) -> float:
        """At this temperature a typical particle lies ``_DEPTH`` below the top."""
        return 2 * _DEPTH / len(self.domain.lower)

    def admissible(self, U: Array) -> Array:
        """Return which points lie in the bounds, and are neither forbidden nor behind a wall."""
        admitted = np.all((self.domain.lower <= U) & (self.domain.upper >= U), axis=1)
        for test in (self.domain.allows, self.is_open):
            if test is not None and admitted.any():
                admitted[admitted] = test(self.domain.project(U[admitted]))
        return admitted

    def feasible(self, U: Array) -> Array:
        """Return the points moved into the bounds and on to the grid, less those that are not admissible."""
        U = self.domain.project(U)
        return U[self.admissible(U)]

    def follow(self, particles: Array, spread: Array, rng: np.random.Generator) -> Array:
        """Return the particles moved to the current posterior. ``spread`` inverts the frame."""
        X = self.posterior.data.X
        seeds = X[np.argsort(-self.posterior.mean(X))[rng.integers(min(len(X), 5), size=_N_PARTICLES // 5)]]
        nudges = rng.standard_normal(seeds.shape) @ spread.T * 10 ** rng.uniform(-1, 0, (len(seeds), 1))
        inside = np.clip(seeds + nudges, self.domain.lower, self.domain.upper)
        reflected = 2 * inside - (seeds + nudges)  # Particles that all lay on a bound could never leave it.
        particles = np.vstack([particles, reflected, seeds[:5]])
        values = self._log_density(particles)
        values[-1] = max(values[-1], self.posterior.mean(particles[-1:])[0] / self.temperature)  # One lives.
        alive = np.flatnonzero(values >= values.max() - 6 - 1.5 * X.shape[1])
        chosen = np.resize(rng.permutation(alive), _N_PARTICLES)
        return evolve(self._log_density, particles[chosen], values[chosen], _N_MOVES, rng)[0]

    def _log_density(self, U: Array) -> Array:
        return np.where(self.admissible(U), self.posterior.mean(U) / self.temperature, -np.inf)

    def summit(self, start: Array, particles: Array, spread: Array, rng: np.random.Generator) -> Array:
        """Return the highest point that the model is sure of, climbing from ``start`` or a particle."""
        best = self.highest(np.vstack([start, self.feasible(particles)]))
        for size in (0.5, 0.25, 0.12, 0.06, 0.03):
            gradient = self.posterior.predict_with_gradients(best[None])[2][0]
            held = np.where(gradient < 0, best <= self.domain.lower, best >= self.domain.upper)
            free_spread = np.linalg.pinv(np.linalg.inv(spread) * ~held) if held.any() else spread
            uphill = np.geomspace(0.05, 3, 10)[:, None] * (gradient @ free_spread)
            steps = np.vstack([uphill, size * rng.standard_normal((30, len(best)))]) @ free_spread.T
            best = self.highest(np.vstack([best, self.feasible(best + steps), self.neighbours(best)]))
        return best

    def neighbours(self, u: Array) -> Array:
        """Return the feasible points a step away in one discrete variable."""
        return self.feasible(u + self.domain.grid_steps)

    def highest(self, U: Array) -> Array:
        """Return the highest of these points, with a discount where the model is only guessing."""
        mean, variance = self.posterior.predict(U)
        return U[np.argmax(mean - _DOUBT * np.maximum(np.sqrt(variance) - _SURE_SD, 0))]

    def contenders(self, particles: Array, rng: np.random.Generator) -> Array:
        """Return feasible points that might be the true summit, where the model is both high and unsure."""

        def log_density(U: Array) -> Array:
            mean, variance = self.posterior.predict(U)
            hope = mean + _HOPE * np.minimum(np.sqrt(variance), _MOST_SD)
            return np.where(self.admissible(U), hope / (_COOLING * self.temperature), -np.inf)

        values = log_density(particles)
        best = np.argsort(-values)[: min(_N_CONTENDERS, np.isfinite(values).sum())]
        if not len(best):
            return particles[best]
        return self.feasible(evolve(log_density, particles[best], values[best], _N_CONTENDER_MOVES, rng)[0])
