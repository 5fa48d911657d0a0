"""Choose the next batch of points.

Up to two lead the batch: the surrogate's peak while the posterior is on the move, and a scout for mass
elsewhere once it has settled. The rest are picked greedily from random candidates, to reduce uncertainty.
"""

from collections.abc import Callable

import numpy as np

from gpcore.types import Array
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.particles import blend, flattened, normalised, resample, widened
from pyvbmc.engine.surrogate import Belief
from pyvbmc.engine.training_set import bulk_depth
from pyvbmc.mixture import GaussianMixture

Score = Callable[[Array, Array], Array]
"""Rates the candidates, given their variances and the updates (see ``_greedy``) of the points chosen."""

_N_CANDIDATES = 600
_N_IN_BOX = 50  # Further candidates, from the plausible box.
_N_WATCHED = 200  # Points at which the fall in variance is summed, for a noisy target.
_N_TRIALS = 100  # Random points in one round of the search for a peak or a scout.
_DENSITY_POWER = 0.8  # Below 1, so that the tails get points too.
_CENTRAL = 0.85  # Candidates above this quantile of the density gain no more: the centre holds little mass.
_MAX_OPTIMISM = 4.0  # The most log density that a candidate gains for being uncertain.
_MOVING, _SETTLED = 0.15, 1.0  # Changes above the first call for the peak, and below the second a scout.
_MAX_SURPRISE = 5.0  # A scout goes only where mass would be a surprise of fewer SDs.


def choose_batch(
    density: SurrogateDensity,
    mixture: GaussianMixture,
    size: int,
    change: float,
    rng: np.random.Generator,
    first: Array,
) -> Array:
    """Return ``size`` points, starting with ``first``. ``change`` is that of the last diagnostics."""
    leads = first
    if change > _MOVING:
        leads = np.vstack([leads, peak(density, mixture, rng)])
    if change < _SETTLED:
        leads = np.vstack([leads, scout(density, mixture, rng)])
    leads = leads[: size - 1]

    proposal = _proposal(mixture)
    drawn = proposal.sample(_N_CANDIDATES + 2 * size, rng)[0]
    in_box = density.rounded(rng.uniform(-1, 1, (_N_IN_BOX, mixture.n_dims)))
    candidates = np.vstack([leads, density.clip(drawn), in_box])
    surrogate, data = density.surrogate, density.surrogate.data
    belief, chance = surrogate.belief(candidates), density.chance_open(candidates)
    noise_var = data.noise_var(belief.mean, data.typical_supplied_var, surrogate.hyper)
    if surrogate.is_noisy and data.temperature == 1:
        rows = len(leads) + np.flatnonzero(density.reaches(drawn))
        log_ratios = belief.mean + np.log(chance) - proposal.log_pdf(candidates)
        score = _integrated_score(belief, rows, log_ratios, noise_var, chance, rng)
    else:
        score = _pointwise_score(belief, noise_var, chance)
    return candidates[_greedy(belief, noise_var, score, len(leads), size)]


def peak(density: SurrogateDensity, mixture: GaussianMixture, rng: np.random.Generator) -> Array:
    """Return the density's highest point (1, D) near the best evaluation, by a shrinking random search."""
    leaders = density.surrogate.X[:1]
    for scale in (0.6, 0.3, 0.15):
        steps = np.subtract(*np.split(mixture.sample(2 * _N_TRIALS, rng)[0], 2))
        trials = leaders.mean(axis=0) + scale * rng.uniform(0.3, 1, (_N_TRIALS, 1)) * steps
        leaders = trials[np.argsort(-density(trials))[:5]]
    return density.clip(leaders[:1])


