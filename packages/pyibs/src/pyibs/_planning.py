"""The effort of `IBS`: at least the precision of classic repeats, planned from the earlier calls."""

from typing import NamedTuple

import numpy as np

from pyibs._allocation import Rates, allocate, plan_blindly
from pyibs._block_and_tail import DrawPlan, Tally
from pyibs._result import LikelihoodEstimate
from pyibs._simulator import Sampler
from pyibs._special import classic_variance
from pyibs._statistic import Statistic
from pyibs._streams import Streams
from pyibs._types import Array, Counts

_AIM = 0.65  # Plans aim at this share of the classic variance, so that few calls fall short of it.
_SLACK = 2.0  # Where sharing does far better, a call may have this many times the variance planned,
_LEAST_ALLOWED = 0.3  # but is never held to less than this share of the classic variance.
_PILOT_SHARE = 0.125  # A pilot's draws, as a share of the repeats that were asked for.
_LEAST_PILOT = 2.5  # Draws a stream below which a pilot tells less than it costs.
_PLAN_LIFE = 8  # Calls for which a settled plan is reused.
_MISS_SEARCHES = (100, 1_000, 10_000)  # Draws in which to look for a miss before reporting a variance of 0.
_FEW_STREAMS = 8  # Fewer cannot tell one another that a plan has gone stale.


class _Demand(NamedTuple):
    """The repeats and weights of a call, and their totals over the trials of each cell."""

    trial_reps: int | Counts
    trial_weights: Array | None
    weight: Array  # (C,) the sum of w
    classic: Array  # (C,) the sum of w**2 / num_reps, which scales the variance of classic IBS
    repeats: Array  # (C,) the sum of num_reps
    cell_reps: Counts  # (C,) num_reps of one trial, for the sample cap

    @classmethod
    def of(cls, streams: Streams, reps: int | Counts, weights: Array | None) -> _Demand:
        w = 1.0 if weights is None else weights
        cell_reps = np.broadcast_to(reps, streams.responses.n_trials).take(streams.cell_trial)
        total = streams.by_cell
        return cls(reps, weights, total(w), total(w**2 / reps), total(1.0 * reps), cell_reps)

    def is_for(self, reps: int | Counts, weights: Array | None) -> bool:
        pairs = (reps, self.trial_reps), (weights, self.trial_weights)
        return all(new is old or np.array_equal(np.asarray(new), np.asarray(old)) for new, old in pairs)


class Planner:
    """Makes estimates at least as precise as classic repeats, learning from each how to make the next."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self._learns = streams.mixed or len(streams.trial) >= _FEW_STREAMS
        self._demand: _Demand | None = None
        self._rates: Rates | None = None
        self._plan: DrawPlan | None = None
        self._plan_age = 0
        self._allowed_share = 1.0  # Of the classic variance.
        self._fell_short = False
        self._has_missed, self._searches = False, list(_MISS_SEARCHES)

    def estimate(
        self, sampler: Sampler, reps: int | Counts, weights: Array | None, per_trial: bool
    ) -> LikelihoodEstimate:
        """Estimate the weighted negative log-likelihood."""
        if self._demand is None or not self._demand.is_for(reps, weights):
            self._demand, self._plan = _Demand.of(self.streams, reps, weights), None
        demand = self._demand
        plan = self._plan or self._make_plan(sampler, demand)
        tally = Tally(self.streams, sampler, demand.weight, demand.cell_reps)
        statistic = tally.complete(plan)
        variances = statistic.stream_variances()
        factor = None if self._rates is None else self._shortfall(statistic, variances, demand)
        if factor is not None:
            statistic = tally.complete(plan.scaled(self.streams, factor))
            variances = statistic.stream_variances()
        if self._learns:
            self._learn(statistic, plan, fell_short=factor is not None and bool(factor.min() > 1))
        return statistic.estimate(variances, per_trial, may_miss=self._may_miss(statistic, sampler, demand))

    def _may_miss(self, statistic: Statistic, sampler: Sampler, demand: _Demand) -> bool:
        """Return whether the simulator has ever missed. If the first call did not, look further, once."""
        if not self._has_missed:
            self._has_missed = statistic.has_misses()
            tally = Tally(self.streams, sampler, demand.weight, demand.cell_reps)
            while self._searches and not self._has_missed:
                draws = demand.repeats * self._searches.pop(0) / demand.repeats.sum()
                self._has_missed = tally.complete(plan_blindly(self.streams, draws, 0)).has_misses()
        return self._has_missed

    def _make_plan(self, sampler: Sampler, demand: _Demand) -> DrawPlan:
        streams, self._plan_age = self.streams, 0
        if self._rates is None:
            pilot_draws = _PILOT_SHARE * demand.repeats.sum() / len(streams.trial)
            if not self._learns or (streams.copies == 1 and pilot_draws < _LEAST_PILOT):
                return plan_blindly(streams, demand.repeats, demand.repeats)  # The matches of classic IBS.
            pilot = plan_blindly(streams, _PILOT_SHARE * demand.repeats, 1)
            self._rates = Rates.of(Tally(streams, sampler, demand.weight, demand.cell_reps).complete(pilot))
        p = self._rates.probabilities()
        classic = float(demand.classic @ classic_variance(p))
        # Sharing buys precision as well as time: each trial that joins a stream brings a draw a repeat.
        brought = float(streams.by_stream(demand.repeats) @ (1 - 1 / streams.size))
        plan, expected = allocate(streams, p, demand.weight, _AIM * classic, least_draws=brought)
        self._allowed_share = min(1, max(_LEAST_ALLOWED, _SLACK * expected / classic)) if classic > 0 else 1
        return plan

    def _shortfall(self, statistic: Statistic, variances: Array, demand: _Demand) -> Array | None:
        """Return the factor by which each stream must draw on, or None if the plan was precise enough.

        Each stream is judged by all the *other* streams, so that its effort does not depend on its own draws.
        """
        p = (statistic.a - 0.5) / self.streams.to_cells(statistic.b - 0.5)
        allowed = self._allowed_share * self.streams.by_stream(demand.classic * classic_variance(p))
        excess = variances - allowed
        short = excess < excess.sum()
        if not short.any():
            return None
        most = 2 * demand.cell_reps.max() / self._allowed_share
        others_variance = variances.sum() - variances
        others_allowed = np.maximum(_AIM * (allowed.sum() - allowed), others_variance / most)
        return np.divide(
            others_variance, others_allowed, np.ones(len(short)), where=short & (others_allowed > 0)
        )

    def _learn(self, statistic: Statistic, plan: DrawPlan, fell_short: bool) -> None:
        """Update the rates. One call that fell short is an excursion; two in a row mean a move."""
        moved, self._fell_short = fell_short and self._fell_short, fell_short
        if self._rates is None:
            self._rates = Rates.of(statistic)
        elif moved or not fell_short:
            if moved:
                self._rates.n_calls = min(self._rates.n_calls, 2)
            self._rates.update(statistic)
        self._plan_age += 1
        self._plan = plan if self._plan_age < min(self._rates.n_calls / 3, _PLAN_LIFE) else None
