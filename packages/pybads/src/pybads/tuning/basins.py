"""The best points of other basins, by a hill-valley test on the surrogate's mean."""

from collections.abc import Collection

import numpy as np

from gpcore.metric import squared_distances
from pybads.tuning.surrogate import LossModel

LEAST_DISTANCE = 0.05  # A point this near to a better one shares its basin.
MAX_TESTED = 30  # Worse points than these are too far behind to catch up.
STOPS = np.array([0.1, 0.3, 0.5, 0.7])  # Where the way to a better point is checked for a hill.


def other_basins(surrogate: LossModel, exhausted: Collection[int]) -> list[tuple[int, float]]:
    """Points from which every better one is behind a hill or in another category, best first.

    Each comes as its rank in the surrogate, and the distance to the nearest better point of its category.
    """
    U, numeric = surrogate.U, surrogate.space.numeric
    distances = np.sqrt(squared_distances(U[:, numeric], U[:, numeric]))
    same_category = (U[:, None, ~numeric] == U[:, ~numeric]).all(axis=2)
    better = np.tri(len(U), k=-1, dtype=bool)
    distances[~(same_category & better)] = np.inf
    nearest, distance = distances.argmin(axis=1), distances.min(axis=1)
    apart = np.flatnonzero(distance > LEAST_DISTANCE)[1:]
    ranks = apart[~np.isin(surrogate.rows[apart], list(exhausted))][:MAX_TESTED]
    ways = U[ranks] + STOPS[:, None, None] * numeric * (U[nearest[ranks]] - U[ranks])
    heights = surrogate.posterior.mean(surrogate.space.features(np.vstack(list(ways))))
    hill = heights.reshape(len(STOPS), -1).max(axis=0) > surrogate.fitted[ranks]
    return [(int(i), float(distance[i])) for i in ranks[hill | np.isinf(distance[ranks])]]
