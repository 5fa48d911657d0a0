"""Local convergence by the search step of BADS, on the continuous parameters of the best sample."""

import numpy as np

from gpcore.types import Array
from pybads.search import Domain, TrustRegion
from pybads.tuning.optimizer import ROUNDING, SearchHistory
from pybads.tuning.space import SAME, SearchSpace
from pybads.tuning.surrogate import typical_gap

RADIUS = 0.4  # The largest, a fifth of each range: longer moves are for the global steps.
# Gains, as shares of a typical gap between losses: one that earns another turn at once, one that
# counts as progress, and a predicted one that is still worth an evaluation.
LARGE_GAIN, SMALL_GAIN, LEAST_GAIN = 3e-5, 3e-6, 1e-7


class Polisher:
    """A trust region that follows the best point. Like BADS, it works in [-1, 1] on each axis."""

    def __init__(self, space: SearchSpace) -> None:
        self.space, self.free = space, space.continuous
        self.D = int(self.free.sum())
        self.region = TrustRegion.start(max(self.D, 1), RADIUS)
        self.centre = np.full(space.D, np.inf)
        self.proposed: Array | None = None  # Until its loss is known.
        self.patience = 0  # Steps without progress that it may still take.
        self.gaining = False

    def update(self, history: SearchHistory) -> None:
        """Learn how the last proposal fared, and follow the best point if it was found by other means."""
        if self.proposed is not None:
            if (self.space.gaps(history.pending, self.proposed) < SAME).any():
                return
            gaps = self.space.gaps(history.U, self.proposed)
            y = history.y[gaps.argmin()] if gaps.min() < ROUNDING else np.nan
            gain = (self.region.value - y) / typical_gap(history.y)
            self.proposed, self.gaining = None, gain > LARGE_GAIN
            self.patience = self.D + 3 if gain > SMALL_GAIN else self.patience - 1
            if self.region.tell(np.array([y])):
                self.centre = history.U[gaps.argmin()]
        best = history.U[np.nanargmin(history.y)]
        if (moved := np.abs(best - self.centre).max()) > 0:
            self.centre, self.patience = best, self.D + 3
            self.region.radius = min(max(self.region.radius, 4 * moved), RADIUS)

    @property
    def converged(self) -> bool:
        return self.patience <= 0

    def propose(self, history: SearchHistory, rng: np.random.Generator) -> Array | None:
        """The next point, shape (1, D); None if there is nothing to gain or too little to go on."""
        rows = (self.centre == history.U)[:, ~self.free].all(axis=1)
        U, y = history.U[rows][:, self.free], history.y[rows]
        if not self.D or self.converged or self.proposed is not None or np.isfinite(y).sum() < 2 * self.D + 2:
            return None
        around = self.region.fit(2 * U - 1, y, Domain(-np.ones(self.D), np.ones(self.D)))
        proposal = self.region.propose(around, rng, beta=2.0)
        if not len(proposal.points) or proposal.gain < LEAST_GAIN * typical_gap(history.y):
            self.patience = 0
            return None
        point = self.proposed = self.centre.copy()
        point[self.free] = (proposal.points[0] + 1) / 2
        return point[None]
