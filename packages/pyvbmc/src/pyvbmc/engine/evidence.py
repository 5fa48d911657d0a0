"""The final mixture, its ELBO, and the evidence of the surrogate's posterior."""

from dataclasses import dataclass

import numpy as np

from gpcore.types import Array
from pyvbmc.draws import component_draws
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.fitting import fit_mixture, split_components
from pyvbmc.engine.particles import LogDensity, WeightedDraws, defensive, flattened, normalised
from pyvbmc.mixture import GaussianMixture

_FIRST_DRAWS, _FIRST_COMPONENTS = 3000, 12  # For the mixture that proposes the final draws.
_FINAL_DRAWS = 12000  # Keeps the sampling error of the evidence near 0.005.
_EM_STEPS = 10  # More steps hardly change the fit.
_DRAWS_FOR_ELBO = 4000
_DRAWS_FOR_COVARIANCE = 400
_LEAST_LOG_RATIO = -20.0  # A mixture leaks past walls, where its true ELBO would be minus infinity.


def refine(
    density: LogDensity, rough: GaussianMixture, n_components: int, rng: np.random.Generator
) -> tuple[GaussianMixture, WeightedDraws]:
    """Return a mixture fitted closely to the density, and the importance sample that it was fitted to."""
    mixture = rough
    for size, n_draws in ((min(_FIRST_COMPONENTS, n_components), _FIRST_DRAWS), (n_components, _FINAL_DRAWS)):
        draws = WeightedDraws.of(density, defensive(mixture), n_draws, rng).truncated()
        start = split_components(mixture, size, rng)
        mixture = fit_mixture(draws.points, flattened(draws.log_ratios, 50), start, _EM_STEPS)
    return mixture, draws


def rough_elbo(mixture: GaussianMixture, draws: WeightedDraws) -> float:
    """Return the mixture's ELBO, from draws that were made for another purpose."""
    log_q = mixture.log_pdf(draws.points)
    log_ratios = np.maximum(draws.log_target - log_q - draws.log_mass, _LEAST_LOG_RATIO)
    return draws.log_mass + min(float(normalised(log_q - draws.log_proposal) @ log_ratios), 0.0)


@dataclass(frozen=True, eq=False)
class ElboTerms:
    """For each component: the expected log joint (K,), its covariance (K, K), and the expected ``log q``."""

    log_joints: Array
    covariance: Array
    log_qs: Array


def elbo_terms(
    density: SurrogateDensity,
    mixture: GaussianMixture,
    whole: GaussianMixture,
    log_mass: float,
    rng: np.random.Generator,
) -> ElboTerms:
    """Integrate the density under each component of a mixture, which is part of the posterior ``whole``.

    ``log_mass`` is the log evidence, in the density's units.
    """
    K, n_dims = mixture.means.shape
    points = component_draws(mixture, max(_DRAWS_FOR_ELBO // K, 8 * n_dims), rng)
    log_q = whole.log_pdf(points.reshape(-1, n_dims)).reshape(K, -1)
    values = density(points.reshape(-1, n_dims)).reshape(K, -1)
    log_joints = np.maximum(values, log_q + log_mass + _LEAST_LOG_RATIO).mean(axis=1)

    few = min(max(_DRAWS_FOR_COVARIANCE // K, 4), points.shape[1] // 2)
    belief = density.surrogate.belief(density.clip(points[:, :few].reshape(-1, n_dims)))
    covariance = belief.covariance().reshape(K, few, K, few).mean(axis=(1, 3))
    return ElboTerms(log_joints, covariance, log_q.mean(axis=1))
