"""The state of a local search: the model's shape, and how far the model is trusted."""

from dataclasses import dataclass

import numpy as np

from gpcore.floats import half_difference
from gpcore.posterior import Lookahead
from gpcore.records import record
from gpcore.types import Array
from gpcore.walls import Wall
from pybads.search.domain import Domain
from pybads.search.local_model import LocalModel
from pybads.search.neighbourhood import Neighbourhood
from pybads.search.shape import LocalShape, learn_shape
from pybads.search.subproblem import search_ball
from pybads.search.walls import behind_wall

_FIRST_RADIUS, _MAX_RADIUS = 0.8, 2.0
_KEEP, _GROW = 0.9, 1.4  # After a gain, the radius is at least these multiples of itself and of the step.
_SHRINK, _SHRINK_AFTER_SHORT_STEP = 0.6, 0.85
_SHORT_STEP = 0.3  # As a share of the radius.
_BATCH_SPACING = 0.2  # The least distance between points of a batch, as a share of their steps.
_N_BASE, _N_PER_AXIS = 14, 6  # The points that the model sees.
_NEW_POINTS_PER_AXIS = 0.5  # Between updates of the shape.
_N_FIRST_UPDATES = 3


@dataclass(frozen=True, eq=False)
class Proposal:
    """Points to evaluate, shape (m, D). There are none if no new feasible point was found."""

    points: Array
    gain: float
    """How far below the best value the confidence bound reaches, in the target's units. May be negative."""


@record("gpcore.TrustRegion")
@dataclass(eq=False)
class TrustRegion:
    """An ellipsoid of the metric's shape around the best point, with the volume of a ball of ``radius``."""

    shape: LocalShape
    radius: float = _FIRST_RADIUS
    n_learned: int = 0
    """How many points there were when the shape was last learned."""
    value: float = np.inf
    step_length: float = 0.0
    max_radius: float = _MAX_RADIUS

    @classmethod
    def start(cls, D: int, radius: float = _FIRST_RADIUS, metric: Array | None = None) -> TrustRegion:
        """Return a region that knows nothing of the target but, perhaps, the proportions of a metric."""
        proportions = np.eye(D) if metric is None else LocalShape(metric).to_round.T
        return cls(LocalShape(proportions / np.sqrt(D)), radius)

    @classmethod
    def spanning(cls, axes: Array) -> TrustRegion:
        """Return the region whose axes are the columns of ``axes`` (D, D)."""
        return cls(LocalShape(np.linalg.inv(axes) / np.sqrt(len(axes))), LocalShape(axes).size)

    def widen_to(self, radius: float) -> None:
        """Make room for steps of this length."""
        self.radius = max(self.radius, min(radius, self.max_radius))

    def fit(self, U: Array, y: Array, domain: Domain) -> Neighbourhood:
        """Model the target around the best of the points ``U`` (n, D). ``y`` is NaN where it failed."""
        D, blocked = U.shape[1], behind_wall(y)
        best = int(np.where(blocked, np.inf, y).argmin())
        V, size = domain.offsets(U, U[best]), _N_BASE + _N_PER_AXIS * D
        nearest = ((V @ self.shape.metric.T) ** 2).sum(axis=1).argsort()
        rows = nearest[~blocked[nearest]][:size]
        gaps = 2 * np.minimum(half_difference(y[rows], y[best]), 1e290)
        if len(y) - self.n_learned >= max(1, _NEW_POINTS_PER_AXIS * D):
            for _ in range(1 if self.n_learned else _N_FIRST_UPDATES):
                self.shape = learn_shape(self.shape, V[rows], gaps)
            self.n_learned = len(y)
        near = nearest[:size]
        is_open = Wall.between(V[near], blocked[near]).is_open if blocked[near].any() else None
        model = LocalModel(self.shape, V[rows], gaps)
        return Neighbourhood(U[best], float(y[best]), self.shape, model, domain, V, is_open)

    def worth_keeping(self, around: Neighbourhood) -> Array:
        """Return the rows that a long search should pass to the next fit, so that its cost stays level."""
        size = _N_BASE + _N_PER_AXIS * len(around.centre)
        if len(around.seen) < 4 * size:
            return np.arange(len(around.seen))
        self.n_learned -= len(around.seen) - 3 * size
        return np.sort(np.argsort(around.lengths(around.seen))[: 3 * size])

    def propose(
        self, around: Neighbourhood, rng: np.random.Generator, n: int = 1, beta: float = 1.0
    ) -> Proposal:
        """Return up to ``n`` new points that minimise the mean less ``beta`` SDs."""
        offsets, bounds = search_ball(around, self.radius, beta, rng)
        chosen = _choose_batch(around, offsets, n, beta)
        self.value = around.value
        self.max_radius = max(_MAX_RADIUS, float(np.abs(around.centre).max()) / 2)  # Far out, stride.
        self.step_length = float(around.lengths(offsets[chosen]).max()) if chosen else self.radius
        gain = -float(around.model.gap(bounds[chosen[0]])) if chosen else 0.0
        return Proposal(around.points(offsets[chosen]), gain)

    def tell(self, y: Array) -> bool:
        """Resize the region given the values at the proposed points. Return whether one was a gain."""
        improved = bool(np.any(y < self.value))
        if improved:
            self.radius = min(max(_KEEP * self.radius, _GROW * self.step_length), self.max_radius)
        elif self.step_length > _SHORT_STEP * self.radius:
            self.radius *= _SHRINK ** np.sqrt(max(len(y), 1) / max(1, len(self.shape.metric) / 2))
        else:  # A short step says little about the region's edge.
            self.radius *= _SHRINK_AFTER_SHORT_STEP
        return improved


def _choose_batch(around: Neighbourhood, ranked: Array, n: int, beta: float) -> list[int]:
    """Take the best new offset, then each next one as if those before had been observed."""
    first = next((i for i, v in enumerate(ranked) if around.is_new(v)), None)
    if first is None or n == 1:
        return [] if first is None else [first]
    lookahead, chosen = Lookahead(around.model.posterior, ranked), [first]
    distinct = np.ones(len(ranked), dtype=bool)
    while len(chosen) < n:
        lookahead.observe(chosen[-1])
        distinct &= around.lengths(ranked - ranked[chosen[-1]]) > _BATCH_SPACING * around.lengths(
            ranked[chosen[-1]]
        )
        order = np.argsort(lookahead.mean - (beta + len(chosen) / 2) * np.sqrt(lookahead.variance))
        following = next((int(i) for i in order[distinct[order]] if around.is_new(ranked[i])), None)
        if following is None:
            break
        chosen.append(following)
    return chosen
