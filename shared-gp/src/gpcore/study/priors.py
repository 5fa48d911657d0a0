"""A parameter's prior, cut to its bounds and renormalised there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.integrate import quad

from gpcore.types import Array

type Distribution = Any
"""One of SciPy's, of the older or the newer kind, or one of ``pyvbmc.priors``. They share no base class."""

CENTRAL = np.array([0.1, 0.9])
"""The quantiles that stand in for a plausible range."""
MAX_INTEGERS = 10**6


@dataclass(frozen=True)
class CutPrior:
    """A density, or for an integer a probability, that is normalised over [lower, upper]."""

    lower: float
    upper: float
    central: tuple[float, float]
    log_mass: float
    log_uncut: Callable[[ArrayLike], Array] | None = None
    """``None`` if the prior is flat."""

    def log_density(self, x: ArrayLike) -> Array:
        """Return the log density at a value, or at each of an array, within the bounds."""
        return (np.zeros(np.shape(x)) if self.log_uncut is None else self.log_uncut(x)) - self.log_mass


def cut_prior(prior: Distribution, lower: float, upper: float, integer: bool) -> CutPrior:
    """Return ``prior`` on the part of its support within the bounds. ``None`` is flat."""
    if prior is None:
        width = upper - lower + integer
        low, high = lower + CENTRAL * (upper - lower) if width < math.inf else (lower, upper)
        return CutPrior(lower, upper, (low, high), math.log(width) if width < math.inf else 0.0)
    low, high = _support(prior)
    lower, upper = max(lower, low), min(upper, high)
    if integer:
        lower, upper = float(np.ceil(lower)), float(np.floor(upper))
    discrete = _is_discrete(prior)
    if discrete and not integer:
        raise ValueError("The prior is discrete. Pass integer=True, or choose a continuous prior.")
    log_uncut = prior.logpmf if discrete else getattr(prior, "logpdf", partial(_log_pdf, prior))
    if not lower < upper:
        mass, central = 0.0, CENTRAL
    elif integer and not discrete:
        mass, central = _by_summing(log_uncut, lower, upper)
    elif hasattr(prior, "cdf"):
        mass, central = _by_cdf(prior, lower - discrete, upper)
    else:
        mass, central = _by_integrating(prior, lower, upper)
    if not mass > 0:
        raise ValueError("The prior has no mass between the bounds. Widen them, or choose another prior.")
    return CutPrior(lower, upper, (central[0], central[1]), math.log(mass), log_uncut)


def _is_discrete(prior: Distribution) -> bool:
    """SciPy's newer distributions all have both ``pmf`` and ``pdf``, but the wrong one may never return."""
    if hasattr(prior, "pmf") and hasattr(prior, "pdf"):
        return any(
            cls.__name__ == "DiscreteDistribution" for cls in type(prior).__mro__
        )  # It is not exported.
    return hasattr(prior, "pmf")


def _support(prior: Distribution) -> tuple[float, float]:
    try:
        low, high = (float(np.asarray(end).item()) for end in prior.support())
        if low < high:
            return low, high
    except AttributeError, TypeError, ValueError:
        pass
    raise TypeError(
        "prior must be a valid distribution of one variable, such as scipy.stats.norm(0, 1) "
        f"or one from pyvbmc.priors, got {prior!r:.200}."
    )


def _log_pdf(prior: Distribution, x: ArrayLike) -> Array:
    return np.reshape(prior.log_pdf(np.reshape(x, (-1, 1))), np.shape(x))


@np.errstate(invalid="ignore", divide="ignore")  # SciPy warns at the ends of a transformed support.
def _by_cdf(prior: Distribution, lower: float, upper: float) -> tuple[float, Array]:
    """Measure from the nearer tail, since ``1 - cdf`` has no digits left far out in the upper one."""
    frozen = hasattr(prior, "ppf")
    if prior.cdf(lower) < 0.5:
        tail, inverse = prior.cdf, prior.ppf if frozen else prior.icdf
    else:
        tail, inverse = (prior.sf, prior.isf) if frozen else (prior.ccdf, prior.iccdf)
    first, last = float(tail(lower)), float(tail(upper))
    return abs(last - first), inverse(first + CENTRAL * (last - first))


def _by_summing(log_density: Callable[[ArrayLike], Array], lower: float, upper: float) -> tuple[float, Array]:
    if upper - lower > MAX_INTEGERS:
        raise ValueError(
            f"With a continuous prior, an integer may take at most {MAX_INTEGERS:,} values. "
            "Narrow its bounds, or choose a discrete prior."
        )
    values = np.arange(lower, upper + 1)
    sums = np.cumsum(np.exp(log_density(values)))
    return sums[-1], values[np.searchsorted(sums, CENTRAL * sums[-1])]


def _by_integrating(prior: Distribution, lower: float, upper: float) -> tuple[float, Array]:
    """Split the range at the prior's own draws, so that quadrature cannot step over its peak."""
    draws = np.sort(np.ravel(prior.sample(1000, np.random.default_rng(0))))
    draws = draws[(lower < draws) & (draws < upper)]
    reach = 10 * np.ptp(draws) if len(draws) else 0.0
    edges = np.r_[lower, draws[:1] - reach, draws[::100], draws[-1:] + reach, upper].clip(lower, upper)
    pieces = [quad(lambda x: np.exp(_log_pdf(prior, x)), *edges[i : i + 2])[0] for i in range(len(edges) - 1)]
    return sum(pieces), np.quantile(draws, CENTRAL) if len(draws) > 1 else np.array([lower, upper])
