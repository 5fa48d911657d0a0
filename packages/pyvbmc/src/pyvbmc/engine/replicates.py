"""Test whether a target that was declared exact is noisy, by evaluating its best point a second time.

Nothing else shows it: to the surrogate, noise looks like a short length scale. The replicate is moved by a
hair, so that no point is asked twice.
"""

import numpy as np
from scipy.spatial import KDTree

from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.replicates import differ
from gpcore.types import Array

_HAIR = 1e-9  # In internal coordinates.
_NEGLIGIBLE = 0.01  # Less noise than this is left for the surrogate to learn.


def replicate_of_best(log: Evaluations, centre: Array) -> Array:
    """Return the best point, moved towards ``centre`` and so away from any wall that it touches."""
    best = log.U[np.nanargmax(log.y)]
    return best + _HAIR * np.sign(centre - best)


def pairs(log: Evaluations) -> Array:
    """Return the rows (2, m) of the replicates that both have values, the earlier rows first."""
    rows = np.flatnonzero(np.isfinite(log.y))
    return rows[KDTree(log.U[rows]).query_pairs(4 * _HAIR, p=np.inf, output_type="ndarray")].T


def noise_sd(log: Evaluations) -> float:
    """Return the SD of the noise that the replicates show, or 0 if it is negligible."""
    values = log.y[pairs(log)]
    if not any(differ(pair, negligible=_NEGLIGIBLE) for pair in values.T):
        return 0.0
    return float(np.hypot.reduce(values[0] - values[1], initial=0) / np.sqrt(values.size))
