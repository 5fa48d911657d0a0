"""The digamma and trigamma functions of whole numbers, and the variance of classic IBS."""

import numpy as np
lazy from scipy.special import spence

from pyibs._types import Array, Counts

_TABLE_SIZE = 2048  # From here on, the series below are exact in double precision.


def _digamma_series(x: Array) -> Array:
    return np.log(x) - (1 / 2 + 1 / (12 * x)) / x


def _trigamma_series(x: Array) -> Array:
    return (1 + (1 / 2 + 1 / (6 * x)) / x) / x


# The tables follow from psi(n + 1) = psi(n) + 1 / n and psi1(n) = psi1(n + 1) + 1 / n**2. Entry 0 is unused.
_INVERSES = 1 / np.arange(1, _TABLE_SIZE)
_DIGAMMA = np.concatenate([[-np.inf, 0], _INVERSES[:-1].cumsum()]) - np.euler_gamma
_TRIGAMMA = np.append(
    np.inf, (_INVERSES**2)[::-1].cumsum()[::-1] + _trigamma_series(np.array(_TABLE_SIZE, float))
)


def digamma(n: Counts) -> Array:
    """Return ``psi(n)`` for ``n >= 1``."""
    try:
        return _DIGAMMA.take(n)
    except IndexError:
        values, large = _DIGAMMA.take(n, mode="clip"), n >= _TABLE_SIZE
        values[large] = _digamma_series(n[large].astype(float))
        return values


def trigamma(n: Counts) -> Array:
    """Return ``psi1(n)`` for ``n >= 1``."""
    try:
        return _TRIGAMMA.take(n)
    except IndexError:
        values, large = _TRIGAMMA.take(n, mode="clip"), n >= _TABLE_SIZE
        values[large] = _trigamma_series(n[large].astype(float))
        return values


def repeat_value(n_draws: Counts) -> Array:
    """Return the estimate of ``-log p`` from one classic repeat that first matched at draw ``n_draws``."""
    return digamma(n_draws) - _DIGAMMA[1]


def repeat_variance(n_draws: Counts) -> Array:
    """Return the unbiased estimate of the variance of `repeat_value`."""
    return _TRIGAMMA[1] - trigamma(n_draws)


def classic_variance(p: Array) -> Array:
    """Return ``Li2(1 - p)``, the true variance of one classic repeat."""
    return spence(p)