def scout(density: SurrogateDensity, mixture: GaussianMixture, rng: np.random.Generator) -> Array:
    """Return the point (1, D) outside the posterior that is likeliest to hold mass, or none (0, D).

    The trials lie in the plausible box, and around the best evaluations that the posterior leaves out.
    """
    X, n_dims = density.surrogate.X, mixture.n_dims
    outside = mixture.log_pdf(mixture.means).max() - 1.5 * bulk_depth(n_dims)
    trials = rng.uniform(-1, 1, (_N_TRIALS, n_dims))
    if len(outliers := X[mixture.log_pdf(X) < outside][:4]):
        steps = rng.uniform(0.03, 0.4, (_N_TRIALS, 1)) * rng.standard_normal(trials.shape)
        trials = np.vstack([trials, rng.choice(outliers, _N_TRIALS) + steps])
    trials = density.rounded(np.clip(trials, *density.surrogate.frame.transformer.limits))
    mean, variance = density.surrogate.marginals(trials)
    # The model is Gaussian in r and not in the value, so count the SDs by which r would have to shrink.
    length = np.sqrt(n_dims + 2 * np.maximum(-mean, 0))
    surprise = (length - np.sqrt(n_dims)) * length / np.sqrt(variance) - np.log(density.chance_open(trials))
    surprise[mixture.log_pdf(trials) >= outside] = np.inf
    return trials[[surprise.argmin()] if surprise.min() < _MAX_SURPRISE else []]


def _proposal(mixture: GaussianMixture) -> GaussianMixture:
    """Return the source of the candidates: the posterior, and wider versions that reach past its edges."""
    gaussian = GaussianMixture.single(*mixture.moments())
    return blend(
        (0.4, mixture),
        (0.35, widened(mixture, 2)),
        (0.17, widened(gaussian, 2)),
        (0.08, widened(gaussian, 4)),
    )


def _optimism(variance: Array) -> Array:
    return np.minimum(np.sqrt(variance), _MAX_OPTIMISM)


def _pointwise_score(belief: Belief, noise_var: Array, chance: Array) -> Score:
    """Return uncertainty sampling: the variance that a point would lose, times a power of its density."""
    ceiling = min(float(np.quantile(belief.mean, _CENTRAL)), 3.0)  # Far above the best value, it is invented.
    worth = _DENSITY_POWER * np.minimum(belief.mean, ceiling) + np.log(chance)

    def score(variance: Array, updates: Array) -> Array:
        gain = variance**2 / (variance + noise_var) + chance * (1 - chance)
        return np.log(gain) + _optimism(variance) + worth

    return score


def _integrated_score(
    belief: Belief, rows: Array, log_ratios: Array, noise_var: Array, chance: Array, rng: np.random.Generator
) -> Score:
    """Return the fall in the variance of the evidence, and of the log density over a flattened posterior.

    The ``rows`` are draws with importance weights ``exp(log_ratios)``. The better the shape is known, the
    less it counts, as in ``stopping.evidence_sd``.
    """
    tilt = (_DENSITY_POWER - 1) * belief.mean + _optimism(belief.variance)
    drawn = resample(flattened((log_ratios + tilt)[rows], 5), _N_WATCHED, rng)
    watched, counts = np.unique(rows[drawn], return_counts=True)
    for_shape, for_level = counts / _N_WATCHED, normalised(np.log(counts) - tilt[watched])
    shape_weight = for_level @ belief.variance[watched]
    before = belief.covariance(watched)

    def score(variance: Array, updates: Array) -> Array:
        covariance = before - updates[:, watched].T @ updates
        gain = (for_level @ covariance) ** 2 + shape_weight * for_shape @ covariance**2
        return chance * gain / (variance + noise_var)

    return score


def _greedy(belief: Belief, noise_var: Array, score: Score, n_leads: int, size: int) -> list[int]:
    """Return the first ``n_leads`` candidates, then the best ones given those before them.

    Observing a point takes ``outer(update, update)`` off the covariance, whatever its value will be.
    """
    chosen: list[int] = []
    variance, updates = belief.variance, np.empty((0, len(belief.mean)))
    for place in range(size):
        scores = score(variance, updates)
        scores[chosen] = -np.inf
        best = place if place < n_leads else int(scores.argmax())
        chosen.append(best)
        update = belief.covariance(slice(best, best + 1))[0] - updates[:, best] @ updates
        update /= np.sqrt(variance[best] + noise_var[best])
        updates = np.vstack([updates, update])
        variance = np.maximum(variance - update**2, 1e-6 * variance)
    return chosen
