"""The restart policy of ``BADS`` and ``fit``: what is known of the basins, whether to start again, and where.

Values are compared in the units of a log-likelihood, or in smaller ones if the target varies far less.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.search import Domain, Neighbourhood

SAME_VALUE = 0.1
"""Descents that end within this of each other have found equally good minima."""
_MATCH_FACTOR = 5.0  # A basin explains a value whose height it predicts within this factor.
_REACHES = (2.2, 1.0)  # Restarts are drawn in turn from boxes this many times as wide as the plausible one.
_N_CANDIDATES = 10
_FLAT = 1e-4  # The least curvature, which keeps the widths finite.


@record("pybads.Basin")
@dataclass(frozen=True, eq=False)
class Basin:
    """A minimum, with a quadratic model of the target around it and the metric that was learned there."""

    u: Array
    value: float
    gradient: Array
    hessian: Array
    metric: Array

    @classmethod
    def around(cls, neighbourhood: Neighbourhood) -> Basin:
        """Take the model from the search's GP."""
        metric = neighbourhood.model.metric
        return cls(neighbourhood.centre.copy(), neighbourhood.value, *neighbourhood.derivatives(), metric)

    def explains(self, u: Array, y: float, domain: Domain) -> bool:
        """Return whether the value ``y`` at ``u`` is about what it would be within this basin."""
        offset, height = domain.offsets(u, self.u), y - self.value
        with np.errstate(over="ignore", invalid="ignore"):
            predicted = float(offset @ (self.gradient + self.hessian @ offset / 2))
        return predicted / _MATCH_FACTOR < height < predicted * _MATCH_FACTOR

    def width(self, domain: Domain, unit: float) -> float:
        """Return the largest standard error of a variable, as if the target were a log-likelihood.

        For a variable on a bound, it is the distance over which the slope gives a rise of one ``unit``.
        """
        is_free = (domain.lower < self.u) & (self.u < domain.upper)
        curvatures, axes = np.linalg.eigh(self.hessian[np.ix_(is_free, is_free)])
        variances = axes**2 @ (unit / np.maximum(curvatures, _FLAT * unit))
        reaches = unit / np.maximum(np.abs(self.gradient[~is_free]), _FLAT * unit)
        return float(np.concatenate([np.sqrt(variances), reaches]).max())


@record("pybads.Ending")
@dataclass(frozen=True, eq=False)
class Ending:
    """How one descent ended."""

    value: float
    """The minimum that it reached or, if it has ``joined`` a known basin, that basin's."""
    in_doubt: bool = True
    """Whether the minimum is wide or was slow to reach, as most local minima of real models are."""
    joined: bool = False
    start: Array | None = None
    basin: Basin | None = None
    is_only_slow: bool = False
    """Whether it is in doubt although it is not wide."""


@dataclass(frozen=True)
class Patience:
    """How many restarts in a row may find nothing new, by the doubt about the first descent's minimum."""

    if_sure: int
    if_slow: int
    if_wide: int
    """It also holds once a restart has found something new."""
    most_restarts: int
    margin: float = 0.0
    """A new minimum renews the patience if it is the best, or lies within this of the best."""


def n_restarts_due(endings: Sequence[Ending], patience: Patience, unit: float = 1.0) -> int:
    """Return how many more restarts should be made, unless one of them finds something new."""
    first, *later = endings
    if_in_doubt = patience.if_slow if first.is_only_slow else patience.if_wide
    n_due = if_in_doubt if first.in_doubt else patience.if_sure
    values = [first.value]
    for ending in later:
        is_new = all(abs(ending.value - known) > SAME_VALUE * unit for known in values)
        is_contender = ending.value < min(values) + patience.margin * unit
        n_due = patience.if_wide if is_new and is_contender else n_due - 1
        values.append(ending.value)
    return max(min(n_due, patience.most_restarts - len(later)), 0)


def restart_point(endings: Sequence[Ending], domain: Domain, rng: np.random.Generator) -> Array:
    """Return the start (1, D) of a restart, far from where descents have begun or ended; or no point.

    Every other one may lie outside the plausible box, since real optima often sit in its far corners.
    """
    reach = _REACHES[(len(endings) - 1) % len(_REACHES)]
    lower, upper = np.maximum(domain.lower, -reach), np.minimum(domain.upper, reach)
    candidates = domain.feasible(rng.uniform(lower, upper, (_N_CANDIDATES, len(lower))))
    visited = [e.start for e in endings if e.start is not None] + [e.basin.u for e in endings if e.basin]
    if not (len(candidates) and visited):
        return candidates[:1]
    distances = np.linalg.norm(domain.offsets(candidates[:, None], np.array(visited)), axis=2)
    return candidates[[distances.min(axis=1).argmax()]]
