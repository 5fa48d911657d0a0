"""All that a run remembers between batches, besides its evaluations."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.engine.confirmation import Confirmation
from pybads.engine.noise_test import NoiseTest
from pybads.engine.noisy_state import NoisyState
from pybads.engine.smoother import Smoother
from pybads.engine.state import DEFAULT_TOL_FUN, Context
from pybads.search import Neighbourhood, TrustRegion

End: TypeAlias = Literal["confirmed", "stalled", "tol_mesh", "tol_stall_iters", "known basin"]


@record("pybads.engine.Descent")
@dataclass(eq=False)
class Descent:
    """One descent to a local minimum."""

    region: TrustRegion
    rows: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    n_seen: int = 0
    first_row: int = 0
    mesh_size: float = 1.0
    value: float = np.inf
    tolerance: float = DEFAULT_TOL_FUN
    trails: bool = False
    end: End | None = None
    values: list[float] = field(default_factory=list)
    n_searches: int = 0
    n_quiet: int = 0
    n_until_confirm: int = 0
    n_idle: float = 0
    reference: float = np.inf
    gain: float = np.inf
    value_before_poll: float = np.inf
    untried: Array = field(default_factory=lambda: np.empty(0))
    confirmation: Confirmation | None = None
    confirmed: bool = False

    def fit(self, context: Context) -> Neighbourhood:
        """Model the target around this descent's best point."""
        return self.region.fit(context.data.U[self.rows], context.data.y[self.rows], context.domain)


@record("pybads.engine.Review")
@dataclass(eq=False)
class Review:
    """A search for the minimum of the trend beneath ripples."""

    smoother: Smoother
    hidden: Array
    """Rows that crowd into one ripple, where they would pass for a precise measure of the trend."""
    n_batches: int = 0


@record("pybads.engine.State")
@dataclass(eq=False)
class State:
    """What the phases read and write. ``phase`` names the one that runs next."""

    u0: Array
    noise_test: NoiseTest
    descent: Descent
    phase: str = "design"
    tol_fun: float = DEFAULT_TOL_FUN
    n_extensions: int = 0
    noise: NoisyState = field(default_factory=NoisyState)
    review: Review | None = None
    reviewed_values: list[float] = field(default_factory=list)
    patch: Array | None = None
    first_row: int = 0
    n_restarts_left: int = 2
    settled_value: float = np.inf
    leader_end: End | None = None

    @classmethod
    def start(cls, u0: Array, noise_test: NoiseTest, phase: str = "design") -> "State":
        """Return the state of a search that has yet to begin."""
        return cls(u0, noise_test, Descent(TrustRegion.start(len(u0))), phase)
