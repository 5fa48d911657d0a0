"""The initial design, and the annealing that leads from it to the posterior.

While few evaluations are anywhere near the best, the engine works on the posterior raised to the power
``1 / temperature``. That one is broad enough for the evaluations to describe. Each batch adds better
points and so lowers the temperature, until it is 1.
"""

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.blackbox.log import Evaluations
from gpcore.types import Array
from pyvbmc.engine.training_set import bulk_depth, depths
from pyvbmc.mixture import GaussianMixture

_NEAR = 3.0  # How deep a point near the bulk may lie, in bulk depths.
_GAIN = 0.4  # How far a handful of points may raise the best value, in bulk depths.
_MAX_DELAY = 30.0  # The most by which one lucky jump can hold the temperature up.


def initial_design(
    starts: Array, size: int | None, known: Array, n_workers: int, rng: np.random.Generator
) -> Array:
    """Return the starts that are not among the ``known`` points, then points in the plausible box."""
    n_dims = starts.shape[1]
    fresh = starts[[not np.isclose(known, start, rtol=0, atol=1e-12).all(axis=1).any() for start in starts]]
    if size is None:
        size = max(int(6 + 1.5 * n_dims) - len(known), len(fresh))
        size += -size % n_workers
    else:
        size -= len(starts) - len(fresh)
    return np.vstack([fresh, latin_hypercube(max(size - len(fresh), 0), n_dims, rng)])


def choose_temperature(log: Evaluations) -> float:
    """Return the lowest temperature, down to 1, at which a handful of points lie near the bulk.

    It stays higher while the latest handful still raises the best value. Cooling on a slope would narrow
    the search, which would bring more points near the best, and so on to a crawl.
    """
    n_dims, depth = log.U.shape[1], depths(log.y)
    handful, bulk, ranked = n_dims + 2, bulk_depth(n_dims), np.sort(depth[np.isfinite(depth)])
    by_rank = max(1.0, float(ranked[min(handful, len(ranked) - 1)]) / (_NEAR * bulk))
    gain = float(depth[:-handful].min(initial=np.inf))
    return float(np.clip(gain / (_GAIN * bulk), by_rank, _MAX_DELAY * by_rank)) if gain < np.inf else by_rank


def first_guess(log: Evaluations, temperature: float) -> GaussianMixture:
    """Return a Gaussian at the best point, as wide as the fall of the other values suggests."""
    n_dims, depth = log.U.shape[1], depths(log.y) / temperature
    best = log.U[np.argmin(depth)]
    useful = (depth > 1) & (depth < 10 * bulk_depth(n_dims))
    # Under a Gaussian, each of these would lie on the ellipsoid that holds the typical points.
    offsets = (log.U[useful] - best) * np.sqrt(n_dims / (n_dims + 2 * depth[useful]))[:, None]
    if len(offsets) < 2:
        return GaussianMixture.single(best, 0.25 * np.eye(n_dims))
    cov = offsets.T @ offsets / len(offsets)
    variances = np.maximum(cov.diagonal(), 1e-6 * cov.diagonal().max() + 1e-24)
    shrinkage = n_dims / (n_dims + len(offsets))
    return GaussianMixture.single(best, (1 - shrinkage) * cov + shrinkage * np.diag(variances))


def cooled(mixture: GaussianMixture, ratio: float, best: Array) -> GaussianMixture:
    """Return the mixture shrunk towards the best point as a Gaussian would, by this ratio of temperatures."""
    scale = np.sqrt(min(ratio, 1.0))
    return GaussianMixture(mixture.weights, best + scale * (mixture.means - best), scale * mixture.chols)
