"""Regions where the target fails or returns a penalty.

Such values say where not to go, and nothing about the function elsewhere. So they are kept out of the GP,
and a support vector machine learns the boundary. Its widest margin makes the search bisect towards it.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from gpcore.kernels import RationalQuadratic
from gpcore.linalg import add_to_diagonal, cholesky
from gpcore.metric import squared_distances
from gpcore.types import Array

_KERNEL = RationalQuadratic(alpha=1.0)


def behind_wall(y: Array) -> Array:
    """Return which values are failures, or penalties: far above all the rest, with nothing in between."""
    failed = ~np.isfinite(y)
    levels, counts = np.unique(y[~failed], return_counts=True)
    if len(levels) < 2:
        return failed
    gaps = levels / 2 - levels[0] / 2  # Halved, so that no difference overflows.
    shortfall = np.maximum(gaps[:-1], 10) / np.maximum(gaps[1:], 1)
    # A jump must be steep to count, since in huge units ordinary values are far apart too.
    rest_is_level = gaps[1:] > 0.99 * gaps[-1]
    several_below, several_above = np.arange(len(levels) - 1) >= 2, counts.sum() - counts.cumsum()[:-1] >= 2
    jumps = (rest_is_level & several_above & (shortfall < 0.1)) | (several_below & (shortfall < 1e-5))
    return failed | (y >= levels[1:][jumps.argmax()]) if jumps.any() else failed


def learn_wall(V: Array, blocked: Array) -> Callable[[Array], Array]:
    """Return a test of which offsets lie on the open side, given some (n, D) of each kind."""
    scale = 2 * np.sqrt(np.mean(V**2) * V.shape[1]) + 1e-100
    Z, signs = V / scale, np.where(blocked, -1.0, 1.0)
    Q = (_KERNEL(squared_distances(Z, Z)) + 1) * np.outer(signs, signs)
    add_to_diagonal(Q, 1e-12)
    # The dual, min a @ Q @ a / 2 - sum(a) over a >= 0, is a non-negative least-squares problem.
    L = cholesky(Q)
    try:
        weights = signs * nnls(L.T, np.linalg.solve(L, np.ones(len(V))), maxiter=30 * len(V))[0]
    except (RuntimeError, np.linalg.LinAlgError):  # The two kinds are too mixed to separate.
        return lambda offsets: ~blocked[squared_distances(offsets / scale, Z).argmin(axis=1)]
    return lambda offsets: (_KERNEL(squared_distances(offsets / scale, Z)) + 1) @ weights > 0
