"""The mathematics of stacking (Silvestrin, Li & Acerbi, 2025, "Stacking Variational Bayesian Monte Carlo").

The components ``q_k`` of M runs are pooled into ``q = sum_k w_k q_k``, whose ELBO is::

    sum_k w_k (I_k - E_k[log q])

``I_k`` is the expected log joint under ``q_k``, as its run's surrogate estimates it, and ``J`` is the
covariance of those estimates. The bracket is the *score* of component k. Everything here is in the
user's coordinates, the only ones that the runs share.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax, softmax

from gpcore.types import Array
from pyvbmc.draws import component_draws
from pyvbmc.mixture import log_sum_exp
from pyvbmc.variational_posterior import VariationalPosterior

NEAR = 0.05  # A run whose density is this share of the highest has found that region too.
LEAST_SD = 0.05  # No run outweighs the others for claiming a smaller error than this.
MAX_DENSITIES = 2**29
PULL = 0.02  # Differences in score much smaller than this hardly move the weights.
TOLERANCE = 1e-6  # Stop when a step gains less ELBO than this.


@dataclass(frozen=True)
class Pool:
    """The components of several runs, in order, with ``n`` draws from each."""

    runs: Sequence[VariationalPosterior]
    draws: Array
    """(K, n, D)."""
    log_joints: Array
    """(K,): ``I``."""

    @classmethod
    def draw(cls, runs: Sequence[VariationalPosterior], n: int, rng: np.random.Generator) -> Pool:
        """Return a pool with at least ``n`` draws from each component."""
        K, n_pairs = sum(vp.K for vp in runs), max((n + 1) // 2, 2 * runs[0].mixture.n_dims)
        if 2 * n_pairs * K**2 > MAX_DENSITIES:
            raise ValueError(
                f"Stacking {K} components with {2 * n_pairs} draws each takes more than the limit of "
                f"{MAX_DENSITIES:,} densities. Stack fewer runs, or lower n_samples and n_samples_final."
            )
        draws, log_joints = [], []
        for vp in runs:
            transformer = vp.parameter_transformer
            draws.append(transformer.inverse(component_draws(vp.mixture, 2 * n_pairs, rng)))
            # Taken where the draws landed after rounding, so that it cancels the one in the densities.
            log_jacobians = transformer.log_abs_det_jacobian(transformer(draws[-1])).mean(axis=1)
            log_joints.append(np.mean(vp.stats["I_sk"], axis=0) - log_jacobians)
        return cls(runs, np.concatenate(draws), np.concatenate(log_joints))

    @cached_property
    def run_of(self) -> Array:
        """(K,): the run of each component."""
        return np.repeat(np.arange(len(self.runs)), [vp.K for vp in self.runs])

    @cached_property
    def own_weights(self) -> Array:
        """(K,): the weight of each component within its run."""
        return np.concatenate([vp.mixture.weights for vp in self.runs])

    @cached_property
    def covariance(self) -> Array:
        """(K, K): ``J``. Runs are independent."""
        return block_diag(*(np.mean(vp.stats["J_sjk"], axis=0) for vp in self.runs))

    @cached_property
    def densities(self) -> tuple[Array, Array]:
        """Each component's density at each draw (K * n, K) over the largest, and its log (K * n,)."""
        x = self.draws.reshape(-1, self.draws.shape[-1])
        logs = np.empty((len(x), len(self.draws)))
        for m, vp in enumerate(self.runs):
            u = vp.parameter_transformer(x)
            log_jacobian = vp.parameter_transformer.log_abs_det_jacobian(u)
            logs[:, self.run_of == m] = vp.mixture.component_log_pdfs(u) - log_jacobian[:, None]
        top = logs.max(axis=1)
        logs -= top[:, None]
        return np.exp(np.maximum(logs, -200, out=logs), out=logs), top

    def expected_log_density(self, weights: Array) -> Array:
        """Return ``E_k[log q]`` (K,) for the mixture with these weights."""
        relative, top = self.densities
        return (np.log(relative @ weights) + top).reshape(len(weights), -1).mean(axis=1)

    def by_run(self, values: Array) -> Array:
        """Return each run's weighted mean (M,) of a value for each component."""
        return np.bincount(self.run_of, self.own_weights * values)

    def territories(self) -> Array:
        """Return the part of each run's mass that counts as its own (M,).

        This is 1/M for like runs that agree, and 1 for a run that no other overlaps. The evidence is the sum
        over runs of territory times the run's evidence.
        """
        return np.diag(self._over_runs(self._claims))

    def disagreement(self, log_evidences: Array) -> Array:
        """Return the variance (M,) that each run shows by its differences from those that overlap it.

        Evidence times density is a run's view of the joint, on which runs must agree where they overlap,
        whatever else each has found. A gap is seen from both sides, so that differences of shape cancel.
        """
        heights = np.log(self._run_densities) + log_evidences
        own = heights[np.arange(len(heights)), :, self.run_of]
        overlaps = np.maximum(self._over_runs(self._claims), np.finfo(float).tiny)
        gaps = self._over_runs(self._claims * (own[:, :, None] - heights)) / overlaps
        return (np.minimum(overlaps, overlaps.T) * ((gaps - gaps.T) / 2) ** 2).sum(axis=1) / 2

    @cached_property
    def _membership(self) -> Array:
        """(K, M): the weight of each component in each run."""
        return np.equal.outer(self.run_of, np.arange(len(self.runs))) * self.own_weights[:, None]

    @cached_property
    def _run_densities(self) -> Array:
        """(K, n, M): each run's density at each draw, up to a factor for the draw."""
        return (self.densities[0] @ self._membership).reshape(*self.draws.shape[:2], -1)

    @cached_property
    def _claims(self) -> Array:
        """(K, n, M): each draw shared, by precision, between the runs whose density is near the highest.

        Sharing in proportion to density would inflate the evidence, by giving each run most of the places
        where it errs upwards.
        """
        claims = np.minimum(self._run_densities / self._run_densities.max(axis=2, keepdims=True), NEAR)
        claims /= np.array([vp.stats["log_evidence_sd"] for vp in self.runs]) ** 2 + LEAST_SD**2
        return claims / claims.sum(axis=2, keepdims=True)

    def _over_runs(self, values: Array) -> Array:
        """Average ``values`` (K, n, M) over each run's own draws, which gives a row of the result (M, M)."""
        return self._membership.T @ values.mean(axis=1)


