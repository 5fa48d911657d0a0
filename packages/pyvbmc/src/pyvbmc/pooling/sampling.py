"""Draws from a population's posterior, with their diagnostics and its evidence.

The posterior has tens of dimensions and is cheap to evaluate in batches. Climbs find its modes, and a swarm
of Markov chains starts from an importance sample around them. The chains move by steps that leave a fitted
Gaussian mixture invariant (preconditioned Crank-Nicolson), so that only its misfit slows them down. The
mixture is fitted again after each stage, and the stages grow until the last has converged.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, softmax

from gpcore.types import Array
from pyvbmc.engine.fitting import fit_mixture, split_components
from pyvbmc.engine.particles import LogDensity, WeightedDraws, defensive, flattened, resample
from pyvbmc.mixture import GaussianMixture

N_CHAINS = 128
N_SUPERCHAINS = 4
"""Short chains are judged, and exported, in this many groups (Margossian et al., 2024)."""
N_KEPT = 32
"""The draws that are kept of each chain in a stage, which has a multiple of this many steps."""
# For each stage. Later ones run only while the chains need them.
THINNINGS = (1, 1, 2, 4, 8, 16, 32, 64, 128, 256)
LEAST_ESS, GREATEST_R_HAT = 1000, 1.01
N_IMPORTANCE_DRAWS = 2000
DRAWS_PER_ENTRY = 10
"""A component of the proposal needs this many effective draws for each entry of its covariance."""
MAX_COMPONENTS = 4
TARGET_ACCEPTANCE = 0.3
NEGLIGIBLE_DEPTH = 20.0
"""A peak this far below the highest has no mass to speak of."""
LEAST_CURVATURE = 0.5
"""The prior alone has about twice this in every direction."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws (n, d), chain after chain, with the worst diagnostics of any coordinate."""

    points: Array
    ess: float
    r_hat: float
    log_evidence: float
    log_evidence_sd: float
    modes: Array
    """The peaks (m, d) that were found,"""
    mode_shares: Array
    """and the share of the draws that belongs to each."""

    @property
    def converged(self) -> bool:
        """Whether the diagnostics are good."""
        return self.ess >= LEAST_ESS and self.r_hat <= GREATEST_R_HAT


def sample(target: LogDensity, modes: GaussianMixture, rng: np.random.Generator) -> Sample:
    """Sample the density around these rough modes."""
    proposal = modes
    first = WeightedDraws.of(target, defensive(proposal), N_IMPORTANCE_DRAWS, rng)
    points = first.points[resample(flattened(first.log_ratios, N_CHAINS), N_CHAINS, rng)]
    n_dims, stride = points.shape[1], 0.5
    for stage, thinning in enumerate(THINNINGS):
        used = defensive(proposal)
        trace, log_ratios, acceptance = run_chains(target, used, points, stride, thinning, rng)
        (ess, r_hat), draws, points = diagnose(trace), trace.reshape(-1, n_dims), trace[:, -1]
        if stage and ess >= LEAST_ESS and r_hat <= GREATEST_R_HAT:  # The first stage is a warm-up.
            break
        stride = float(np.clip(stride * math.sqrt(acceptance / TARGET_ACCEPTANCE), stride / 3, 1))
        n_components = min(int(ess / (DRAWS_PER_ENTRY * n_dims * (n_dims + 1) / 2)), MAX_COMPONENTS)
        start = split_components(proposal, n_components, rng)
        proposal = fit_mixture(draws, np.full(len(draws), 1 / len(draws)), start, 15)
    fresh = WeightedDraws.of(target, used, N_IMPORTANCE_DRAWS, rng)
    nearest = modes.component_log_pdfs(draws).argmax(axis=1)
    shares = np.bincount(nearest, minlength=modes.n_components) / len(draws)
    return Sample(draws, ess, r_hat, *bridge(log_ratios.ravel(), ess, fresh.log_ratios), modes.means, shares)


