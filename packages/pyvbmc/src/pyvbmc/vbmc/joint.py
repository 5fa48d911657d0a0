"""The separate prior: its checks, and its values at the evaluated points."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import Box, Target
from gpcore.blackbox.lazy_pickle import LazyPickle, unpickled
from gpcore.blackbox.target import show
from gpcore.types import Array
from pyvbmc.priors import Prior, Product, SciPy, UserFunction, convert_to_prior
from pyvbmc.warps import Quantile

UserCode = Callable[..., Any]
"""A function of the user's, whose results are checked where they arrive."""

N_MASS_DRAWS = 4000
N_FLATNESS_PROBES = 5
LEAST_MASS = 0.99  # A warning says so if less of the prior than this lies within the hard bounds.


def make_prior(
    prior: object, log_prior: UserCode | None, sample_prior: UserCode | None, box: Box
) -> Prior | None:
    """Return the checked prior, if any. A function takes all variables, and any other the free ones."""
    if prior is None and log_prior is None:
        return None
    D, n_free = len(box.free), int(box.free.sum())
    if isinstance(prior, list) and len(prior) == D:
        prior = [marginal for marginal, free in zip(prior, box.free, strict=True) if free]
    if prior is None or isinstance(prior, UserFunction):
        return convert_to_prior(prior, log_prior, sample_prior, D)
    made = convert_to_prior(prior, log_prior, sample_prior, n_free)
    (lower, upper), lb, ub = made.support(), box.lb[box.free], box.ub[box.free]
    rounding = 4 * np.spacing(np.abs(np.nan_to_num([lb, ub], posinf=0, neginf=0)).max(axis=0))
    if np.any((lb < lower - rounding) | (ub > upper + rounding)):  # loc + scale need not give ub back.
        raise ValueError(
            f"The hard bounds should lie inside the support of the prior, but they run from {lb} to {ub} and "
            f"the support from {lower} to {upper}. Tighten the bounds or widen the prior."
        )
    return made


class WarpedPrior(UserFunction):
    """A log prior that comes with the warp of each variable, or ``None`` for that of its bounds."""

    def __init__(self, log_prior: Callable[[Array], Array], warps: Sequence[Quantile | None]) -> None:
        super().__init__(log_prior, D=len(warps))
        self.warps = warps


def warps_for(prior: Prior | None, box: Box, integer_vars: tuple[int, ...]) -> Sequence[Quantile | None]:
    """Return the warps that make a prior of independent variables standard normal, or none for another."""
    if isinstance(prior, WarpedPrior):
        return prior.warps
    if isinstance(prior, SciPy) and prior.D == 1:
        prior = Product([prior])
    if not isinstance(prior, Product):
        return ()
    warps: list[Quantile | None] = [None] * len(box.free)
    for i, marginal in zip(np.flatnonzero(box.free), prior.marginals, strict=True):
        if isinstance(marginal, SciPy) and i not in integer_vars:
            log_density = partial(marginal.log_pdf, keepdims=False)
            is_flat = np.ptp(log_density(np.linspace(box.plb[i], box.pub[i], N_FLATNESS_PROBES))) == 0
            if not is_flat:
                warps[i] = Quantile.of(log_density, box.lb[i], box.ub[i], (box.plb[i], box.pub[i]))
    return warps


def warn_of_lost_mass(prior: Prior | None, box: Box, warn: Callable[[str], None]) -> None:
    """Warn if the bounds cut off enough of the prior to lower the evidence noticeably."""
    if prior is None or isinstance(prior, UserFunction):
        return
    (lower, upper), lb, ub = prior.support(), box.lb[box.free], box.ub[box.free]
    if np.any((lower < lb) | (upper > ub)):
        with suppress(TypeError, NotImplementedError):  # A prior of the user's need not be able to sample.
            draws = prior.sample(N_MASS_DRAWS, np.random.default_rng(0))
            mass = np.all((lb <= draws) & (draws <= ub), axis=1).mean()
            if mass < LEAST_MASS:
                warn(
                    f"vbmc:PriorMassOutsideBounds Only about {mass:.1%} of the prior lies within the hard "
                    "bounds, and the evidence is lower by that factor. Widen them, or truncate the prior."
                )


@dataclass(eq=False)
class LogPrior:
    """The log prior of points, remembered so that a saved run can be read without the prior's code."""

    prior: Any
    """A ``Prior``, its lazily unpickled stand-in, or ``None``."""
    free: Array
    known: dict[bytes, float] = field(default_factory=dict)
    refused: set[bytes] = field(default_factory=set)

    def __call__(self, x: Array) -> float:
        """Return the value at one point, of which the prior gets a copy."""
        prior = unpickled(self.prior)
        point = np.array(x, dtype=float).ravel()
        value = np.asarray(prior.log_pdf(point if isinstance(prior, UserFunction) else point[self.free]))
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise ValueError(
                f"The log prior must return one real number, but at {show(np.asarray(x))} it returned "
                f"{value!r:.200}. Sum the terms of independent variables."
            )
        return float(value.item())

    def at(self, X: Array) -> Array:
        """Return the values at the rows of ``X``, with NaN for those that are not finite."""
        if self.prior is None:
            return np.zeros(len(X))
        for x in X:
            if x.tobytes() not in self.known:
                self.known[x.tobytes()] = self(x)
        return np.nan_to_num(self.recalled(X), nan=np.nan, posinf=np.nan, neginf=np.nan)

    def recalled(self, X: Array) -> Array:
        """Return the values that are known already, and NaN for the others."""
        return np.array([self.known.get(x.tobytes(), math.nan) for x in X])

    def restore(self, X: Array, values: Array) -> None:
        """Take the values that a file holds. A prior that was handed over instead must reproduce them."""
        if isinstance(self.prior, LazyPickle):
            self.known = {x.tobytes(): value for x, value in zip(X, values, strict=True)}
            return
        X, values = X[np.isfinite(values)], values[np.isfinite(values)]
        for x, new, old in zip(X, self.at(X), values, strict=True):
            if not math.isclose(new, old, abs_tol=1e-9):
                raise ValueError(
                    f"The prior is not the saved run's: at {show(x)} its log density is {new}, and was "
                    f"{old}. For another prior, start a new VBMC."
                )

    def open(self) -> None:
        """Unpickle a loaded prior, which can then supply the values that its file lacked."""
        if isinstance(self.prior, LazyPickle):
            self.prior = self.prior.content
            self.known = {point: value for point, value in self.known.items() if not math.isnan(value)}

    def check_finite(self, X: Array) -> None:
        """Raise if the value at a row is not finite. As with the target, a point raises only once."""
        for x in X[np.isnan(self.at(X))]:
            if x.tobytes() not in self.refused:
                self.refused.add(x.tobytes())
                raise ValueError(
                    f"The returned function value must be a finite real-valued scalar. At {show(x)} the log "
                    f"prior is {self.known[x.tobytes()]}. Keep the hard bounds within the prior's support, "
                    "or set the option on_failure='skip'."
                )


@dataclass(frozen=True)
class LogJoint:
    """The sum of a log-likelihood and a log prior, called as the former is."""

    target: Target
    log_prior: LogPrior

    def __call__(self, x: ArrayLike) -> object:
        x = np.asarray(x, dtype=float)
        returned = self.target.fun(x.copy())
        value = returned[0] if self.target.returns_sd else returned
        if self.target.vectorized:
            value = np.ravel(value) + [self.log_prior(point) for point in np.atleast_2d(x)]
        else:
            value = np.asarray(value).item() + self.log_prior(x)
        return (value, returned[1]) if self.target.returns_sd else value
