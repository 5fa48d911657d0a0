"""Increasing maps of one variable ``x`` onto the whole real line.

::

    no bound      z = x
    lower bound   z = log(x - lb)
    upper bound   z = -log(ub - x)
    both bounds   z = Phi^-1((x - lb) / (ub - lb))
    a prior       z = Phi^-1(prior cdf(x))

The last makes any prior standard normal, whatever its decades, poles or tails. It is held as a table, so
that a saved posterior needs none of the prior's code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp
lazy from scipy.interpolate import CubicHermiteSpline

from gpcore.records import record
from gpcore.types import Array

# A bound this many plausible widths away stands for infinity. It is still enforced, but warping
# against it would leave too few digits to tell plausible points apart.
REMOTE = 1e8
TINY = np.finfo(float).tiny
LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)

# A prior is integrated at these offsets from its centre, in half widths of its central range. They are
# dense in the bulk, and reach far enough for the tails of a Cauchy distribution.
_OFFSETS = np.sinh(np.sinh(np.linspace(-4.2, 4.2, 8001)))
_NODES_PER_KNOT = 25
_LEAST_STEP = 1e-9  # In z. Knots that are closer, as across a gap in the prior, count as one.
_NEWTON_STEPS = 4
_REACH = 1e6  # In z. A prior's table ends here, if the bounds have not ended it before.
_PROBE, _MAX_PROBE_SCORE = 4.0, 6.0  # See ``Quantile.fills_bounds``.

Slope = tuple[Array | float, Array | float]


@dataclass(frozen=True)
class Identity:
    """No warp."""

    def forward(self, x: Array) -> Array:
        return x

    def inverse(self, z: Array) -> Array:
        return z

    def log_slope(self, z: Array) -> Slope:
        """Return ``log(dx/dz)`` and its derivative."""
        return 0.0, 0.0


@dataclass(frozen=True)
class Log:
    """The warp for one bound: ``side`` is 1 if the variable lies above it, and -1 if below."""

    bound: float
    side: int

    def forward(self, x: Array) -> Array:
        return self.side * np.log(self.side * (x - self.bound))

    def inverse(self, z: Array) -> Array:
        return self.bound + self.side * np.exp(self.side * z)

    def log_slope(self, z: Array) -> Slope:
        return self.side * z, self.side


@dataclass(frozen=True)
class Probit:
    """The warp for two bounds. It measures from the nearer one, so it is equally precise at both."""

    lower: float
    upper: float

    def forward(self, x: Array) -> Array:
        above, below = x - self.lower, self.upper - x
        return np.copysign(ndtri(np.minimum(above, below) / (self.upper - self.lower)), above - below)

    def inverse(self, z: Array) -> Array:
        gap = (self.upper - self.lower) * ndtr(-np.abs(z))
        return np.where(z < 0, self.lower + gap, self.upper - gap)

    def log_slope(self, z: Array) -> Slope:
        return np.log(self.upper - self.lower) - LOG_SQRT_2PI - 0.5 * z**2, -z


def warp_for_bounds(lb: float, ub: float) -> Identity | Log | Probit:
    """Return the warp for these bounds, which may be infinite."""
    if np.isfinite(lb) and np.isfinite(ub):
        return Probit(lb, ub)
    if np.isfinite(lb):
        return Log(lb, 1)
    return Log(ub, -1) if np.isfinite(ub) else Identity()


def near_bounds(lb: float, ub: float, plb: float, pub: float) -> tuple[float, float]:
    """Return the hard bounds, with infinity for one that is remote from the plausible range."""
    has_lower, has_upper = (gap / REMOTE < pub - plb for gap in (plb - lb, ub - pub))
    return lb if has_lower else -np.inf, ub if has_upper else np.inf


def innermost(lb: float, ub: float) -> tuple[float, float]:
    """Return the first and the last number between the bounds at which no warp underflows."""
    least_gap = TINY * max(ub - lb, 1) if np.isfinite(ub - lb) else TINY
    return max(np.nextafter(lb, ub), lb + least_gap), min(np.nextafter(ub, lb), ub - least_gap)


@record("pyvbmc.QuantileWarp")
@dataclass(frozen=True, eq=False)
class Quantile:
    """The warp for a prior: that for the bounds, which gives ``s``, and then a cubic spline to ``z``."""

    lower: float
    upper: float
    knots: Array
    """(3, n): increasing ``z``, and ``s`` and ``ds/dz`` there."""

    @classmethod
    def of(
        cls, log_density: Callable[[Array], Array], lb: float, ub: float, central: tuple[float, float]
    ) -> Quantile:
        """Tabulate a prior, which need not be normalised. ``central`` is a range that holds its bulk."""
        first, last = innermost(lb, ub)
        lower, upper = near_bounds(lb, ub, *central)
        base = warp_for_bounds(lower, upper)
        low, high = base.forward(np.clip(central, first, last))
        with np.errstate(all="ignore"):  # The far tails overflow, and are then left out.
            x = np.clip(base.inverse((low + high) / 2 + (high - low) / 2 * _OFFSETS), first, last)
            s, rows = np.unique(base.forward(x), return_index=True)
            log_heights = log_density(x[rows]) + base.log_slope(s)[0]
            usable = np.isfinite(log_heights)
            z = _normal_scores(s[usable], log_heights[usable])
        return cls(lower, upper, _thinned(z, s[usable]))

    @cached_property
    def base(self) -> Identity | Log | Probit:
        """The warp for the bounds."""
        return warp_for_bounds(self.lower, self.upper)

    @cached_property
    def fills_bounds(self) -> bool:
        """Whether the prior keeps some mass next to both bounds, as a uniform or log-uniform one does."""
        scores = np.interp([-_PROBE, _PROBE], self.knots[1], self.knots[0])
        return isinstance(self.base, Probit) and bool(np.abs(scores).max() < _MAX_PROBE_SCORE)

    def forward(self, x: Array) -> Array:
        scores, positions, _ = self.knots
        s = np.clip(self.base.forward(x), positions[0], positions[-1])
        z = np.interp(s, positions, scores)
        for _ in range(_NEWTON_STEPS):
            z = np.clip(z - (self._spline(z) - s) / self._spline(z, 1), scores[0], scores[-1])
        return z

    def inverse(self, z: Array) -> Array:
        return self.base.inverse(self._spline(self._tabulated(z)))

    def log_slope(self, z: Array) -> Slope:
        s, slope, curvature = (self._spline(self._tabulated(z), order) for order in range(3))
        value, derivative = self.base.log_slope(s)
        return value + np.log(slope), derivative * slope + curvature / slope

    def __eq__(self, other: object) -> bool:
        same_base = isinstance(other, Quantile) and self.base == other.base
        return same_base and np.array_equal(self.knots, other.knots)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.base)

    def _tabulated(self, z: Array) -> Array:
        return np.clip(z, self.knots[0, 0], self.knots[0, -1])

    @cached_property
    def _spline(self) -> CubicHermiteSpline:
        return CubicHermiteSpline(*self.knots)


def _normal_scores(s: Array, log_heights: Array) -> Array:
    """Return ``Phi^-1`` of the share of a density's mass below each ``s``, measured from the nearer tail."""
    rise = np.maximum(np.abs(np.diff(log_heights)), 1e-12)
    higher = np.maximum(log_heights[:-1], log_heights[1:])
    log_masses = higher + np.log(-np.expm1(-rise) / rise * np.diff(s))  # Exact for an exponential.
    below = np.r_[-np.inf, np.logaddexp.accumulate(log_masses)]
    above = np.r_[np.logaddexp.accumulate(log_masses[::-1])[::-1], -np.inf]
    return np.copysign(ndtri_exp(np.minimum(below, above) - below[-1]), below - above)


def _thinned(z: Array, s: Array) -> Array:
    """Return few knots for the curve through these points, with slopes that keep the spline increasing."""
    rising = (np.abs(z) < _REACH) & np.r_[True, np.diff(np.clip(z, -_REACH, _REACH)) > _LEAST_STEP]
    z, s = z[rising], s[rising]
    rows = np.linspace(0, len(z) - 1, max(len(z) // _NODES_PER_KNOT, min(len(z), 100))).astype(int)
    secants = np.diff(s[rows]) / np.diff(z[rows])
    steepest = 2 * np.minimum(np.r_[secants[0], secants], np.r_[secants, secants[-1]])
    return np.array([z[rows], s[rows], np.minimum(np.gradient(s, z)[rows], steepest)])


Warp = Identity | Log | Probit | Quantile
