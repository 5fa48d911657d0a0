"""The best point, the GP around it, and where it is safe to step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpcore.types import Array
from pybads.search.domain import Domain
from pybads.search.local_model import LocalModel
from pybads.search.shape import LocalShape


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """All that a step is chosen from. Offsets ``V`` (m, D) are from ``centre``."""

    centre: Array
    value: float
    shape: LocalShape
    model: LocalModel
    domain: Domain
    seen: Array
    """Offsets of all evaluated points."""
    is_open: Callable[[Array], Array] | None
    """Which offsets lie on this side of the walls, if there are any nearby."""

    @property
    def constrained(self) -> bool:
        """Whether anything but the bounds is in the way."""
        return self.is_open is not None or self.domain.allows is not None

    def bound_sides(self, v: Array) -> Array:
        """Return, for each variable at this offset, 1 on its upper bound, -1 on its lower, and else 0."""
        on_upper, on_lower = v >= self.domain.upper - self.centre, v <= self.domain.lower - self.centre
        return on_upper.astype(float) - on_lower.astype(float)

    def face(self, held: Array) -> Array:
        """Return orthonormal columns, in round coordinates, for the moves that keep these variables."""
        return np.linalg.qr(self.shape.to_round[~held].T)[0] if held.any() else np.eye(len(held))

    def lengths(self, V: Array) -> Array:
        """Return the round lengths of offsets."""
        return np.sqrt(((V @ self.shape.to_round) ** 2).sum(axis=-1))

    def feasible(self, V: Array) -> Array:
        """Return the offsets moved into the bounds, without those that are forbidden or behind a wall."""
        V = self.domain.feasible(self.centre + V) - self.centre
        return V if self.is_open is None or not len(V) else V[self.is_open(V)]

    def points(self, V: Array) -> Array:
        """Return the points at these offsets. Those that were moved to a bound lie exactly on it."""
        lower, upper, centre = self.domain.lower, self.domain.upper, self.centre
        return np.where(lower - centre >= V, lower, np.where(upper - centre <= V, upper, centre + V))

    def is_new(self, v: Array) -> bool:
        """Return whether an offset differs from all that have been evaluated."""
        if self.domain.is_known is not None and self.domain.is_known(self.points(v)):
            return False
        return bool(np.abs(self.domain.offsets(self.seen, v)).max(axis=1).min() > 1e-11)

    def derivatives(self) -> tuple[Array, Array]:
        """Return the target's gradient and Hessian at the centre, according to the model."""
        metric, (gradient, hessian) = self.model.metric, self.model.gradient_and_hessian(0 * self.centre)
        return self.model.slope * (gradient @ metric), self.model.slope * (metric.T @ hessian @ metric)
