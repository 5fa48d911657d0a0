"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao & Gabry, 2024).

The largest ratios are replaced by the quantiles of a generalised Pareto distribution fitted to them.
Its shape ``k`` tells how heavy their tail is: the ratios have fewer than ``1 / k`` finite moments.
"""

import math

import numpy as np
from scipy.special import boxcox, softmax

from gpcore.types import Array

MIN_TAIL = 5  # Fewer ratios in the tail are too few to fit a Pareto distribution to.
PRIOR_COUNT = 10  # The estimate of k is shrunk towards 0.5, as if by this many more ratios.


def k_limit(n_draws: int) -> float:
    """Return the largest ``k`` at which this many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def smooth(log_ratios: Array) -> tuple[Array, float]:
    """Return the smoothed log ratios and ``k``, which is NaN if the tail is all ties or zeros."""
    n, top = len(log_ratios), log_ratios.max()
    order = np.argsort(log_ratios)[-math.ceil(min(n / 5, 3 * math.sqrt(n))) - 1 :]
    cutoff = max(log_ratios[order[0]] - top, -700.0)  # Below that, exp underflows.
    tail = order[log_ratios[order] - top > cutoff + 1e-12]
    if len(tail) < MIN_TAIL:
        return log_ratios, math.nan
    k, scale = fit_pareto(np.exp(log_ratios[tail] - top) - math.exp(cutoff))
    k = (len(tail) * k + PRIOR_COUNT * 0.5) / (len(tail) + PRIOR_COUNT)
    survival = 1 - (np.arange(len(tail)) + 0.5) / len(tail)
    smoothed = log_ratios.copy()
    with np.errstate(over="ignore"):
        smoothed[tail] = top + np.log(math.exp(cutoff) - scale * boxcox(survival, -k)).clip(max=0)
    return smoothed, k


def fit_pareto(excesses: Array) -> tuple[float, float]:
    """Return the shape and scale for sorted positive values, by the method of Zhang & Stephens (2009).

    With ``theta = -k / scale``, the best ``k`` has a closed form. ``theta`` is averaged over a grid of
    its prior's quantiles, weighted by that profile likelihood.
    """
    n, m = len(excesses), 30 + int(math.sqrt(len(excesses)))
    quartile = excesses[int(n / 4 + 0.5) - 1]
    grid = 1 / excesses[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * quartile)
    grid = grid[grid != 0]
    shapes = np.log1p(-grid[:, None] * excesses).mean(axis=1)
    theta = softmax(n * (np.log(-grid / shapes) - shapes - 1)) @ grid
    k = float(np.log1p(-theta * excesses).mean())
    return k, float(-k / theta)
