"""The effort of `Likelihood`: an estimate with a given SD, planned from draws that are not part of it."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from pyibs._allocation import Rates, allocate, plan_blindly
from pyibs._block_and_tail import DrawPlan, Tally, whole
from pyibs._result import LikelihoodEstimate
from pyibs._simulator import IBSSamplingError, Sampler
from pyibs._statistic import Statistic
from pyibs._streams import Streams
from pyibs._types import Array, Parameters

_SD_AIM = 0.9  # Plans aim at this share of the variance.
_PILOT_STEP = 10  # A pilot costs about this many times less than the estimate that it plans.
_LEAST_DRAWS = 500  # With fewer, a few likely responses give too few misses to judge the SD by.
_CAP_REPEATS = 10  # The sample cap is at least that of this many repeats.
_PLAN_SLACK = 1.6  # A plan is good for as long as its effort is within this factor of what is needed.
_BOX_MARGIN = 0.25  # Of its width. So far beyond its box is a plan still trusted.
_TRUSTED_MATCHES = 4  # A rate that rests on this many matches is half trusted.
_UNSEEN_DISCOUNT = 2  # Rates of unseen responses are cut by this, since the rarest set the cost.
_LUCK = 1.5  # The factor by which luck alone may move the variance that an estimate finds for itself.
_RECENT_CALLS = 20
MAX_DRAWS = 1e12  # Hours for the very fastest simulator.

TargetSD = Callable[[float], float]
"""Returns the SD that is wanted at a negative log-likelihood."""


def flatten(value: Parameters) -> list[float]:
    """Return the numbers among some parameters. Anything else becomes NaN, which is never near anything."""
    if isinstance(value, float | Real):
        return [float(value)]
    if hasattr(value, "tolist") and not isinstance(value, np.generic):  # An array or a Series.
        return flatten(value.tolist())
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return [number for part in parts for number in flatten(part)]
    return [np.nan]


def _agree(first: float, second: float) -> bool:
    return first <= _PLAN_SLACK * second and second <= _PLAN_SLACK * first


@dataclass(frozen=True, eq=False)
class _TriedPlan:
    """A plan, what it was made for, and the box around the parameters that it is known to suit."""

    plan: DrawPlan
    neg_logl: float
    sd: float
    variance: float  # As the plan expects it. Small data get less than was asked for.
    low: Array
    high: Array

    def suits(self, point: Array, sd_at: TargetSD) -> bool:
        if point.shape != self.low.shape or not _agree(sd_at(self.neg_logl) ** 2, self.sd**2):
            return False
        margin = _BOX_MARGIN * (self.high - self.low)
        return bool(((self.low - margin <= point) & (point <= self.high + margin)).all())

    def served(self, estimate: LikelihoodEstimate, sd: float) -> bool:
        return _agree(estimate.variance / sd**2, self.variance / self.sd**2)


class FixedSD:
    """Estimates a negative log-likelihood with about the SD that is wanted.

    Ever larger pilots find the effort, and are then discarded. A fit soon keeps to one region, so the
    pilots are skipped at parameters that lie among others for which one plan has served.
    """

    def __init__(self, streams: Streams, weights: Array) -> None:
        self.streams, self.weight = streams, streams.by_cell(weights)
        self._tried: _TriedPlan | None = None
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_CALLS)  # SD wanted, variance found.

    def estimate(self, p: Parameters, sampler: Sampler, sd_at: TargetSD) -> LikelihoodEstimate:
        """Return the estimate at the parameters ``p``, which ``sampler`` simulates."""
        point = np.array(flatten(p))
        reused = self._tried if self._tried and self._tried.suits(point, sd_at) else None
        try:
            statistic = self._run(sampler, reused.plan if reused else self._plan_by_pilots(sampler, sd_at))
        except IBSSamplingError as error:
            raise IBSSamplingError(f"At {p}, counting the rows from 0: {error}") from None
        estimate = statistic.estimate(statistic.stream_variances(), may_miss=True)
        sd = sd_at(estimate.value)
        if not (reused and reused.served(estimate, sd)):
            plan, variance = self._plan_from(statistic, sd)
            box = (point, point) if reused else self._box_with(point, plan)
            self._tried = _TriedPlan(plan, estimate.value, sd, variance, *box)
        return LikelihoodEstimate(estimate.value, self._steadied(estimate.variance, sd))

    def _steadied(self, variance: float, sd: float) -> float:
        """Return the mean variance of recent estimates at this SD, as far as this one's own allows.

        Lucky draws lower an estimate's own variance along with its value. A solver would give such
        estimates more weight, and its fit would be too good.
        """
        alike = [earlier for wanted, earlier in self._recent if wanted == sd]
        self._recent.append((sd, variance))
        typical = sum(alike) / len(alike) if alike else variance
        if not typical / _LUCK**2 < variance < typical * _LUCK**2:  # The parameters differ, not the luck.
            return variance
        return min(max(typical, variance / _LUCK), variance * _LUCK)

    def _box_with(self, point: Array, plan: DrawPlan) -> tuple[Array, Array]:
        """Return the last plan's box, grown to hold a point, where that plan would have served too."""
        last = self._tried
        if last is None or last.low.shape != point.shape:
            return point, point
        # In the cheapest plan, each stream's share of the variance is its share of the draws.
        variance_ratio = np.average(plan.block / last.plan.block, weights=plan.block)
        if _agree(variance_ratio, 1) and _agree(int(last.plan.block.sum()), int(plan.block.sum())):
            return np.minimum(point, last.low), np.maximum(point, last.high)
        return point, point

    def _run(self, sampler: Sampler, plan: DrawPlan) -> Statistic:
        tally = Tally(self.streams, sampler, self.weight, np.maximum(plan.matches, _CAP_REPEATS))
        return tally.complete(plan)

    def _plan_by_pilots(self, sampler: Sampler, sd_at: TargetSD) -> DrawPlan:
        streams = self.streams
        pilot_plan = plan_blindly(streams, streams.by_cell(2.0), 1)
        while True:
            # A pilot does not wait for the rare responses of a shared stream, until one may be impossible.
            skips_tail = streams.is_mixed & (pilot_plan.block < sampler.limits.max_iter)
            matches = np.where(streams.to_cells(skips_tail), 0, pilot_plan.matches)
            pilot = self._run(sampler, pilot_plan._replace(matches=matches))
            sd = sd_at(float(self.weight @ pilot.neg_log_p()))
            plan, _ = self._plan_from(pilot, sd)
            growth = plan.block.sum(dtype=float) / pilot.b.sum() / _PILOT_STEP
            if growth < 2:
                return plan
            if not pilot.hits.all():  # The plan rests on guesses, so the pilots grow step by step.
                factor = min(1, _PILOT_STEP / growth) / _PILOT_STEP
            elif (n_draws := plan.block.sum(dtype=float)) <= MAX_DRAWS:
                factor = 1 / _PILOT_STEP
            else:
                raise ValueError(
                    f"sd={sd:g} needs {n_draws:.0e} draws, and the limit is {MAX_DRAWS:g}. Raise sd."
                )
            pilot_plan = plan.scaled(streams, np.full(len(plan.block), factor))

    def _plan_from(self, statistic: Statistic, sd: float) -> tuple[DrawPlan, float]:
        """Return the plan that some draws suggest, and the variance to expect."""
        streams, hits = self.streams, statistic.hits
        p, unseen = Rates.of(statistic).probabilities(), hits == 0
        # As Good and Turing found, the responses never met are about as likely in all as those met once.
        p[unseen] *= min(1, (np.count_nonzero(hits == 1) + 1) / (_UNSEEN_DISCOUNT * unseen.sum() + 1))
        overlap = statistic.overlap * statistic.b
        plan, variance = allocate(streams, p, self.weight, _SD_AIM * sd**2, _LEAST_DRAWS, overlap)
        # A rate that rests on few matches may be luck, and a tail that waits for it in vain is costly.
        trust = np.where(streams.to_cells(streams.is_mixed), hits / (hits + _TRUSTED_MATCHES), 1)
        matches = whole(trust * plan.matches)
        if unseen.any():
            # These may be far rarer still. With m matches each adds a variance of w**2 / m, but waiting for
            # the last of k in a stream brings the others about log(k) more.
            n_unseen = streams.to_cells(streams.by_stream(unseen.astype(float)))[unseen]
            matches[unseen] = whole((self.weight[unseen] ** 2).sum() / sd**2 - np.log(n_unseen))
        return plan._replace(matches=matches), variance
