"""Mixtures with few components, since the time that pooling takes grows with their number."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpcore.types import Array
from pyvbmc.engine.fitting import fit_mixture, split_components
from pyvbmc.mixture import GaussianMixture
from pyvbmc.study.latent import PriorScale
from pyvbmc.variational_posterior import VariationalPosterior

N_DRAWS = 8000
SIZES = (1, 3, 8)  # The numbers of components to try.
N_EM_STEPS = 15
LEAST_GAIN = 0.01
"""More components are used only if they raise the mean log density of held-out draws by this much."""


def mixture_in_z(
    parts: Sequence[VariationalPosterior], shares: Array, scale: PriorScale, rng: np.random.Generator
) -> GaussianMixture:
    """Return a compact mixture in ``z`` for a weighted sum of runs' posteriors."""
    draws, guides = [], []
    for vp, share in zip(parts, shares, strict=True):
        mixture, n_dims = vp.mixture, vp.mixture.n_dims
        # These points of each component have its mean and covariance, and so carry it through the map.
        offsets = np.sqrt(n_dims) * np.vstack([np.eye(n_dims), -np.eye(n_dims)])
        nodes = (mixture.means[:, None] + offsets @ mixture.chols.transpose(0, 2, 1)).reshape(-1, n_dims)
        points = np.vstack([nodes, mixture.sample(round(share * N_DRAWS), rng, balanced=True)[0]])
        nodes, own = np.split(scale.to_z(vp.parameter_transformer.inverse(points)), [len(nodes)])
        nodes = nodes.reshape(mixture.n_components, -1, n_dims)
        centred = nodes - nodes.mean(axis=1, keepdims=True)
        covs = centred.transpose(0, 2, 1) @ centred / (2 * n_dims) + 1e-20 * np.eye(n_dims)
        guides.append((share * mixture.weights, nodes.mean(axis=1), np.linalg.cholesky(covs)))
        draws.append(own)
    guide = GaussianMixture(*map(np.concatenate, zip(*guides, strict=True)))
    return compact_mixture(rng.permutation(np.vstack(draws)), guide, rng)


def compact_mixture(draws: Array, guide: GaussianMixture, rng: np.random.Generator) -> GaussianMixture:
    """Return a mixture for these draws (n, D), with no more components than they call for.

    It starts from a rough ``guide`` that knows their modes, which EM from a random start would often miss.
    """
    held_out, training = np.split(draws, [len(draws) // 4])
    starts = {one.n_components: one for one in _merges(split_components(guide, max(SIZES), rng))}
    best = _fit(training, starts[1], 1)
    for size in SIZES[1:]:
        larger = _fit(training, starts[size], N_EM_STEPS)
        if np.mean(larger.log_pdf(held_out) - best.log_pdf(held_out)) < LEAST_GAIN:
            break
        best = larger
    return _fit(draws, best, 2)


def _fit(draws: Array, start: GaussianMixture, n_steps: int) -> GaussianMixture:
    return fit_mixture(draws, np.full(len(draws), 1 / len(draws)), start, n_steps)


def _merges(mixture: GaussianMixture) -> Iterator[GaussianMixture]:
    """Yield the mixture at each of ``SIZES``, merging the pair that loses least (Runnalls, 2007)."""
    weights, means, covs = mixture.weights + 1e-12, mixture.means.copy(), mixture.covariances.copy()

    def merged(i: int, others: Array) -> tuple[Array, Array, Array]:
        total = weights[i] + weights[others]
        share, gaps = (weights[others] / total)[:, None], means[others] - means[i]
        between = (share * gaps)[:, :, None] * ((1 - share) * gaps)[:, None]
        return (
            total,
            means[i] + share * gaps,
            covs[i] + share[:, :, None] * (covs[others] - covs[i]) + between,
        )

    def losses(i: int, others: Array) -> Array:
        total, _, joint = merged(i, others)
        return total * np.linalg.slogdet(joint)[1] - entropies[i] - entropies[others]

    alive, entropies = np.arange(len(weights)), weights * np.linalg.slogdet(covs)[1]
    table = np.array([losses(i, alive) for i in range(len(alive))]) + np.diag(np.full(len(alive), np.inf))
    while True:
        if len(alive) in SIZES:
            yield GaussianMixture(weights[alive], means[alive], np.linalg.cholesky(covs[alive]))
        if len(alive) == 1:
            return
        i, j = divmod(int(table.argmin()), len(table))
        (weights[i],), (means[i],), (covs[i],) = merged(i, np.array([j]))
        entropies[i], alive = weights[i] * np.linalg.slogdet(covs[i])[1], alive[alive != j]
        table[i, alive] = table[alive, i] = losses(i, alive)
        table[j] = table[:, j] = table[i, i] = np.inf
