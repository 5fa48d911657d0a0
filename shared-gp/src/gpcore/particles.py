"""Moving a population of points through a density, by differential evolution (ter Braak, 2006)."""

from collections.abc import Callable

import numpy as np

from gpcore.types import Array

_FIRST_STRIDE = 1.2  # Times 1 / sqrt(D), as for any random walk in D dimensions.
_LOG10_JITTER = (-0.5, 0.3)  # Each proposal scales the stride by a random power of 10 in this range.
_TARGET_ACCEPTANCE = 0.35  # The stride adapts until this share of the proposals is accepted.


def evolve(
    log_density: Callable[[Array], Array],
    particles: Array,
    values: Array,
    n_steps: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the particles (n, D) and their log densities (n,) after some Metropolis steps.

    The steps are differences of random pairs, so they take the population's shape. ``values`` are the
    log densities beforehand, and must be finite.
    """
    n, D = particles.shape
    stride = _FIRST_STRIDE / np.sqrt(D)
    for _ in range(n_steps):
        differences = particles[rng.permutation(n)] - particles[rng.permutation(n)]
        proposed = particles + stride * 10 ** rng.uniform(*_LOG10_JITTER, (n, 1)) * differences
        proposed_values = log_density(proposed)
        accepted = proposed_values - values > -rng.standard_exponential(n)
        particles = np.where(accepted[:, None], proposed, particles)
        values = np.where(accepted, proposed_values, values)
        stride *= np.exp(2 * (accepted.mean() - _TARGET_ACCEPTANCE))
    return particles, values
