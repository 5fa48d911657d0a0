"""Synthetic densities whose evidence is known and from which we can draw exactly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from testbed.problems.shapes import random_rotation
from testbed.problems.types import Array, Inference, ProblemBox, log_normal

N_DRAWS = 400_000


def _mixture(
    means: Array, covs: Array, weights: Array, box: ProblemBox, rng: np.random.Generator
) -> Inference:
    parts = [stats.multivariate_normal(mean, cov) for mean, cov in zip(means, covs, strict=True)]
    counts = rng.multinomial(N_DRAWS, weights)
    draws = np.vstack([part.rvs(n, random_state=rng) for part, n in zip(parts, counts, strict=True)])

    def log_joint(x: Array) -> float:
        return float(special.logsumexp([part.logpdf(x) for part in parts], b=weights)) - 10

    return Inference.from_draws(log_joint, box, -10.0, draws)


def _product(marginals: Sequence[Any], box: ProblemBox, rng: np.random.Generator) -> Inference:
    def log_joint(x: Array) -> float:
        return float(sum(marginal.logpdf(value) for marginal, value in zip(marginals, x, strict=True)))

    draws = np.column_stack([marginal.rvs(N_DRAWS, random_state=rng) for marginal in marginals])
    return Inference.from_draws(log_joint, box, 0.0, draws)


def cigar(d: int) -> Inference:
    """A rotated Gaussian with one axis 100 times longer than the others."""
    rng = np.random.default_rng([0, d, 1])
    axes = random_rotation(d, rng) * np.r_[1.0, np.full(d - 1, 0.01)]
    mean = rng.uniform(-0.5, 0.5, (1, d))
    return _mixture(mean, (axes @ axes.T)[None], np.ones(1), ProblemBox.cube(d, np.inf, 1.5), rng)


def lumpy(d: int) -> Inference:
    """Twelve overlapping Gaussians."""
    rng = np.random.default_rng([0, d, 2])
    covs = np.array([np.diag(rng.uniform(0.2, 0.6, d) ** 2) for _ in range(12)])
    means = rng.uniform(-0.5, 0.5, (12, d))
    return _mixture(means, covs, rng.dirichlet(np.ones(12)), ProblemBox.cube(d, np.inf, 1.5), rng)


def two_modes(d: int) -> Inference:
    """Two Gaussians six standard deviations apart, both in the plausible box."""
    rng = np.random.default_rng([0, d, 3])
    means = np.outer([1.5, -1.5], random_rotation(d, rng)[0])
    covs = np.array([0.25 * np.eye(d)] * 2)
    return _mixture(means, covs, np.array([0.6, 0.4]), ProblemBox.cube(d, np.inf, 3), rng)


def banana(d: int) -> Inference:
    """Rotated pairs of coordinates, each pair bent along a parabola."""
    rng = np.random.default_rng([0, d, 4])
    rotation = random_rotation(d, rng)
    z = rng.standard_normal((N_DRAWS, d))
    z[:, 1::2] = 0.5 * z[:, 1::2] + 0.5 * (z[:, ::2] ** 2 - 1)

    def log_joint(x: Array) -> float:
        u = rotation @ x
        bend = (u[1::2] - 0.5 * (u[::2] ** 2 - 1)) / 0.5
        return float(-0.5 * (u[::2] @ u[::2] + bend @ bend) - d / 2 * np.log(np.pi))

    return Inference.from_draws(log_joint, ProblemBox.cube(d, np.inf, 2.5), 0.0, z @ rotation)


def student(d: int) -> Inference:
    """Heavy tails."""
    rng = np.random.default_rng([0, d, 5])
    marginals = [stats.t(df, rng.uniform(-1, 1)) for df in np.linspace(4.5, 8, d)]
    return _product(marginals, ProblemBox.cube(d, np.inf, 3), rng)


def piled(d: int) -> Inference:
    """Skewed marginals on the unit box, the first with its mode on a bound."""
    rng = np.random.default_rng([0, d, 6])
    marginals = [stats.beta(a, rng.uniform(8, 20)) for a in np.linspace(1, 6, d)]
    return _product(marginals, ProblemBox.of(*[(0, 0.05, 0.7, 1)] * d), rng)


def funnel(d: int) -> Inference:
    """The first variable is the log of the others' standard deviation."""
    log_scale_sd = 0.75
    draws = np.random.default_rng([0, d, 7]).standard_normal((N_DRAWS, d))
    draws[:, 0] *= log_scale_sd
    draws[:, 1:] *= np.exp(draws[:, :1])

    def log_joint(x: Array) -> Array:
        spread = log_normal(x[..., 1:], 0, np.exp(x[..., :1])).sum(-1)
        return log_normal(x[..., 0], 0, log_scale_sd) + spread

    return Inference.from_draws(log_joint, ProblemBox.cube(d, np.inf, 2), 0.0, draws)
