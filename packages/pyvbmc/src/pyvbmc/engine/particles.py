"""Follow the surrogate's posterior from one iteration to the next, by sequential Monte Carlo.

A round draws from the last mixture, reweights, resamples, moves the particles by differential evolution
and fits a new mixture to them. Rounds go on until the weights are even enough.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcore.particles import evolve
from gpcore.types import Array
from pyvbmc.engine.fitting import fit_mixture, seed_mixture
from pyvbmc.mixture import GaussianMixture, log_sum_exp

_N_DRAWS, _N_PARTICLES = 50, 20  # Each times the number of variables plus 20.
_N_COMPONENTS, _EM_STEPS = 6, 6  # Enough for a proposal.
_MAX_ROUNDS = 4  # The next iteration carries on where these end.
_EVEN, _USABLE = 0.25, 0.05  # Effective shares of the draws that need few moves, and no further round.
_FEW_MOVES, _MANY_MOVES = 2, 5  # Even the few matter: they carry particles along ridges.
_N_ANCHORS = 3

LogDensity = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """Draws from a proposal, with the log densities of the target and of the proposal at each."""

    points: Array
    log_target: Array
    log_proposal: Array

    @classmethod
    def of(
        cls, target: LogDensity, proposal: GaussianMixture, n: int, rng: np.random.Generator
    ) -> WeightedDraws:
        """Return ``n`` draws, in random order."""
        points = proposal.sample(n, rng, balanced=True)[0]
        return cls(points, target(points), proposal.log_pdf(points))

    @cached_property
    def log_ratios(self) -> Array:
        """The log importance weights, unnormalised."""
        return self.log_target - self.log_proposal

    @cached_property
    def log_mass(self) -> float:
        """The estimate of the log of the target's integral."""
        return float(log_sum_exp(self.log_ratios) - np.log(len(self.points)))

    @cached_property
    def weights(self) -> Array:
        """The importance weights, summing to 1."""
        return normalised(self.log_ratios)

    def truncated(self) -> WeightedDraws:
        """Return the draws with no weight above ``sqrt(n)`` times the mean, so that no stray one decides.

        That mean is the median of those of five blocks, which a stray draw cannot move either.
        """
        blocks = np.array_split(self.log_ratios, 5)
        log_mean = np.median([log_sum_exp(block) - np.log(len(block)) for block in blocks])
        ceiling = self.log_proposal + log_mean + np.log(len(self.points)) / 2
        return replace(self, log_target=np.minimum(self.log_target, ceiling))


def normalised(log_weights: Array) -> Array:
    """Return weights that sum to 1."""
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -200))
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    """Return the number of equally weighted draws that would be as good."""
    return 1 / float(weights @ weights)


def flattened(log_weights: Array, least_size: float) -> Array:
    """Return the weights, raised to a power low enough for an effective size of ``least_size``."""
    while effective_size(weights := normalised(log_weights)) < min(least_size, len(weights) / 2):
        log_weights = 0.7 * log_weights
    return weights


def resample(weights: Array, n: int, rng: np.random.Generator) -> Array:
    """Return ``n`` indices in random order, by systematic resampling."""
    indices = np.searchsorted(np.cumsum(weights[:-1]), (np.arange(n) + rng.random()) / n)
    return rng.permutation(indices)


def blend(*parts: tuple[float, GaussianMixture]) -> GaussianMixture:
    """Return the mixture of mixtures, each given with its share."""
    weights = np.concatenate([share * mixture.weights for share, mixture in parts])
    means, chols = zip(*((mixture.means, mixture.chols) for _, mixture in parts), strict=True)
    return GaussianMixture(weights / weights.sum(), np.concatenate(means), np.concatenate(chols))


def widened(mixture: GaussianMixture, factor: float) -> GaussianMixture:
    """Return the mixture with each component ``factor`` times as wide."""
    return replace(mixture, chols=factor * mixture.chols)


def defensive(mixture: GaussianMixture) -> GaussianMixture:
    """Return a proposal with heavier tails than the mixture."""
    return blend((0.75, mixture), (0.25, widened(mixture, 1.7)))


def with_anchors(proposal: GaussianMixture, points: Array, values: Array) -> GaussianMixture:
    """Add components at the evaluated points that the proposal most neglects, for their log densities.

    So a mode that an evaluation has touched is found, however far it lies from the others.
    """
    neglect = values - proposal.log_pdf(points)
    usual = np.median(neglect[np.argsort(-values)[: 2 * proposal.n_dims + 2]])
    candidates = np.flatnonzero((neglect > usual + 3) & (values > -10 - proposal.n_dims))
    chosen = candidates[np.argsort(-values[candidates])[:_N_ANCHORS]]
    if not len(chosen):
        return proposal
    chol = proposal.chols[np.argmax(proposal.weights)]
    anchors = GaussianMixture(np.ones(len(chosen)), points[chosen], np.tile(chol, (len(chosen), 1, 1)))
    return blend((1.0, proposal), (0.05, anchors))


class Tracked(NamedTuple):
    """A rough mixture for a target, the particles behind it, and the last importance sample."""

    mixture: GaussianMixture
    particles: Array
    draws: WeightedDraws


def track(target: LogDensity, proposal: GaussianMixture, rng: np.random.Generator) -> Tracked:
    """Find the target's mass, starting from the proposal."""
    n_dims = proposal.n_dims
    n_draws, n_particles = _N_DRAWS * (n_dims + 20), _N_PARTICLES * (n_dims + 20)
    for _ in range(_MAX_ROUNDS):
        draws = WeightedDraws.of(target, proposal, n_draws, rng)
        share = effective_size(draws.weights) / n_draws
        chosen = resample(flattened(draws.log_ratios, 20 + 4 * n_dims), n_particles, rng)
        n_moves = _FEW_MOVES if share > _EVEN else _MANY_MOVES
        particles = evolve(target, draws.points[chosen], draws.log_target[chosen], n_moves, rng)[0]
        even = np.full(n_particles, 1 / n_particles)
        mixture = fit_mixture(particles, even, seed_mixture(particles, _N_COMPONENTS, rng), _EM_STEPS)
        if share > _USABLE:
            break
        proposal = defensive(mixture)
    return Tracked(mixture, particles, draws)
