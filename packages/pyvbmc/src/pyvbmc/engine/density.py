"""The posterior that the surrogate implies, kept to where the evaluations support it.

The surrogate loses mass where it is very uncertain, or far above every value seen. Mass may reach only so far
beyond the box that holds the training points. And there is none behind a wall, or outside the territory of
the surrogate's mode. An integer variable has the density of its nearest whole number, so that the integral
is the sum over its values.
"""

import numpy as np
from scipy.special import ndtr

from gpcore.blackbox.log import Evaluations
from gpcore.metric import squared_distances
from gpcore.types import Array
from gpcore.walls import Wall
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.territory import Territory
from pyvbmc.engine.training_set import bulk_depth, depths, greatest_depth

_BELIEVED_SD = 1.5  # Up to this SD the surrogate is believed.
_VARIANCE_NEARBY = 4.0  # Variances are scaled to this: distrusting every point would leave only spikes.
_WALL_DROP = 1e3  # The log density lost beyond a wall: no mass, but still a number.
_WHOLE_RANGE = 10.0  # An integer may be evaluated at a single value, and still owns the interval around it.
_WALL_DEPTH = 3.0  # In bulk depths. Where the surrogate is deeper than this, no wall is needed.
_WALL_POINTS = 300  # The most points of either kind that a wall is learned from.
_MARGIN_SDS = 0.9  # The margin, in SDs of a wall's place. It is few, since the wall may also tilt or bend.


def cautious(mean: Array, variance: Array, n_dims: int, noisy: bool) -> Array:
    """Return the log density to act on, given the surrogate's belief about it.

    A moderate variance raises the expected density, as for any lognormal. With noise a part of it is
    shared by all points, and so moves no mass: half in one variable, and less in more. A large variance
    marks mass that may be invented.
    """
    ceiling = 2 + n_dims / 2  # A typical point of a Gaussian lies n_dims / 2 below its peak.
    mean = np.minimum(mean, ceiling) + np.log1p(np.maximum(mean - ceiling, 0))
    own_share = n_dims / (n_dims + 1) if noisy else 1.0
    lognormal = own_share * np.minimum(variance, _BELIEVED_SD**2) / 2
    excess = np.maximum(np.sqrt(variance) - _BELIEVED_SD, 0)
    return mean + lognormal - excess * (1.5 + 0.1 * excess)


def _variance_nearby(surrogate: Surrogate) -> float:
    """Return the typical variance at new points among the best ones."""
    best = surrogate.X[: 2 * surrogate.X.shape[1] + 4]
    probes = best + (np.roll(best, 1, axis=0) - np.roll(best, 2, axis=0)) / 2
    return float(np.median(surrogate.marginals(np.clip(probes, *surrogate.frame.transformer.limits))[1]))


class SurrogateDensity:
    """An unnormalised log density, in the surrogate's units."""

    def __init__(
        self,
        surrogate: Surrogate,
        log: Evaluations,
        territory: Territory | None = None,
        integers: tuple[int, ...] = (),
    ) -> None:
        self._integers = list(integers)
        self.surrogate, self.territory, self.evaluated = surrogate, territory, log.U
        seen, nodes = surrogate.X, surrogate.frame.nodes
        self._span = np.maximum(np.ptp(seen, axis=0), np.ptp(nodes, axis=0) / 4)
        lower, upper = surrogate.frame.transformer.limits
        self._span[np.isin(surrogate.frame.transformer.free, integers)] += _WHOLE_RANGE
        self._lower = np.maximum(seen.min(axis=0) - self._span, lower)
        self._upper = np.minimum(seen.max(axis=0) + self._span, upper)
        self._wall = self._learn_wall(log)
        self._leniency = max(1.0, _variance_nearby(surrogate) / _VARIANCE_NEARBY)

    def __call__(self, points: Array) -> Array:
        """Return the log density (N,)."""
        inside = np.clip(points, self._lower, self._upper)
        whole = self.rounded(inside)
        mean, variance = self.surrogate.marginals(whole)
        values = cautious(mean, variance / self._leniency, points.shape[1], self.surrogate.is_noisy)
        values -= _WALL_DROP * (np.abs(points - inside) / self._span).sum(axis=1)
        if self._integers:  # On the user's scale, the density is level across each whole number's interval.
            log_jacobian = self.surrogate.frame.transformer.log_abs_det_jacobian
            values += (log_jacobian(inside) - log_jacobian(whole)) / self.surrogate.data.temperature
        return np.where(self.chance_open(whole) < 0.5, values - _WALL_DROP, values)

    def reaches(self, points: Array) -> Array:
        """Return which points (N,) lie in the box that mass may reach."""
        return np.all((self._lower <= points) & (points <= self._upper), axis=1)

    def clip(self, points: Array) -> Array:
        """Return the nearest points in that box that the target can be evaluated at."""
        return self.rounded(np.clip(points, self._lower, self._upper))

    def rounded(self, points: Array) -> Array:
        """Return the points with whole numbers, on the user's scale, for the integer variables."""
        if not self._integers:
            return points
        transformer = self.surrogate.frame.transformer
        X = transformer.inverse(points)
        X[:, self._integers] = np.rint(X[:, self._integers])
        return transformer(X)

    def chance_open(self, points: Array) -> Array:
        """Return the probability (N,), never quite 0, that a point is in the territory, before any wall."""
        chance = np.ones(len(points))
        if self._wall is not None:
            chance = ndtr(_MARGIN_SDS * self._wall.margin(self.surrogate.whiten(points)))
        if self.territory is not None:
            chance *= self.territory.contains(points)
        return np.maximum(chance, 1e-100)

    def _learn_wall(self, log: Evaluations) -> Wall | None:
        """Return the boundary between the training points and those left out where mass is expected."""
        surrogate, n_dims = self.surrogate, log.U.shape[1]
        blocked = log.U[depths(log.y) / surrogate.data.temperature >= greatest_depth(n_dims)]
        floor = -_WALL_DEPTH * bulk_depth(n_dims)
        if not len(blocked) or not len(blocked := blocked[surrogate.marginals(blocked)[0] > floor]):
            return None
        closed, opened = map(
            surrogate.whiten, (blocked[-_WALL_POINTS:], surrogate.X[surrogate.data.values > floor])
        )
        nearest = np.argsort(squared_distances(opened, closed).min(axis=1))[:_WALL_POINTS]
        points = np.vstack([opened[nearest], closed])
        return Wall.between(points, np.arange(len(points)) >= len(nearest))
