"""Noise variances that a target supplies with its values.

A supplied variance is often estimated from the same draws as the value, and then errs with it: in inverse
binomial sampling a lucky estimate also reports a small SD. Weighing by such variances favours the lucky
values, and biases whatever is fitted to them.
"""

import numpy as np

from gpcore.metric import squared_distances
from gpcore.types import Array

_N_NEIGHBOURS = 6
_CHANCE_FACTOR = 3.0  # A larger difference from the neighbours is real, as for a mean of many repeats.


def pooled_variances(points: Array, variances: Array) -> Array:
    """Return variances to weigh by that owe nothing to the values' own errors.

    Parameters
    ----------
    points : ndarray
        Shape (n, D), in coordinates where distance is meaningful.
    variances : ndarray
        Shape (n,), as supplied. Zeros stay zero.

    Returns
    -------
    ndarray
        For each point, the median variance of its nearest other points, kept within a factor of 3 of its own.
    """
    if len(points) < 2 or np.ptp(variances) == 0:
        return variances
    distances = squared_distances(points, points)
    np.fill_diagonal(distances, np.inf)
    count = min(_N_NEIGHBOURS, len(points) - 1)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    pooled = np.median(variances[nearest], axis=1)
    return np.clip(pooled, variances / _CHANCE_FACTOR, variances * _CHANCE_FACTOR)
