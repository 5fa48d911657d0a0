"""How much each stream draws.

To first order, a stream of ``M`` draws has variance ``spread / M`` with
``spread = sum(w**2 / p) - sum(w)**2`` over its cells, plus a term for any overlap between them. The cheapest
way to a given total variance makes ``M`` proportional to ``sqrt(spread)``. The unknown ``p`` come from
earlier calls or from a discarded pilot.
"""

from dataclasses import dataclass

import numpy as np

from pyibs._block_and_tail import DrawPlan, whole
from pyibs._statistic import Statistic
from pyibs._streams import Streams
from pyibs._types import Array

_OWN_MATCHES = 0.4  # A cell must get this share of its expected matches,
_SHARED_MATCHES = 0.2  # or this share where cells pool their draws, which leaves precision to spare.
_DRAWS_PER_CELL = 4  # With fewer, the errors of a stream's cells hardly cancel.
_MATCHES_PER_COPY = 5  # Where conditions are few, smaller counts would skew the error.
_DRIFT = 0.5  # The squared standard errors by which parameters are expected to differ from those planned for.
_MEMORY = 50  # Calls over which match rates are averaged.


@dataclass(eq=False)
class Rates:
    """A running average of match rates, pooled over the copies of each cell."""

    mean: Array
    step: Array  # The average of 1 / draws: what one more match in a call would have added.
    copies: int
    n_calls: float = 1

    @classmethod
    def of(cls, statistic: Statistic) -> Rates:
        """Return the rates of one call."""
        copies, step = statistic.streams.copies, statistic.streams.to_cells(1 / (statistic.b - 1))
        mean: Array = (statistic.a - 1.0) * step
        if copies > 1:
            mean, step = (values.reshape(copies, -1).sum(axis=0) / copies for values in (mean, step / copies))
        return cls(mean, step, copies)

    def update(self, statistic: Statistic) -> None:
        """Add a call to the average."""
        latest, self.n_calls = Rates.of(statistic), min(self.n_calls + 1, _MEMORY)
        self.mean += (latest.mean - self.mean) / self.n_calls
        self.step += (latest.step - self.step) / self.n_calls

    def probabilities(self) -> Array:
        """Return each cell's rate with half a match and half a miss added, so that none is 0 or 1."""
        return np.tile((self.n_calls * self.mean + self.step / 2) / (self.n_calls + self.step), self.copies)


def _least_block(streams: Streams, p: Array) -> Array:
    """Return the draws that each stream needs for its error to be near normal, whatever the precision."""
    least = _DRAWS_PER_CELL * streams.n_extra_cells
    if streams.copies == 1:
        return least
    observed = streams.cell_size / streams.to_cells(streams.size)
    rarest = np.minimum.reduceat(np.maximum(p, observed), streams.first_cell)
    to_a_miss = np.minimum(1 / (1 - p.take(streams.first_cell)), streams.size)
    return np.maximum(least, np.where(streams.n_extra_cells, _MATCHES_PER_COPY / rarest, to_a_miss))


def allocate(
    streams: Streams,
    p: Array,
    weight: Array,
    variance: float,
    least_draws: float = 0,
    overlap: Array | float = 0.0,
) -> tuple[DrawPlan, float]:
    """Return the cheapest plan for a variance, of at least ``least_draws``, and the variance to expect."""
    squared_weight = streams.by_stream(weight) ** 2
    curvature = streams.n_extra_cells * squared_weight  # The second-order variance is this over 2 M**2.
    # A spread can vanish at p, but not at parameters nearby.
    spread = (
        np.maximum(streams.by_stream(weight**2 / p) + overlap - squared_weight, 0)
        + _DRIFT * curvature / streams.size
    )
    effort = np.sqrt(spread)
    if (total := effort.sum()) > 0:
        effort *= max(total / variance, least_draws / total)
    if streams.mixed and total > 0:  # Keep the second-order variance under a quarter of the total.
        effort = np.maximum(effort, np.sqrt(2 * np.count_nonzero(curvature) * curvature / variance))
        effort = np.maximum(effort, _least_block(streams, p))
    share = np.where(streams.mixed & (streams.to_cells(streams.size) > 1), _SHARED_MATCHES, _OWN_MATCHES)
    plan = DrawPlan(whole(effort), whole(share * streams.to_cells(effort) * p), p)
    return plan, float(((spread + curvature / (2 * plan.block)) / plan.block).sum())


def plan_blindly(streams: Streams, draws: Array, matches: Array | float) -> DrawPlan:
    """Return a plan that assumes nothing of the model, from the draws and matches wanted for each cell."""
    least_matches = np.ceil(np.broadcast_to(matches, draws.shape)).astype(np.intp)
    return DrawPlan(whole(streams.by_stream(draws)), least_matches, np.ones(len(draws)))
