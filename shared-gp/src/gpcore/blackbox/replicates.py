"""What repeated calls tell of a function: whether it is noisy, and whether it still gives its stored values.

If the function is unchanged, a stored value and ``m`` fresh ones at the same point are exchangeable,
whatever the law of the noise. Give each of them a weight ``w`` that grows as it stands out from the rest.
Then ``w_stored / mean(w)`` has expectation 1, and by Ville's inequality the product of these ratios over
many points ever reaches ``1 / alpha`` with probability at most ``alpha``. That bounds the false alarms.
The rule for stopping early sets the power and the cost, which ``testbed.benchmark.checking`` measures.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.target import show
from gpcore.floats import half_difference
from gpcore.types import Array

Draw = Callable[[Array], Evaluations]
"""Calls the function at a point. It returns one row, or none if the budget for calls is spent."""

RELATIVE_ROUNDING = 4e-15
CANCELLATION_ROUNDING, MAX_RELATIVE_ROUNDING = 2e-11, 2e-8
"""A sum of terms that nearly cancel is rounded more coarsely than its size suggests, up to these limits."""
N_EXACT_POINTS = 3
"""Agreement to rounding at this many points ends the check."""
MAX_POINTS = 40  # The most stored points that one check tries, besides the extremes.
FALSE_ALARM_RATE = 1 / 2000
N_REPLICATES, N_REPLICATES_IF_SUSPECT, N_REPLICATES_OF_OUTLIER = 2, 8, 24
HEDGE = 0.15
"""Each ratio is mixed with this share of 1, so that one wild replicate cannot undo many points."""
SUSPECT_EVIDENCE = 1.5
"""Above this log of the product, a change is likely enough to be worth more replicates at each point."""
LEAST_NOISY_POINTS = 5
AGREEMENT_RATIO, AGREEMENT_POINTS = 2.1, 4.25
"""After ``k`` points, gaps below ``ratio * exp(-points / k)`` times the scatter end the check."""
FEW_POINTS = 8
"""Fewer stored values than this are too few for the product, so each is judged alone."""
OUTLIER_SDS, EXTREME_SDS = 8, 60
"""The gap that is a change by itself: for one of a few values, and for the extremes of many."""
MAX_FAILURES = 8
"""A point that had a value and now fails this many times in a row is a change."""


@dataclass(frozen=True, eq=False)
class Change:
    """A point at which a function no longer gives its stored value."""

    x: Array
    before: float
    now: float

    def __str__(self) -> str:
        now = "fails" if math.isnan(self.now) else f"gives {self.now}"
        return f"at {show(self.x)} it gave {self.before} and now {now}"


def differ(values: Array, negligible: float = 0.0) -> bool:
    """Return whether values at one point differ by more than rounding, and by more than ``negligible``."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return False
    size = np.abs(values).max()
    rounding = max(RELATIVE_ROUNDING * size, min(CANCELLATION_ROUNDING, MAX_RELATIVE_ROUNDING * size))
    return bool(half_difference(values.max(), values.min()) > max(rounding, negligible) / 2)


def find_change(
    draw: Draw,
    stored: Evaluations,
    noisy: bool | None,
    atol: float,
    rtol: float = 1e-12,
    check_extremes: bool = False,
) -> Change | None:
    """Call a function again at stored points, until it is clear whether it still gives their values.

    Parameters
    ----------
    draw
        Calls the function.
    stored
        Its earlier values, which are finite and were not selected for their noise.
    noisy
        Whether the function is noisy, or ``None`` if that is unknown.
    atol, rtol
        The absolute and relative differences that count as rounding.
    check_extremes
        Whether to try the lowest and highest values of a noisy function too. An exact one's always are.

    Returns
    -------
    Change or None
        A point that shows the change, if there is one.
    """
    is_few, test, n_agreeing = len(stored) < FEW_POINTS, _SequentialTest(), 0
    extremes, others = _rows_to_try(stored)
    for row in extremes + others:
        is_extreme = row in extremes
        limit = _outlier_limit(is_few, check_extremes and is_extreme)
        if noisy and is_extreme and limit == math.inf:
            continue
        old, fresh = stored[[row]], _replicated(draw, stored.X[row], stored[:0], 1)
        if not len(fresh):
            break
        change = Change(old.X[0], float(old.y[0]), float(fresh.y[0]))
        rounding = atol + rtol * abs(change.before)
        if not noisy and abs(change.now - change.before) <= rounding:
            n_agreeing += 1
        elif noisy is False or math.isnan(change.now):
            return change
        else:
            n = N_REPLICATES_IF_SUSPECT if is_few or test.evidence > SUSPECT_EVIDENCE else N_REPLICATES
            fresh = _replicated(draw, change.x, fresh, n)
            if not is_extreme and len(fresh) == n:  # The extremes were selected for their noise.
                test.add(Evaluations.joined([old, fresh]), rounding)
            if _stands_out(old, fresh, limit, rounding, noisy):
                fresh = _replicated(draw, change.x, fresh, N_REPLICATES_OF_OUTLIER)
            if test.shows_change() or _stands_out(old, fresh, limit, rounding, noisy):
                return change
            noisy = True if differ(fresh.y, rounding) else noisy  # Ties do not prove that it is exact.
        if n_agreeing == N_EXACT_POINTS or test.shows_no_change():
            break
    return None


