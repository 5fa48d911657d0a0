"""Draws for averaging over each component of a mixture, with little Monte Carlo error."""

import numpy as np

from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture


def component_draws(mixture: GaussianMixture, n: int, rng: np.random.Generator) -> Array:
    """Return at least ``n`` draws from each component, (K, n, D), with exactly its mean and covariance.

    They come in mirrored pairs, so their means are exact for cubics. A log density is close to a quadratic.
    """
    K, D = mixture.means.shape
    n_pairs = max((n + 1) // 2, 2 * D)
    half = np.linalg.qr(rng.standard_normal((K, n_pairs, D)))[0] * np.sqrt(n_pairs)
    return mixture.means[:, None] + np.concatenate([half, -half], axis=1) @ mixture.chols.transpose(0, 2, 1)