def laplace_mixture(target: LogDensity, starts: Array, widths: Array, lower: Array) -> GaussianMixture:
    """Return a Gaussian at each distinct peak, weighted by Laplace's estimate of its mass.

    The climbs go from ``starts`` (m, d) and stay above ``lower``. ``widths`` are rough posterior SDs.
    """
    step = 1e-4
    offsets = step * np.vstack([np.zeros(len(widths)), np.eye(len(widths))])

    def loss(scaled: Array) -> tuple[float, Array]:
        values = -target((scaled + offsets) * widths)
        return values[0], (values[1:] - values[0]) / step

    bounds, options = Bounds(lower / widths + 0.02, np.inf), {"ftol": 0, "gtol": 0.03, "maxcor": 30}
    climbs = [minimize(loss, x, jac=True, bounds=bounds, options=options) for x in starts / widths]
    climbs.sort(key=lambda climb: climb.fun)
    peaks: list[Array] = []
    covs: list[Array] = []
    for climb in climbs:
        peak = climb.x * widths
        distances = [(peak - x) @ np.linalg.solve(cov, peak - x) for x, cov in zip(peaks, covs, strict=True)]
        if climb.fun < climbs[0].fun + NEGLIGIBLE_DEPTH and min(distances, default=math.inf) > len(peak):
            peaks.append(peak)
            covs.append(_inverse_curvature(target, peak, 0.005 * widths))
    weights = softmax(target(np.array(peaks)) + np.linalg.slogdet(covs)[1] / 2)
    return GaussianMixture(weights, np.array(peaks), np.linalg.cholesky(covs))


def _inverse_curvature(target: LogDensity, peak: Array, lengths: Array) -> Array:
    """Return the covariance of the Gaussian that curves as the density does, by finite differences."""
    steps, (i, j) = np.diag(lengths), np.triu_indices(len(peak))
    centre, along = target(peak[None]), target(peak + steps) + target(peak - steps)
    across = target(peak + steps[i] + steps[j]) + target(peak - steps[i] - steps[j])
    curvature = np.empty_like(steps)
    curvature[i, j] = curvature[j, i] = (along[i] + along[j] - across - 2 * centre) / 2
    sizes, axes = np.linalg.eigh(curvature / np.outer(lengths, lengths))
    return (axes / np.maximum(sizes, LEAST_CURVATURE)) @ axes.T


def run_chains(
    target: LogDensity,
    proposal: GaussianMixture,
    points: Array,
    stride: float,
    thinning: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, float]:
    """Return the kept points (chains, N_KEPT, d), their log ratios to the proposal, and the acceptance rate.

    A step stays within one component, and forgets the point entirely if ``stride`` is 1. Every fourth step
    is a fresh draw from the whole mixture, by which a chain changes its mode.
    """
    log_ratios = target(points) - proposal.log_pdf(points)
    kept, rates = [], []
    for step in range(1, N_KEPT * thinning + 1):
        fresh = step % 4 == 0
        moved = proposal.sample(len(points), rng)[0] if fresh else _nudged(points, proposal, stride, rng)
        moved_ratios = target(moved) - proposal.log_pdf(moved)
        accepted = moved_ratios > log_ratios - rng.standard_exponential(len(points))
        points = np.where(accepted[:, None], moved, points)
        log_ratios = np.where(accepted, moved_ratios, log_ratios)
        if not fresh:
            rates.append(accepted.mean())
        if step % thinning == 0:
            kept.append((points, log_ratios))
    trace, ratios = (np.stack(parts, axis=1) for parts in zip(*kept, strict=True))
    return trace, ratios, float(np.mean(rates))


def _nudged(points: Array, mixture: GaussianMixture, stride: float, rng: np.random.Generator) -> Array:
    log_shares = mixture.component_log_pdfs(points) + np.log(mixture.weights)
    k = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=1)
    noise = (mixture.chols[k] @ rng.standard_normal((*points.shape, 1)))[..., 0]
    return mixture.means[k] + math.sqrt(1 - stride**2) * (points - mixture.means[k]) + stride * noise


def diagnose(trace: Array) -> tuple[float, float]:
    """Return the least effective sample size, and the greatest split R-hat among the superchains."""
    n_chains, n_steps, n_dims = trace.shape
    ess = n_chains * trace.var(axis=(0, 1)) / trace.mean(axis=1).var(axis=0, ddof=1)
    halves = trace.reshape(N_SUPERCHAINS, -1, 2, n_steps // 2, n_dims)
    between = halves.mean(axis=(1, 3)).var(axis=(0, 1), ddof=1)
    within = halves.var(axis=(1, 3)).mean(axis=(0, 1))
    return float(ess.min()), float(np.sqrt(1 + between / within).max())


def bridge(on_target: Array, ess: float, on_proposal: Array) -> tuple[float, float]:
    """Return the log evidence and its error by bridge sampling (Meng & Wong, 1996).

    The arrays are the log ratios of target to proposal, at draws from the one and from the other.
    """
    log_evidence, log_odds = float(np.median(on_target)), math.log(ess / len(on_proposal))
    for _ in range(50):
        above = expit(on_proposal - log_evidence + log_odds)
        below = expit(log_evidence - on_target - log_odds)
        log_evidence += math.log(above.mean() / below.mean()) - log_odds
    variance = above.var() / above.mean() ** 2 / len(above) + below.var() / below.mean() ** 2 / ess
    return log_evidence, math.sqrt(variance)
