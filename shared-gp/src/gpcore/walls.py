"""Walls and cliffs: where a function fails, returns a penalty, or jumps.

Such values say where not to go, and nothing about the function on the good side, so a smooth model must not
see them. Lower values are better here. Points have shape (n, D), in coordinates where the function changes
about as fast in every direction, if any are known.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from gpcore.floats import half_difference
from gpcore.kernels import RationalQuadratic
from gpcore.linalg import add_to_diagonal, cholesky
from gpcore.metric import squared_distances
from gpcore.types import Array

_NOISE_SDS = 4.0  # A difference between two values counts only beyond this many SDs of either.
_LEAST_RISE = 2.0  # The top of a cliff has at least this many times the height of its foot.
_STEP_RATIO = 3.0  # A step is this much steeper than the ground both below and above it,
_SHEER_RATIO = 30.0  # and a sheer face this much steeper than the ground below, whatever lies above.
_KERNEL = RationalQuadratic(alpha=1.0)


def behind_wall(points: Array, values: Array, noise_sd: Array | float = 0.0) -> Array:
    """Return which points failed, or lie beyond a jump of the function.

    A point's *height* is the square root of its value less the lowest. A smooth valley then has slopes of one
    size at every distance from its bottom, whereas the slope across a jump grows as points come closer to it.
    So slopes are compared with slopes, and the size of a value decides nothing.

    Parameters
    ----------
    points : ndarray
        Shape (n, D).
    values : ndarray
        Shape (n,), with NaN or infinity for a failure.
    noise_sd : float or ndarray
        The SD of the values' noise.

    Returns
    -------
    ndarray
        A mask of shape (n,). The lowest value is never in it.
    """
    blocked = ~np.isfinite(values)
    rows = np.flatnonzero(~blocked)
    rows = rows[np.argsort(values[rows], kind="stable")]
    if len(rows) > 2:
        allowance = _NOISE_SDS * np.nan_to_num(np.broadcast_to(noise_sd, len(values))[rows])
        blocked[rows] = _beyond_jumps(points[rows], values[rows], allowance)
    return blocked


def _beyond_jumps(points: Array, values: Array, allowance: Array) -> Array:
    """Return the mask for finite values in increasing order."""
    n = len(values)
    half_gaps = half_difference(values, values[0])
    base = (1 + np.median(allowance)) / 2  # Differences well below 1, or below the noise, are level ground.
    heights = np.sqrt(half_gaps + base)
    least_heights = np.sqrt(np.maximum(half_gaps - allowance / 2, 0) + base)  # Were the noise all upwards.
    distances = cdist(points, points)  # Exactly 0 between replicates.
    # Entry (i, j) is the slope down from point i to point j.
    slopes = (least_heights[:, None] - heights) / np.where(distances > 0, distances, np.inf)

    # Each point's steepest way down to a much lower one is a candidate for a jump.
    descents = np.where(_LEAST_RISE * heights <= least_heights[:, None], slopes, 0)
    feet = descents.argmax(axis=1)
    jumps = descents[np.arange(n), feet]
    n_below = np.maximum(np.searchsorted(heights, (heights + heights[feet]) / 2), 1)

    # Points that span little ground cannot show that it is gentle, and few points show it only weakly.
    extent = np.maximum.accumulate(distances[0])[n_below - 1]
    is_above = (np.arange(n) >= n_below[:, None]) & (distances > 0)
    on_plateau = (is_above & (values == values[:, None])).any(axis=1)
    extent = np.where(on_plateau, np.maximum(extent, distances[0]), extent)
    below = np.maximum.accumulate(slopes.max(axis=1))[n_below - 1]
    below = np.maximum(below, heights[n_below - 1] / np.maximum(extent, 1e-100))
    above = np.where(is_above, np.maximum(slopes, slopes.T), 0).max(axis=1)
    power = 1 + 2 / n_below
    is_step = (jumps > _STEP_RATIO**power * below) & (jumps > _STEP_RATIO * above) & is_above.any(axis=1)
    on_top = is_step | (jumps > _SHEER_RATIO**power * below)
    if not on_top.any():
        return on_top

    # A higher point that is far from the edge belongs with the nearest one whose side is known.
    is_known = on_top | (np.arange(n) < on_top.argmax())
    is_known[feet[on_top]] = True
    nearest = np.where(is_known, distances, np.inf).argmin(axis=1)
    return np.where(is_known, on_top, on_top[nearest]) | np.isin(values, values[on_top])


@dataclass(frozen=True, eq=False)
class Wall:
    """The boundary between open and blocked points, by a support vector machine.

    It has the widest margin, so a search that follows it bisects towards the true one.
    """

    points: Array
    weights: Array
    scale: float

    @classmethod
    def between(cls, points: Array, blocked: Array) -> Wall:
        """Learn it from points of both kinds, which should be centred on the region of interest."""
        scale = 2 * float(np.sqrt(np.mean(points**2) * points.shape[1])) + 1e-100
        scaled, signs = points / scale, np.where(blocked, -1.0, 1.0)
        gram = (_KERNEL(squared_distances(scaled, scaled)) + 1) * np.outer(signs, signs)
        add_to_diagonal(gram, 1e-12)
        # The dual, min a @ gram @ a / 2 - sum(a) over a >= 0, is a non-negative least-squares problem.
        factor, ones = cholesky(gram), np.ones(len(points))
        try:
            weights = nnls(factor.T, np.linalg.solve(factor, ones), maxiter=30 * len(points))[0]
        except RuntimeError, np.linalg.LinAlgError:  # The kinds are too mixed to separate, so blur them.
            weights = np.linalg.solve(gram + 1e-4 * np.eye(len(points)), ones)
        return cls(scaled[weights != 0], (signs * weights)[weights != 0], scale)

    def margin(self, points: Array) -> Array:
        """Return a score (N,) that is 0 on the wall, and 1 and -1 at the nearest open and blocked points."""
        return (_KERNEL(squared_distances(points / self.scale, self.points)) + 1) @ self.weights

    def is_open(self, points: Array) -> Array:
        """Return which points (N, D) lie on the open side."""
        return self.margin(points) > 0
