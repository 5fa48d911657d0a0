"""Test a posterior on fresh evaluations, before a run may call it stable.

The other evaluations go where the surrogate is unsure. These go where the posterior has mass and no
evaluation has been, however sure the surrogate is: into a spike, a tail, or the far side of a cliff.
"""

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.metric import squared_distances
from gpcore.types import Array
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.particles import WeightedDraws, defensive, resample
from pyvbmc.mixture import GaussianMixture

_N_DRAWS, _N_CANDIDATES = 2000, 300
_ALLOWED_SDS = 4.0  # A fresh value further than this from its prediction does not confirm it.
_HARMLESS_ERROR = 0.2  # In log density, at one point.
_SURELY_OPEN = 0.9  # A point with a smaller chance to lie before a wall may turn out to lie behind it.


def draws_to_confirm(
    density: SurrogateDensity, mixture: GaussianMixture, size: int, rng: np.random.Generator
) -> Array:
    """Return the draws from the posterior that bring its mass closest to an evaluated point."""
    draws = WeightedDraws.of(density, defensive(mixture), _N_DRAWS + 10 * size, rng).truncated()
    rows, counts = np.unique(resample(draws.weights, _N_CANDIDATES + size, rng), return_counts=True)
    candidates, (centre, covariance) = density.rounded(draws.points[rows]), mixture.moments()
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    places, evaluated = (candidates - centre) @ whitener, (density.evaluated - centre) @ whitener
    between, gaps = squared_distances(places, places), squared_distances(places, evaluated).min(axis=1)
    chosen: list[int] = []
    for _ in range(min(size, len(rows))):
        gains = np.maximum(gaps - between, 0) @ counts
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        gaps = np.minimum(gaps, between[chosen[-1]])
    return candidates[chosen]


def confirms(batch: Evaluations, density: SurrogateDensity, overconfidence: float) -> bool:
    """Return whether the values are those that the density predicted. Walls have the value NaN."""
    surrogate, is_wall = density.surrogate, np.isnan(batch.y)
    if np.any(density.chance_open(batch.U)[is_wall] > _SURELY_OPEN):
        return False
    mean, variance = surrogate.predict(batch.U)
    noise_var = np.nan_to_num(batch.sd) ** 2 + surrogate.data.common_var(surrogate.hyper)
    allowed = _HARMLESS_ERROR + _ALLOWED_SDS * np.sqrt(overconfidence * variance + noise_var)
    return bool(np.all((np.abs(batch.y - mean) < allowed) | is_wall))
