"""A posterior as a sum of slices, in each of which integers with few likely values are held at one.

VBMC's density is smooth. Rounding it serves an integer that spreads over many values. For one that does not,
most of that density lies between the integers, where nothing can be evaluated, and its integral says little
about the sum. Without such integers there is one slice, which holds nothing.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.study.params import Space
from gpcore.types import Array
from pyvbmc.mixture import log_sum_exp, split_count
from pyvbmc.study.runs import Run
from pyvbmc.svbmc import StackedPosterior

NARROW_SD = 1.25
"""Above this SD, rounding changes an integer's SD and the evidence by about 3% at most."""
FEW_VALUES = 10
"""So few values may well be categories, between which nothing is smooth. All of them are tried."""
N_DRAWS = 20_000
BLUR = 0.3
"""Draws are blurred by this much, so that a sharp peak near a half brings in both of its neighbours."""
COVERAGE = 0.998  # The likeliest slices are kept, until they hold this share of the draws.
MAX_SLICES = 100


@record("pyvbmc.study.Slice")
@dataclass(frozen=True, eq=False)
class Slice:
    """The posterior at one value of the held integers."""

    held: Array
    """Shape (D,): those values, and NaN for the other parameters."""
    weight: float
    """Their posterior probability."""
    stack: StackedPosterior | None
    """The density of the other parameters, if there are any."""
    runs: Sequence[Run] = ()


def likely_values(q: StackedPosterior, space: Space) -> tuple[Array, Array]:
    """Return the ``held`` of each slice that ``q`` calls for, (n, D), and its share of ``q``."""
    rng, integer = np.random.default_rng(0), space.integer
    X, lowest, highest = q.sample(N_DRAWS, True, rng), space.box.lb, space.box.ub
    sizes = highest - lowest + 1
    held = integer & ((np.rint(X).std(axis=0) < NARROW_SD) | (sizes <= FEW_VALUES))
    if not held.any():
        return X[:0], np.empty(0)
    X = np.rint(X + rng.uniform(-BLUR, BLUR, X.shape)).clip(lowest, highest)[:, held] + 0.0  # No -0.
    if few := sizes[held].prod() <= FEW_VALUES:
        X = np.vstack([X, *itertools.product(*map(np.arange, lowest[held], highest[held] + 1, strict=True))])
    values, counts = np.unique(X, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    if not few:
        order = order[: np.searchsorted(np.cumsum(counts[order]), COVERAGE * len(X)) + 1][:MAX_SLICES]
    rows = np.full((len(order), len(held)), np.nan)
    rows[:, held] = values[order]
    return rows, counts[order] / len(X)


def sample(
    slices: Sequence[Slice], n: int, rng: np.random.Generator, balanced: bool = False, df: float = np.inf
) -> Array:
    """Return ``n`` draws, (n, D), unrounded. A finite ``df`` makes each Gaussian a multivariate t."""
    which = rng.choice(len(slices), n, p=[one.weight for one in slices])
    X = np.array([one.held for one in slices])[which]
    for i, one in enumerate(slices):
        if (q := one.stack) is not None:
            count = np.sum(which == i)
            draws = (
                q.sample(int(count), balanced, rng) if np.isinf(df) else _heavy_tailed(q, int(count), rng, df)
            )
            X[np.ix_(which == i, np.isnan(one.held))] = draws
    return X


def log_pdf(slices: Sequence[Slice], X: Array, df: float = np.inf) -> Array:
    """Return the log probability of the held values times the density of the others, (n,)."""
    result = np.full(len(X), -np.inf)
    for one in slices:
        free = np.isnan(one.held)
        rows = np.all(free | (one.held == X), axis=1)
        result[rows] = np.log(one.weight)
        if (q := one.stack) is not None and rows.any():
            parts = [(vp, share) for vp, share in zip(q.parts, q.run_weights, strict=True) if share]
            terms = [vp.log_pdf(X[rows][:, free], df=df)[:, 0] + np.log(share) for vp, share in parts]
            result[rows] += log_sum_exp(np.array(terms))
    return result


def _heavy_tailed(q: StackedPosterior, n: int, rng: np.random.Generator, df: float) -> Array:
    counts = zip(q.parts, split_count(n, q.run_weights, rng, balanced=False), strict=True)
    blocks = [vp.parameter_transformer.inverse(vp.mixture.sample(m, rng, df=df)[0]) for vp, m in counts]
    return rng.permutation(np.vstack(blocks))
