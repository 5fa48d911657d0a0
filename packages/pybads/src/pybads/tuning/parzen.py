"""Multivariate tree-structured Parzen estimator (TPE).

The observations are split into the good and the rest, and each part gives a kernel density over the whole
space. Candidates come from the first density, and are ranked by its ratio to the second.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from gpcore.types import Array, Seed
from pybads.tuning.optimizer import ModelOptimizer, SearchHistory
from pybads.tuning.problem import OptimizationProblem
from pybads.tuning.space import SearchSpace
from pybads.tuning.validation import ValidationError, check_count, check_number

REDRAW_CHANCE = 0.4  # The chance that a kernel draws a categorical value afresh.


@dataclass(frozen=True)
class ParzenDensity:
    """A mixture of product kernels, one at each centre, and of the prior.

    On a numeric axis a kernel is a Gaussian cut to [0, 1]. On a categorical axis it keeps the centre's
    choice, or with probability ``width`` draws one afresh.
    """

    space: SearchSpace
    centres: Array  # (n, D)
    weights: Array  # (n,), summing to 1
    width: Array  # (D,)
    prior_weight: float

    def _mass_below(self, edge: float) -> Array:
        return ndtr((edge - np.clip(self.centres, 0, 1)) / self.width)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        parents = rng.choice(len(self.centres), n, p=self.weights)
        centres, fresh = self.centres[parents], self.space.draw(n, rng)
        quantiles = rng.uniform(self._mass_below(0)[parents], self._mass_below(1)[parents])
        choices = np.where(rng.random(centres.shape) < self.width, fresh, centres)
        U = np.where(self.space.numeric, centres + self.width * ndtri(quantiles), choices)
        return self.space.snap(np.where(rng.random((n, 1)) < self.prior_weight, fresh, U))

    def log_pdf(self, U: Array) -> Array:
        numeric = self.space.numeric
        scaled, centres = (U / self.width)[:, numeric], (self.centres / self.width)[:, numeric]
        masses = (self._mass_below(1) - self._mass_below(0)) * self.width * math.sqrt(2 * math.pi)
        log_kernels = -0.5 * cdist(scaled, centres, "sqeuclidean") - np.log(masses[:, numeric]).sum(axis=1)
        log_prior = np.zeros(len(U))
        for j, axis in self.space.choices.items():
            chance = axis.probabilities[U[:, j].astype(int)] + 1e-300  # One of chance 0 may be observed.
            same = U[:, j, None] == self.centres[:, j]
            log_kernels += np.log((1 - self.width[j]) * same + self.width[j] * chance[:, None])
            log_prior += np.log(chance)
        top = log_kernels.max(axis=1)
        log_mixture = top + np.log(np.exp(log_kernels - top[:, None]) @ self.weights)
        with np.errstate(divide="ignore"):
            shares = np.log([1 - self.prior_weight, self.prior_weight])
        return np.logaddexp(shares[0] + log_mixture, shares[1] + log_prior)


class ParzenEstimator(ModelOptimizer):
    """Prefers samples that are likelier under the good observations than under the rest.

    Parameters
    ----------
    optimization_problem : OptimizationProblem
    gamma : float
        Share of the observations in use that count as good.
    number_of_candidates : int
        Candidates scored for each suggestion.
    subsampling : int
        Most observations in use. The good ones are always among them.
    subsampling_type : {"random", "best"}
        How the others are picked.
    prior_weight : float
        Share of the initial distribution in each density.
    minimum_observations : int
        Suggestions come from the initial distribution until there are this many.
    seed : int, Generator or None
    """

    def __init__(
        self,
        optimization_problem: OptimizationProblem,
        gamma: float = 0.15,
        number_of_candidates: int = 100,
        subsampling: int = 100,
        subsampling_type: str = "random",
        prior_weight: float = 0.05,
        minimum_observations: int = 10,
        *,
        seed: Seed = None,
    ) -> None:
        super().__init__(optimization_problem, seed=seed)
        for key, share in (("gamma", gamma), ("prior_weight", prior_weight)):
            if not 0 <= check_number(key, share) <= 1:
                raise ValidationError(f"{key!r} must be between 0 and 1, got {share!r}.")
        if subsampling_type not in ("random", "best"):
            raise ValidationError(f"'subsampling_type' must be 'random' or 'best', got {subsampling_type!r}.")
        self.gamma, self.prior_weight, self.subsampling_type = gamma, prior_weight, subsampling_type
        self.number_of_candidates = check_count("number_of_candidates", number_of_candidates, 1)
        self.subsampling = check_count("subsampling", subsampling, 2)
        self.minimum_observations = check_count("minimum_observations", minimum_observations)

    def _rank_candidates(self, history: SearchHistory) -> Array:
        good, rest = self._split(history.y)
        good_weights = history.weight[good] * np.arange(len(good), 0, -1) ** 2
        width = self._kernel_width(history.U[good], good_weights, len(history.y))
        # Pending points count among the rest, which keeps a batch apart.
        others = np.vstack([history.U[rest], history.pending])
        other_weights = np.append(history.weight[rest], np.ones(len(history.pending)))
        below = self._density(history.U[good], good_weights, width)
        above = self._density(others, other_weights, width)
        candidates = below.draw(self.number_of_candidates, self.rng)
        return candidates[np.argsort(above.log_pdf(candidates) - below.log_pdf(candidates))]

    def _density(self, centres: Array, weights: Array, width: Array) -> ParzenDensity:
        return ParzenDensity(self.space, centres, weights / weights.sum(), width, self.prior_weight)

    def _split(self, y: Array) -> tuple[Array, Array]:
        """The rows of the good observations, best first, and of the others in use."""
        order = np.lexsort((self.rng.random(len(y)), y))  # Ties at random, and NaN last.
        n_used = min(len(y), self.subsampling)
        n_good = np.clip(math.ceil(self.gamma * n_used), 1, min(n_used - 1, int(np.isfinite(y).sum())))
        rest = order[n_good:] if self.subsampling_type == "best" else self.rng.permutation(order[n_good:])
        return order[:n_good], rest[: n_used - n_good]

    def _kernel_width(self, good: Array, weights: Array, n: int) -> Array:
        """Follows the spread of the good points, above a floor that sinks as observations come in."""
        centre = np.average(good, axis=0, weights=weights)
        spread = np.sqrt(np.average((good - centre) ** 2, axis=0, weights=weights))
        floor = np.maximum(1 / n, 0.4 * self.space.cell)
        return np.where(self.space.numeric, np.hypot(spread, floor), REDRAW_CHANCE)