def pooled_evidence(territories: Array, log_evidences: Array) -> tuple[float, Array]:
    """Return the log evidence of all runs together, and each run's share (M,). No run is selected."""
    terms = log_evidences + np.log(territories)
    return float(log_sum_exp(terms)), softmax(terms)


def maximise_elbo(pool: Pool, log_joints: Array, consensus: Array, max_steps: int, by_run: bool) -> Array:
    """Return the best weights, or with ``by_run`` the best that keep each run's own proportions.

    The ELBO is concave in the weights. Multiplying each by the exponential of its score is the
    Blahut-Arimoto step, which climbs without a step size. A slight penalty on ``KL(w, consensus)`` keeps
    runs that agree from being chosen between by Monte Carlo error.
    """
    log_consensus = log_weights = np.log(np.maximum(consensus, 1e-100))
    for _ in range(max_steps):
        weights = np.exp(np.maximum(log_weights, -200))
        scores = log_joints - pool.expected_log_density(weights) - PULL * (log_weights - log_consensus)
        if by_run:
            scores = pool.by_run(scores)[pool.run_of]
        log_weights = log_softmax(log_weights + scores / (1 + PULL))
        if weights @ (scores - weights @ scores) ** 2 < TOLERANCE:
            break
    return np.exp(log_weights)


def shrink(pool: Pool, consensus: Array) -> tuple[Array, float]:
    """Return corrections to ``I`` (K,) against the winner's curse, and the share of scatter that is noise.

    If the ``consensus`` weights gave the true posterior, all scores would equal the log evidence. The
    part of their scatter that ``J`` explains is taken out by empirical Bayes: once between the runs'
    mean scores, and once between the components of each run.
    """
    scores = pool.log_joints - pool.expected_log_density(consensus)
    means = pool.by_run(scores)
    within = scores - means[pool.run_of]
    between = means - np.bincount(pool.run_of, consensus) @ means

    run_noise = pool.by_run(pool.covariance @ pool.own_weights)
    within_noise = pool.by_run(np.diag(pool.covariance)) - run_noise
    within_scatter = pool.by_run(within**2)
    between_scatter = between @ between / max(len(means) - 1, 1)
    between_signal = max(between_scatter - run_noise.mean(), 0)

    correction = -(between * _ratio(run_noise, run_noise + between_signal))[pool.run_of]
    correction -= within * _ratio(within_noise, within_scatter)[pool.run_of]
    noise_share = _ratio((run_noise + within_noise).mean(), between_scatter + within_scatter.mean())
    return correction, float(noise_share)


def _ratio(noise: Array, scatter: Array) -> Array:
    return np.clip(noise, 0, scatter) / np.maximum(scatter, np.finfo(float).tiny)
