"""A subject's likelihood as a sum of Gaussian bumps, whose integral against a population has a closed form.

Points ``z`` have shape (D,), in the coordinates where each parameter's own prior is standard normal. A run
under a Gaussian prior gives a posterior ``q`` and an evidence ``Z``, so the likelihood is ``Z q / prior``.
If ``q`` is a Gaussian mixture, that is ``sum_k c_k Normal(a_k; z, V_k)``. Its integral against a population
``Normal(z; m, S)`` is ``sum_k c_k Normal(a_k; m, V_k + S)``, even where ``S`` is singular.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture, log_sum_exp

FARTHEST_PEAK = 8.0
"""A bump that is hardly narrower than the prior peaks within this many prior SDs. Otherwise a small error in
its width would make the likelihood grow without limit, where no run has looked."""
FLAT_VARIANCE = 1e6
"""The variance of a bump along a direction of which the data say nothing."""
ANCHOR_GAP, ANCHOR_DEPTH = 1.5, 15.0
"""A peak is missed if it lies that far above the bumps, and at most that far below the best value."""
CHUNK = 4096
"""The number of matrices that are factorised together: few enough to stay in the processor's cache."""
LOG_2PI = np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class Bumps:
    """The function ``sum_k exp(log_scales[k]) * Normal(peaks[k]; z, covs[k])`` of ``z``."""

    log_scales: Array
    peaks: Array
    covs: Array

    @classmethod
    def of_run(
        cls, posterior: GaussianMixture, log_evidence: float, prior_mean: Array, prior_chol: Array
    ) -> Bumps:
        """Return the likelihood behind a posterior, given its evidence and its Gaussian prior."""
        # In the prior's standard units, and along a component's own axes, each axis divides separately.
        whitener = np.linalg.inv(prior_chol)
        variances, axes = np.linalg.eigh(whitener @ posterior.covariances @ whitener.T)
        means = np.einsum("kij,ki->kj", axes, (posterior.means - prior_mean) @ whitener.T)
        least_shrinkage = np.clip(np.abs(means) / FARTHEST_PEAK, 1 / FLAT_VARIANCE, 0.5)
        variances = np.clip(variances, np.finfo(float).eps, 1 - least_shrinkage)
        peaks, widths = means / (1 - variances), variances / (1 - variances)
        log_masses = -0.5 * (peaks**2 / (1 + widths) + np.log1p(widths) + LOG_2PI).sum(axis=1)
        log_masses -= np.log(prior_chol.diagonal()).sum()
        axes = prior_chol @ axes
        return cls(
            log_evidence + np.log(posterior.weights) - log_masses,
            prior_mean + np.einsum("kij,kj->ki", axes, peaks),
            (axes * widths[:, None]) @ axes.transpose(0, 2, 1),
        )

    def anchored(self, Z: Array, values: Array, cov: Array) -> Bumps:
        """Return the function with a further bump at each local maximum of the ``values`` that it misses.

        A mode that is negligible for one subject alone, and so missing from its mixture, may be where the
        population lies. A rough bump lets the population find it, and a rerun then measures it.
        """
        whitened = Z @ np.linalg.inv(np.linalg.cholesky(cov)).T
        missed = np.flatnonzero(
            (values > self.log_value(Z) + ANCHOR_GAP) & (values > values.max() - ANCHOR_DEPTH)
        )
        nearest = np.argsort(cdist(whitened[missed], whitened), axis=1)[:, : 2 * len(cov) + 3]
        peaks = missed[values[missed] >= values[nearest].max(axis=1)]
        return Bumps(
            np.r_[self.log_scales, values[peaks] + np.linalg.slogdet(2 * np.pi * cov)[1] / 2],
            np.vstack([self.peaks, Z[peaks]]),
            np.vstack([self.covs, np.tile(cov, (len(peaks), 1, 1))]),
        )

    def embedded(self, columns: Array, n_dims: int) -> Bumps:
        """Return the same function of a longer ``z``, of which it reads only these columns."""
        n_bumps, n_flat = len(self.log_scales), n_dims - len(columns)
        peaks, covs = np.zeros((n_bumps, n_dims)), np.tile(FLAT_VARIANCE * np.eye(n_dims), (n_bumps, 1, 1))
        peaks[:, columns], covs[:, columns[:, None], columns] = self.peaks, self.covs
        return Bumps(self.log_scales + n_flat * (LOG_2PI + np.log(FLAT_VARIANCE)) / 2, peaks, covs)

    def log_masses(self, means: Array, covs: Array) -> Array:
        """Return the log integral (B, K) of each bump against each of B Gaussians.

        ``covs`` has shape (B, D, D), and ``means`` (D, B, K), or (D, B, 1) if all bumps share them.
        This is the inner loop of pooling. Gaussian elimination across all matrices at once is several
        times faster than factorising them one by one.
        """
        n_dims = len(means)
        rows = [
            covs[:, i, : i + 1].T[:, :, None] + self.covs[:, i, : i + 1].T[:, None] for i in range(n_dims)
        ]
        offsets, total = self.peaks.T[:, None] - means, n_dims * LOG_2PI
        for j in range(n_dims):
            pivot, column = rows[j][j], np.array([row[j] for row in rows[j:]])
            total = total + np.log(pivot) + offsets[j] ** 2 / pivot
            ratios = column[1:] / pivot
            offsets[j + 1 :] -= ratios * offsets[j]
            for i, ratio in enumerate(ratios, start=1):
                rows[j + i][j + 1 :] -= ratio * column[1 : i + 1]
        return self.log_scales - total / 2

    def log_value(self, Z: Array) -> Array:
        """Return the log-likelihood at points (n, D)."""
        return log_sum_exp(self.log_masses(Z.T[:, :, None], np.zeros((*Z.shape, Z.shape[1]))).T)

    def posterior(self, mean: Array, cov: Array) -> GaussianMixture:
        """Return the posterior under one Gaussian prior."""
        precisions = np.linalg.inv(self.covs)
        covs = np.linalg.inv(precisions + np.linalg.inv(cov))
        means = mean + (covs @ precisions @ (self.peaks - mean)[:, :, None])[..., 0]
        weights = softmax(self.log_masses(mean[:, None, None], cov[None])[0])
        return GaussianMixture(weights, means, np.linalg.cholesky(covs))

    def draw(self, means: Array, roots: Array, rng: np.random.Generator) -> Array:
        """Return a posterior draw (B, D) under each prior ``Normal(means[b], roots[b] @ roots[b].T)``.

        A draw from the prior is moved towards a noisy copy of a peak, which needs no inverse of the prior.
        """
        covs = roots @ roots.transpose(0, 2, 1)
        log_masses = self.log_masses(means.T[:, :, None], covs)
        chosen = np.argmax(log_masses + rng.gumbel(size=log_masses.shape), axis=1)
        from_prior = means[:, :, None] + roots @ rng.standard_normal((len(roots), roots.shape[2], 1))
        noise = np.linalg.cholesky(self.covs)[chosen] @ rng.standard_normal(from_prior.shape)
        gaps = self.peaks[chosen, :, None] + noise - from_prior
        return (from_prior + covs @ np.linalg.solve(covs + self.covs[chosen], gaps))[..., 0]


