"""Is what a fitted GP calls noise really noise?

The marginal likelihood has a local optimum at which a signal that varies quickly is put down to noise. There,
neighbouring points have like residuals, as they do not when the residuals are noise. Neighbours are sought
along a few axes at a time too, since axes that play no part would hide them.
"""

from itertools import combinations

import numpy as np
lazy from scipy.spatial import KDTree

from gpcore.posterior import Posterior
from gpcore.types import Array

SIGNIFICANT = 3.5
"""Neighbours' residuals count as alike at this many standard errors. A false alarm costs only time."""
MAX_AXES_FOR_PAIRS = 12  # With more axes, their pairs are too many to try.
SPACINGS = (0.05, 0.2, 0.6)
"""The distances between neighbours, in length scales, that a new start may have."""
FADE = 0.1
"""The factor on the other axes' inverse length scales, in a start that supposes them to play no part."""


def finer_metrics(posterior: Posterior, axes: Array) -> list[Array]:
    """Return metrics that could resolve the structure left in the residuals, or none if there is none.

    Features with equal entries in ``axes`` share a length scale.
    """
    metric = posterior.model.metric
    features = metric.features(posterior.data.X)
    residuals = posterior.weights  # Each is its residual over its noise variance.
    subsets = _subsets(axes)
    measured = [_likeness(features[:, subset], residuals) for subset in subsets]
    (score, spacing), subset = max(zip(measured, subsets, strict=True), key=lambda pair: pair[0])
    if score < SIGNIFICANT:
        return []
    scales = np.linalg.norm(metric.matrix, axis=0)
    fades = (1.0,) if subset.all() else (1.0, FADE)
    return [np.diag(np.where(subset, step / spacing, fade * scales)) for step in SPACINGS for fade in fades]


def _subsets(axes: Array) -> list[Array]:
    """Return masks over the features: for all axes, for each, and for each pair."""
    distinct = tuple(np.unique(axes))
    sizes = {1, len(distinct)} | ({2} if len(distinct) <= MAX_AXES_FOR_PAIRS else set())
    return [np.isin(axes, chosen) for size in sorted(sizes) for chosen in combinations(distinct, size)]


def _likeness(points: Array, residuals: Array) -> tuple[float, float]:
    """Return the z-score of the correlation between neighbours' residuals, and their typical distance."""
    distinct, first, which = np.unique(points, axis=0, return_index=True, return_inverse=True)
    if len(distinct) < 2:
        return 0.0, 1.0
    distances, nearest = KDTree(distinct).query(distinct, k=[2])
    # A point that repeats another has that one for its neighbour.
    rows, which = np.arange(len(points)), which.ravel()
    neighbours = np.where(first[which] == rows, first[nearest[which, 0]], _previous_repeat(which))
    pairs = np.unique(np.sort([rows, neighbours], axis=0), axis=1)  # Mutual neighbours count once.
    products = residuals[pairs[0]] * residuals[pairs[1]]
    return float(products.sum() / (np.linalg.norm(products) or 1.0)), float(np.median(distances))


def _previous_repeat(which: Array) -> Array:
    """Return, for each row, the last one before it with the same label, if there is one."""
    order = np.argsort(which, kind="stable")
    return np.roll(order, 1)[np.argsort(order)]
