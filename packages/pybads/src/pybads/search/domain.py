"""Where a search may go."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpcore.types import Array


@dataclass(frozen=True, eq=False)
class Domain:
    """Bounds of shape (D,), which may be infinite, and what else restricts points ``U`` (n, D)."""

    lower: Array
    upper: Array
    periods: Array | None = None
    """0 where an axis is not periodic. A periodic axis has infinite bounds, and is not wrapped."""
    round_off: Callable[[Array], Array] | None = None
    """Moves points to the nearest that can be evaluated, if some variables are discrete."""
    allows: Callable[[Array], Array] | None = None
    """Says which points satisfy the constraints other than the bounds."""
    is_known: Callable[[Array], bool] | None = None
    """Says whether a point (D,) has been evaluated, in case the search is not shown them all."""
    grid: Array | None = None
    """The step of each discrete variable, and 0 for the others."""

    @property
    def grid_steps(self) -> Array:
        """The offsets (m, D) of one step up in each discrete variable, and then of one step down."""
        grid = np.zeros(len(self.lower)) if self.grid is None else self.grid
        steps = np.diag(grid)[grid > 0]
        return np.vstack([steps, -steps])

    def project(self, U: Array) -> Array:
        """Return the nearest points within the bounds and on the grid."""
        U = np.minimum(np.maximum(U, self.lower), self.upper)
        return U if self.round_off is None else self.round_off(U)

    def feasible(self, U: Array) -> Array:
        """Return those of the projected points that the constraints allow."""
        U = self.project(U)
        return U if self.allows is None or not len(U) else U[self.allows(U)]

    def offsets(self, U: Array, centre: Array) -> Array:
        """Return ``U - centre``, the shorter way round each periodic axis."""
        V = U - centre
        if self.periods is None:
            return V
        return V - self.periods * np.round(V / np.where(self.periods > 0, self.periods, 1))