class JointLikelihood:
    """The likelihood of a population's parameters, with every subject's own integrated out."""

    def __init__(self, subjects: Sequence[Bumps], design: Array) -> None:
        """``design`` (S, C) has a row for each subject, whose first entry is 1."""
        self._counts = np.array([len(bumps.log_scales) for bumps in subjects])
        self._starts = np.cumsum(self._counts) - self._counts
        self._design = np.repeat(design, self._counts, axis=0)
        # In Fortran order, one entry of all the matrices lies together in memory.
        self._bumps = Bumps(
            np.concatenate([bumps.log_scales for bumps in subjects]),
            np.asfortranarray(np.concatenate([bumps.peaks for bumps in subjects])),
            np.asfortranarray(np.concatenate([bumps.covs for bumps in subjects])),
        )

    def __call__(self, coefficients: Array, covs: Array) -> Array:
        """Return the log-likelihood (B,) of each population's coefficients (C, D) and covariance (D, D)."""
        step, totals = max(CHUNK // len(self._design), 1), np.empty(len(covs))
        for start in range(0, len(covs), step):
            chunk = slice(start, start + step)
            means = coefficients[chunk].transpose(2, 0, 1) @ self._design.T
            terms = self._bumps.log_masses(means, covs[chunk])
            tops = np.maximum.reduceat(terms, self._starts, axis=1)
            terms = np.maximum(terms - np.repeat(tops, self._counts, axis=1), -100.0)  # Underflow is slow.
            totals[chunk] = (tops + np.log(np.add.reduceat(np.exp(terms), self._starts, axis=1))).sum(axis=1)
        return totals
