"""Generated posteriors on which a surrogate can be confidently wrong: modes, cliffs and thin ridges.

Each function takes the number of variables and of the instance. All have exact draws and a known evidence.
"""

from itertools import permutations

import numpy as np
from scipy import special, stats

from testbed.problems.shapes import random_rotation
from testbed.problems.types import Array, Inference, ProblemBox

N_DRAWS = 100_000
_BEND = 0.15  # Of each mode, so that none is quite Gaussian.


def _bent(z: Array, sign: int) -> Array:
    """Shear each variable by the square of the first, which keeps volumes. ``sign`` -1 undoes it."""
    return z + sign * _BEND * (z[..., :1] ** 2 - 1) * (np.arange(z.shape[-1]) == 1)


def _modes(
    means: Array, roots: Array, weights: Array, box: ProblemBox, rng: np.random.Generator
) -> Inference:
    d, inverses = means.shape[1], np.linalg.inv(roots)
    log_heights = np.log(weights) - np.linalg.slogdet(roots)[1] - d / 2 * np.log(2 * np.pi)

    def log_joint(x: Array) -> float:
        z = np.einsum("kij,kj->ki", inverses, x - means)
        # The bend fades far from a mode, or its quartic tail would hide that mode from the others' basins.
        first = np.clip(z[:, :1], -5, 5)
        z = z - _BEND * (first**2 - 1) * (np.arange(d) == 1)
        return float(special.logsumexp(log_heights - (z**2).sum(axis=1) / 2))

    which = rng.choice(len(weights), N_DRAWS, p=weights)
    draws = means[which] + np.einsum("nij,nj->ni", roots[which], _bent(rng.standard_normal((N_DRAWS, d)), 1))
    return Inference.from_draws(log_joint, box, 0.0, draws)


def _root(d: int, rng: np.random.Generator) -> Array:
    """Return the shape of a mode, whose SDs are 2.5 to 10% of the plausible box's half width."""
    return random_rotation(d, rng) * np.exp(rng.uniform(np.log(0.05), np.log(0.2), d))


def separate_modes(d: int, instance: int) -> Inference:
    """Two modes of unlike shapes and masses, anywhere in the plausible box, with no symmetry."""
    rng = np.random.default_rng([instance, d, 11])
    means = rng.uniform(-1.7, 1.7, (2, d))
    while np.linalg.norm(means[0] - means[1]) < 1.5:
        means = rng.uniform(-1.7, 1.7, (2, d))
    share = rng.uniform(0.3, 0.7)
    roots = np.array([_root(d, rng), _root(d, rng)])
    return _modes(means, roots, np.array([share, 1 - share]), ProblemBox.cube(d, 8, 2), rng)


def swapped_labels(d: int, instance: int) -> Inference:
    """Components with two parameters each, in either usual order, whose labels can be permuted."""
    rng, k = np.random.default_rng([instance, d, 12]), d // 2
    places = np.arange(2 * k).reshape(2, k) if instance % 2 else np.arange(2 * k).reshape(k, 2).T
    mean, root = rng.uniform(-1.5, 1.5, d), _root(d, rng)
    mean[places[0]] = np.linspace(-1.3, 1.3, k) + rng.uniform(-0.3, 0.3, k)
    orders = np.tile(np.arange(d), (len(labels := list(permutations(range(k)))), 1))
    for order, label in zip(orders, labels, strict=True):
        order[places] = places[:, label]
    ranges = np.tile([-8.0, -2, 2, 8], (d, 1))
    ranges[places[1]] = -6, -2, 2, 7
    return _modes(
        mean[orders], root[orders], np.full(len(orders), 1 / len(orders)), ProblemBox.of(*ranges), rng
    )


def flipped_signs(d: int, instance: int) -> Inference:
    """One to three variables, such as a factor's loadings, change sign together."""
    rng = np.random.default_rng([instance, d, 13])
    mean, root = rng.uniform(0.6, 1.6, d) * rng.choice([-1, 1], d), _root(d, rng)
    flips = np.isin(np.arange(d), rng.permutation(d)[: 1 + instance % 3])
    signs = np.where([np.zeros(d), flips], -1, 1)
    ranges = np.where(flips[:, None] & (flips.sum() > 2), [-9, -2, 2, 9], [-8, -2, 2, 8])
    return _modes(signs * mean, signs[:, :, None] * root, np.full(2, 0.5), ProblemBox.of(*ranges), rng)


def cliff(d: int, instance: int) -> Inference:
    """A Gaussian cut by a plane near its peak. Stairs lie beyond, as if impossible trials were floored."""
    rng = np.random.default_rng([instance, d, 14])
    mean, root, edge = rng.uniform(-1, 1, d), 2 * _root(d, rng), rng.uniform(-1, 0.7)
    normal = root[0] / np.linalg.norm(root[0]) if instance % 2 else random_rotation(d, rng)[0]
    drop, inverse = (23, 66, 700)[instance % 3], np.linalg.inv(root)

    def log_joint(x: Array) -> float:
        z = inverse @ (x - mean)
        n_floored = max(np.ceil(z @ normal - edge), 0)
        return float(stats.norm.logpdf(z).sum() - np.linalg.slogdet(root)[1] - drop * n_floored)

    z = rng.standard_normal((3 * N_DRAWS, d))
    draws = mean + z[z @ normal < edge] @ root.T
    return Inference.from_draws(log_joint, ProblemBox.cube(d, 8, 2), float(special.log_ndtr(edge)), draws)


def thin_ridge(d: int, instance: int) -> Inference:
    """The data fix only the product of the first two variables, so a hyperbola runs from bound to bound."""
    rng = np.random.default_rng([instance, d, 15])
    product, precision = rng.uniform(0.2, 0.8), rng.uniform(0.03, 0.1)
    centres, tilts = rng.uniform(1.5, 2.5, d - 2), rng.uniform(-0.2, 0.2, d - 2)

    def log_joint(x: Array) -> float:
        rest = stats.norm.logpdf(x[2:], centres + tilts * x[0], 0.1).sum()
        return float(stats.norm.logpdf(np.log(x[0] * x[1] / product), 0, precision) + rest)

    # With p the product, the joint in (log a, log p) is p times a normal density, within the bounds.
    log_a = rng.uniform(np.log(0.01), np.log(4), 2 * N_DRAWS)
    log_p = rng.normal(np.log(product) + precision**2, precision, len(log_a))
    inside = log_p - log_a < np.log(4)
    a, b = np.exp(log_a[inside]), np.exp(log_p - log_a)[inside]
    draws = np.column_stack([a, b, rng.normal(centres + tilts * a[:, None], 0.1)])
    log_evidence = np.log(product * np.log(400) * inside.mean()) + precision**2 / 2
    return Inference.from_draws(log_joint, ProblemBox.of(*[(0, 0.2, 3, 4)] * d), float(log_evidence), draws)
