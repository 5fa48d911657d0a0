"""All that a run remembers between batches, besides its evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.engine.basins import Basin, Ending, Patience
from pybads.engine.confirmation import Confirmation
from pybads.engine.noise_test import NoiseTest
from pybads.engine.noisy_state import NoisyState
from pybads.engine.smoother import Smoother
from pybads.engine.state import DEFAULT_TOL_FUN, Context
from pybads.search import Neighbourhood, TrustRegion

type End = Literal["confirmed", "stalled", "joined", "tol_mesh", "tol_stall_iters"]

PATIENCE = Patience(if_sure=0, if_slow=2, if_wide=4, most_restarts=8)
"""Of a single run. ``fit`` has more."""


@record("pybads.engine.Poll")
@dataclass(eq=False)
class Poll:
    """The points yet to be tried, most promising first, and the best value before the poll began."""

    untried: Array
    value: float
    size: float


@record("pybads.engine.Descent")
@dataclass(eq=False)
class Descent:
    """One descent to a local minimum. It knows only the evaluations from ``first_row`` on."""

    region: TrustRegion
    first_row: int = 0
    mesh_size: float = 1.0
    rows: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    """Those that it still uses. Distant ones are forgotten, to bound the cost of a step."""
    n_seen: int = 0
    """The number of rows that the run had when the descent last looked."""
    n_before: int = 0
    """The same when it took its first step."""
    value: float = np.inf
    """The lowest value that it has seen."""
    values: list[float] = field(default_factory=list)
    """The same at the start of each iteration."""
    tolerance: float = DEFAULT_TOL_FUN
    """The least gain that counts. It is above ``tol_fun`` while the descent is not precise."""
    is_precise: bool = True
    """False with noise, and while it trails an earlier descent: it need then only find the basin."""
    n_searches: int = 0
    """Search steps in this iteration."""
    n_quiet: int = 0
    """Successive search steps for which the model expected no gain."""
    n_blind: int = 0
    """Successive search steps whose values could not be told from the best through the noise."""
    n_idle: float = 0
    """Evaluations since ``idle_value``, the lowest value when a gain last counted."""
    idle_value: float = np.inf
    n_explained: list[int] = field(default_factory=list)
    """For each known basin, how many of the latest evaluations in a row its model explains."""
    passed_step: Array | None = None
    """The softest step of a first confirmation that held, until the second is made."""
    is_confirmed: bool = False
    poll: Poll | None = None
    polled_value: float = np.inf
    """The lowest value when it last polled at the coarsest mesh, to check its end."""
    confirmation: Confirmation | None = None
    end: End | None = None

    def fit(self, context: Context) -> Neighbourhood:
        """Model the target around this descent's best point."""
        return self.region.fit(context.data.U[self.rows], context.data.y[self.rows], context.domain)


@record("pybads.engine.Review")
@dataclass(eq=False)
class Review:
    """A search for the minimum of the trend beneath ripples."""

    smoother: Smoother
    hidden: Array
    """Rows that crowd into one ripple or step, where they would pass for a precise measure of the trend."""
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
    unit: float = 1.0
    """What corresponds to one unit of log-likelihood: 1, unless the first values differ by less."""
    is_extended: bool = False
    """Whether the design has been extended, for want of usable values."""
    endings: list[Ending] = field(default_factory=list)
    """Of the descents so far, and of those that the run was told of."""
    n_restarts_left: int = PATIENCE.most_restarts
    mesh_ran_out: bool = False
    """Whether the best descent was ended by ``tol_mesh``."""
    review: Review | None = None
    reviewed_values: list[float] = field(default_factory=list)
    """The lowest value at the start of each review."""
    noise: NoisyState = field(default_factory=NoisyState)

    @classmethod
    def start(cls, u0: Array, noise_test: NoiseTest, earlier: Sequence[Ending] | None = None) -> State:
        """Return the state before the first step.

        With ``earlier``, the run is one start of several that others arrange, and so makes no restarts.
        """
        n_restarts = PATIENCE.most_restarts if earlier is None else 0
        descent = Descent(TrustRegion.start(len(u0)))
        return cls(u0, noise_test, descent, endings=list(earlier or ()), n_restarts_left=n_restarts)

    @property
    def basins(self) -> list[Basin]:
        """The basins that have been found."""
        return [ending.basin for ending in self.endings if ending.basin]

    @property
    def value_to_beat(self) -> float:
        """The lowest value at which a descent has ended."""
        return min((ending.value for ending in self.endings), default=np.inf)