def _outlier_limit(is_one_of_few: bool, is_checked_extreme: bool) -> float:
    """Return the gap from its replicates, in SDs, at which a single value shows a change."""
    if is_one_of_few:
        return OUTLIER_SDS
    return EXTREME_SDS if is_checked_extreme else math.inf


def _rows_to_try(stored: Evaluations) -> tuple[list[int], list[int]]:
    """Return the rows of the extreme values, and others. The most remote, where edits show most, leads."""
    if not len(stored):
        return [], []
    extremes = list(dict.fromkeys([int(stored.y.argmin()), int(stored.y.argmax())]))
    others = [
        row for row in np.random.default_rng(0).permutation(len(stored)).tolist() if row not in extremes
    ]
    widths = np.ptp(stored.X, axis=0)
    distances = np.sum(np.abs(stored.X - np.median(stored.X, axis=0)) / np.where(widths, widths, 1), axis=1)
    if others:
        others.insert(0, others.pop(int(distances[others].argmax())))
    return extremes, others[:MAX_POINTS]


def _replicated(draw: Draw, x: Array, fresh: Evaluations, n: int) -> Evaluations:
    """Add finite values at ``x`` until there are ``n``. If there are none to be had, return a row of NaN."""
    n_failures = 0
    while len(fresh) < n and n_failures < MAX_FAILURES and len(new := draw(x)):
        if np.isfinite(new.y[0]):
            fresh, n_failures = Evaluations.joined([fresh, new]), 0
        else:
            n_failures += 1
    return Evaluations.unknown(len(x)) if n_failures and not len(fresh) else fresh


def _stands_out(
    old: Evaluations, fresh: Evaluations, limit: float, rounding: float, noisy: bool | None
) -> bool:
    """Return whether a value is over ``limit`` SDs from its replicates, or off those of an exact function."""
    gap = abs(old.y[0] - fresh.y.mean())
    if not noisy and not differ(fresh.y, rounding):
        return bool(gap > rounding)
    if len(fresh) < 2 or limit == math.inf:
        return False
    sd = np.fmax(fresh.y.std(ddof=1), fresh.sd.mean())
    old_sd = sd if np.isnan(old.sd[0]) else old.sd[0]
    return bool(gap > rounding + limit * math.hypot(old_sd, sd / math.sqrt(len(fresh))))


@dataclass
class _SequentialTest:
    """What the points so far say of a noisy function."""

    evidence: float = 0.0
    """The log of the product of ratios."""
    gaps: list[float] = field(default_factory=list)
    """How far each stored value is from its replicates' mean, scaled to have the SD of their noise."""
    scatters: list[float] = field(default_factory=list)
    """The SD of each point's replicates."""

    def add(self, values: Evaluations, rounding: float) -> None:
        """Take in a stored value followed by its replicates. Supplied SDs count only as relative sizes."""
        m = len(values) - 1
        precisions = values.sd**-2 if np.all(values.sd > 0) else np.ones(m + 1)
        y = values.y - values.y[0] if differ(values.y, rounding) else np.zeros(m + 1)
        squares = precisions * (y - np.average(y, weights=precisions)) ** 2
        own_shares = squares / (1 - precisions / precisions.sum() + 1e-12)
        rest = np.maximum(squares.sum() - own_shares, 0)  # The sum of squares without each value.
        # A value's weight is the likelihood that the others share one normal law, of roughly known scale.
        scale = np.median(self.scatters) ** 2 if self.scatters else squares.mean()
        spreads = rest + scale + 1e-12 * squares.sum() + 1e-300
        weights = (spreads.min() / spreads) ** (m / 2 + 1)
        self.evidence += math.log(HEDGE + (1 - HEDGE) * weights[0] / weights.mean())
        self.gaps.append(math.sqrt(own_shares[0]))
        self.scatters.append(math.sqrt(rest[0] / (m - 1)))

    def shows_change(self) -> bool:
        """Return whether the product has reached its limit."""
        return self.evidence >= -math.log(FALSE_ALARM_RATE)

    def shows_no_change(self) -> bool:
        """Return whether the gaps are too small for a shift of 3 SDs. Square roots tame heavy tails."""
        if (k := len(self.gaps)) < LEAST_NOISY_POINTS or self.evidence > 0:
            return False
        gap, scatter = np.mean(np.sqrt([self.gaps, self.scatters]), axis=1) ** 2
        return bool(gap <= scatter * AGREEMENT_RATIO * math.exp(-AGREEMENT_POINTS / k))
