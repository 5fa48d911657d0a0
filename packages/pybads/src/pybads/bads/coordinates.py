"""Between the user's points ``X`` (n, D_all) and internal ones ``U`` (n, D).

Internally the fixed variables are dropped, and the plausible box is [-1, 1]^D. Wide positive ranges go
through a logarithm first.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import Box
from gpcore.floats import half_difference
from gpcore.types import Array
from pybads.search import Domain

type Constraint = Callable[[Array], ArrayLike]

_LARGEST = 1e300  # Stands in for an infinite bound, so that the target gets only finite points.
_WIDE_RATIO = 10  # Positive plausible bounds that differ by this factor call for a logarithm.


class Coordinates:
    """The map for one problem. Masks over the free variables say which are of each kind."""

    def __init__(
        self,
        box: Box,
        periodic: Sequence[int],
        integer: Sequence[int],
        allow_log: bool,
        log: Sequence[int] = (),
    ) -> None:
        self.box, self.free = box, np.flatnonzero(box.free)
        self.periodic, self.integer = np.isin(self.free, periodic), np.isin(self.free, integer)
        lb, ub, plb, pub = (bound[self.free] for bound in (box.lb, box.ub, box.plb, box.pub))
        wants_log = (allow_log & (pub / _WIDE_RATIO >= plb)) | np.isin(self.free, log)
        self.logged = wants_log & (lb > 0) & ~self.periodic & ~self.integer
        self._period = np.where(self.periodic, half_difference(ub, lb), 0.5) * 2
        self._lb = np.where(self.integer, np.ceil(lb), np.maximum(lb, -_LARGEST))
        self._ub = np.where(self.integer, np.floor(ub), np.minimum(ub, _LARGEST))
        self._check(lb, ub)
        low, high = self._stretch(plb), self._stretch(pub)
        self._middle, self._half = low / 2 + high / 2, half_difference(high, low)
        with np.errstate(over="ignore"):
            self._lower = np.where(self.periodic, -np.inf, self._standardise(self._lb))
            self._upper = np.where(self.periodic, np.inf, self._standardise(self._ub))

    def _check(self, lb: Array, ub: Array) -> None:
        faults = {
            "periodic_vars'] must have finite hard bounds": self.periodic & np.isinf(self._period),
            "integer_vars'] must have two or more whole values within its bounds": self._lb >= self._ub,
            "integer_vars'] must have whole bounds if it is also periodic": (self.periodic & self.integer)
            & ((self._lb != lb) | (self._ub != ub)),
        }
        for fault, variables in faults.items():
            if variables.any():
                i = int(variables.argmax())
                raise ValueError(f"Variable {self.free[i]} of options['{fault}, got [{lb[i]}, {ub[i]}].")

    def _stretch(self, X: Array) -> Array:
        return np.log(X, out=X.copy(), where=self.logged)

    def _standardise(self, X: Array) -> Array:
        return (self._stretch(X) - self._middle) / self._half

    def to_internal(self, X: Array) -> Array:
        """Return ``U``."""
        return self._standardise(X[..., self.free])

    def to_user(self, U: Array) -> Array:
        """Return ``X``, within the hard bounds to the last digit, and exactly on those that ``U`` is on."""
        values = self._middle + self._half * np.minimum(np.maximum(U, self._lower), self._upper)
        np.exp(values, out=values, where=self.logged)
        np.rint(values, out=values, where=self.integer)
        if self.periodic.any():
            values = np.where(self.periodic, self._lb + (values - self._lb) % self._period, values)
        values = np.minimum(np.maximum(values, self._lb), self._ub)
        X = np.empty((*U.shape[:-1], len(self.box.lb)))
        X[...] = self.box.lb
        X[..., self.free] = np.where(self._lower >= U, self._lb, np.where(self._upper <= U, self._ub, values))
        return X + 0.0  # No negative zeros.

    def _round_off(self, U: Array) -> Array:
        whole = (np.rint(self._middle + self._half * U) - self._middle) / self._half
        return np.where(self.integer, whole, U)

    def domain(
        self, allows: Callable[[Array], Array] | None = None, is_known: Callable[[Array], bool] | None = None
    ) -> Domain:
        """Return where the search may go. Both functions take internal points."""
        discrete = self.integer.any()
        return Domain(
            self._lower,
            self._upper,
            periods=self.periodic * self._period / self._half if self.periodic.any() else None,
            round_off=self._round_off if discrete else None,
            grid=self.integer / self._half if discrete else None,
            allows=allows,
            is_known=is_known,
        )


def allowed(constraint: Constraint, X: Array) -> Array:
    """Return which rows satisfy ``non_box_cons``. NaN forbids a point, as true or a positive number does."""
    rule = (
        "non_box_cons should be a function that takes an N x D array X and returns N values, "
        "true or positive where a point is forbidden."
    )
    try:
        violations = np.asarray(constraint(X.copy()), dtype=float)
    except Exception as error:
        raise ValueError(f"{rule} Given shape {X.shape}, it raised {error!r}.") from error
    if violations.shape not in ((len(X),), (len(X), 1)) and not (len(X) == 1 and violations.size == 1):
        raise ValueError(f"{rule} Given shape {X.shape}, it returned shape {violations.shape}.")
    return violations.ravel() <= 0
