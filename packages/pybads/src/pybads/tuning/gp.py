"""Bayesian optimization that converges in the best basin, and spends the rest of the budget on others.

While the best loss falls, global and local steps alternate. Once it stalls, steps into other basins and
along single axes join in. No step depends on the budget, so a search may stop or go on at any time.
Gains and margins are in the surrogate's standardised values.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from gpcore.linalg import single_blas_thread
from gpcore.types import Array, Seed
from pybads.tuning.acquisition import log_expected_improvement, maximise
from pybads.tuning.basins import other_basins
from pybads.tuning.optimizer import ModelOptimizer, SearchHistory
from pybads.tuning.polish import Polisher
from pybads.tuning.problem import OptimizationProblem
from pybads.tuning.space import Sample
from pybads.tuning.surrogate import LossModel, Trainer
from pybads.tuning.validation import ValidationError, check_count

PATIENCE = 3  # Observations without progress, after which the search has stalled.
RADIUS = 0.25  # Of the largest local box.
MAX_NOISE_TO_POLISH = 0.1  # Up to this noise SD, single losses can steer the search of BADS.
GLOBAL_PER_AXIS = 3  # Observations before the first local step: any sooner, it settles in a poor basin.
LEAST_PROGRESS = 0.01  # A smaller gain does not end a stall.
LEAST_LOCAL_GAIN = 1e-4  # The expected gain for which the best point still gets a turn.
# Another basin gets turns while a step is expected to close this share of its gap, and to gain this much.
LEAST_CATCH_UP, LEAST_BASIN_GAIN = 0.02, 1e-3
EDGE, EDGE_STEP = 0.01, 0.1  # A point this near an end of its range is compared with one this far inside.
N_SCATTERED = 40  # Random starts around a point, for maximising the expected improvement near it.
POLL_DISTANCE = 0.1  # A poll keeps this far from all evaluated points, so that it sees something new.


class GPOptimizer(ModelOptimizer):
    """Maximizes the log expected improvement under a Gaussian process that learns the noise.

    Parameters
    ----------
    optimization_problem : OptimizationProblem
    number_of_candidates : int
        Random points from which each global maximization starts.
    minimum_observations : int or None
        Suggestions come from the initial distribution until there are this many. By default, six more
        than the number of parameters, and at most 10.
    seed : int, Generator or None
    """

    def __init__(
        self,
        optimization_problem: OptimizationProblem,
        number_of_candidates: int = 120,
        minimum_observations: int | None = None,
        *,
        seed: Seed = None,
    ) -> None:
        super().__init__(optimization_problem, seed=seed)
        if minimum_observations is None:
            minimum_observations = min(self.space.D + 6, 10)
        self.minimum_observations = check_count("minimum_observations", minimum_observations)
        self.number_of_candidates = check_count("number_of_candidates", number_of_candidates, 1)
        self._start_over()

    def _start_over(self) -> None:
        super()._start_over()
        self._trainer, self._polisher = Trainer(self.space), Polisher(self.space)
        self._exhausted: set[int] = set()  # Rows at the bottom of basins that promise no more.
        self._n_fitted = self._n_stalled = self._turn = 0

    def expected_improvement(self, sample: Sample) -> float:
        """Return how much the model expects a sample to lower the best loss.

        Parameters
        ----------
        sample : dict
            A value for each parameter.

        Returns
        -------
        float
            In the loss's units, to first order in the model's warp of them.
        """
        surrogate = self._surrogate_for(self._history())
        log_gain = log_expected_improvement(
            *surrogate.predict(self._coordinates([sample])), surrogate.fitted[0]
        )
        return surrogate.unit * math.exp(log_gain[0])

    def edges_downhill(self) -> Array:
        """Return, for each parameter, -1 or 1 if the loss clearly falls towards its low or high end, else 0.

        Such a range is too narrow. Only an end at which the model's best point lies can count.
        """
        surrogate = self._surrogate_for(self._history())
        u = surrogate.U[0]
        side = np.where(self.space.numeric, np.select([u > 1 - EDGE, u < EDGE], [1, -1], 0), 0)
        mean, sd = surrogate.predict(u - EDGE_STEP * np.diag(side))
        is_worse_inside = mean - 2 * sd > surrogate.fitted[0] + _least_progress(surrogate)
        return np.where(is_worse_inside, side, 0)

    def _surrogate_for(self, history: SearchHistory) -> LossModel:
        if np.isnan(history.y).all():
            raise ValidationError("There is no model yet: add an observation with a finite loss.")
        if (n := len(history.y)) > self._n_fitted:
            self._surrogate = surrogate = self._trainer.fit(history)
            old_best = surrogate.fitted[surrogate.rows < self._n_fitted].min(initial=np.inf)
            progress = surrogate.fitted[0] < old_best - _least_progress(surrogate)
            self._n_stalled = 0 if progress else self._n_stalled + n - self._n_fitted
            self._n_fitted = n
        return self._surrogate

    @property
    def _stalled(self) -> bool:
        return self._n_stalled >= PATIENCE

    def _rank_candidates(self, history: SearchHistory) -> Array:
        with single_blas_thread():
            surrogate = self._surrogate_for(history).with_fantasies(history.pending)
            self._polisher.update(history)
            ranked = self._polish(surrogate, history) if self._stalled and self._polisher.gaining else None
            if ranked is None:
                ranked = self._next_step(len(history.y))(surrogate, history)
            return self._anywhere(surrogate, history) if ranked is None else ranked

    def _next_step(self, n_observed: int) -> Callable[[LossModel, SearchHistory], Array | None]:
        """The steps take turns. Each ranks points, or gives None if it has nothing to offer."""
        if self._stalled:
            steps = [self._other_basin, self._anywhere, self._other_basin, self._along_axes, self._local]
        elif n_observed > GLOBAL_PER_AXIS * self.space.D:
            steps = [self._anywhere, self._local]
        else:
            steps = [self._anywhere]
        self._turn += 1
        return steps[self._turn % len(steps)]

    def _anywhere(self, surrogate: LossModel, history: SearchHistory) -> Array:
        """Maximise over the whole space, from random points and from near the best ones."""
        starts = [
            self.space.draw(self.number_of_candidates, self.rng),
            self._scatter(surrogate.U[0], 0.3),
            self.space.neighbours(surrogate.U[:5], self.rng),
        ]
        # Once stalled, leave small gains to the local steps.
        to_beat = surrogate.fitted[0] - (_least_progress(surrogate) if self._stalled else 0)
        return maximise(surrogate, to_beat, np.vstack(starts), self.rng)[0]

    def _polish(self, surrogate: LossModel, history: SearchHistory) -> Array | None:
        return self._polisher.propose(history, self.rng) if surrogate.noise_sd < MAX_NOISE_TO_POLISH else None

    def _local(self, surrogate: LossModel, history: SearchHistory) -> Array | None:
        """Polish the best point. BADS leaves steps and categories alone, so they get half of the turns."""
        all_continuous = self.space.continuous.all()
        polishing = all_continuous or self.rng.random() < 0.5
        if polishing and (point := self._polish(surrogate, history)) is not None:
            return point
        if not (all_continuous and self._polisher.converged):
            ranked, gain = self._around(surrogate, 0, RADIUS * 0.3 ** self.rng.random())
            if gain > LEAST_LOCAL_GAIN:
                return ranked
        return self._other_basin(surrogate, history)

    def _other_basin(self, surrogate: LossModel, history: SearchHistory) -> Array | None:
        """Descend in the best other basin that still promises to catch up."""
        for rank, distance in other_basins(surrogate, self._exhausted)[:2]:
            # The box must not reach over to the better point, or the descent would leave this basin.
            radius = min(RADIUS, distance / 2 / max(int(self.space.numeric.sum()), 1) ** 0.25)
            ranked, gain = self._around(surrogate, rank, radius)
            if gain > LEAST_CATCH_UP * (surrogate.fitted[rank] - surrogate.fitted[0]) + LEAST_BASIN_GAIN:
                return ranked
            if not len(history.pending):  # Otherwise a pending point may be about to make the gain.
                self._exhausted.add(surrogate.rows[rank])
        return None

    def _along_axes(self, surrogate: LossModel, history: SearchHistory) -> Array | None:
        """Change one parameter of the best point by a lot: a poll, which the model only puts in order."""
        U = self.space.snap(self.space.neighbours(surrogate.U[:1], self.rng, n_each=60))
        U = U[cdist(U, history.taken, "chebyshev").min(axis=1) > POLL_DISTANCE]
        mean, sd = surrogate.predict(U)
        return U[np.argsort(mean - 3 * sd)] if len(U) else None

    def _around(self, surrogate: LossModel, rank: int, radius: float) -> tuple[Array, float]:
        """Rank points in a box around a fitted one by the gain over it, and return the largest gain too."""
        u, categories = surrogate.U[rank], np.inf if rank == 0 else 0.0  # A basin keeps its categories.
        reach = np.where(self.space.numeric, np.maximum(radius, 1.5 * self.space.cell), categories)
        box = u - reach, u + reach
        ranked, scores = maximise(surrogate, surrogate.fitted[rank], self._scatter(u, radius), self.rng, box)
        return ranked, math.exp(scores[0])

    def _scatter(self, u: Array, radius: float) -> Array:
        """Points around ``u``, at distances that are log-uniform from a twentieth of ``radius`` up."""
        sizes = radius * 0.05 ** self.rng.random((N_SCATTERED, 1))
        return u + self.space.numeric * sizes * self.rng.standard_normal((N_SCATTERED, self.space.D))


def _least_progress(surrogate: LossModel) -> float:
    """A smaller gain than this is none, or may be luck."""
    return max(LEAST_PROGRESS, 0.5 * surrogate.noise_sd)
