"""Starting points, bounds and earlier evaluations, as users pass them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gpcore.records import record
from gpcore.types import Array

MAX_VARIABLES = 100
"""Most free variables. The methods are meant for up to about 20."""

BOUND_NAMES = ("lower_bounds", "upper_bounds", "plausible_lower_bounds", "plausible_upper_bounds")


@record("gpcore.Box")
@dataclass(frozen=True, eq=False)
class Box:
    """Hard and plausible bounds in the user's coordinates, each of shape (D,)."""

    lb: Array
    ub: Array
    plb: Array
    pub: Array

    @property
    def free(self) -> Array:
        """Mask of the variables that are not fixed by equal bounds."""
        return self.lb < self.ub

    def contains(self, X: Array) -> Array:
        """Return whether each point lies within the hard bounds, ends included."""
        return np.all((self.lb <= X) & (self.ub >= X), axis=-1)


def unmasked(value: Any) -> Array:
    """Return an array with NaN for masked entries, where ``np.asarray`` would give the number beneath."""
    return np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)


def as_floats(name: str, value: object) -> Array:
    """Return a new float64 array from any container of real numbers."""
    try:
        array = unmasked(value)
        if array.dtype.kind in "biufO":
            return np.array(array, dtype=float, order="C")
    except TypeError, ValueError:
        pass
    raise ValueError(f"{name} must be an array of real numbers, got {value!r:.200}.")


def as_vector(name: str, value: object, D: int, *, allow_column: bool = False) -> Array:
    """Return shape (D,) from a scalar, which is repeated, or from a flat array or a row."""
    array = as_floats(name, value)
    if array.size == 1:
        return np.full(D, array.item())
    if array.shape not in ((D,), (1, D)) and not (allow_column and array.shape == (D, 1)):
        raise ValueError(
            f"Bounds must match problem dimension: {name} has shape {array.shape}, but there are {D} "
            f"variables. Pass a scalar or a flat array of {D} numbers."
        )
    return array.ravel()


def make_box(
    D: int, lb: object, ub: object, plb: object, pub: object, *, x0: object = None, allow_column: bool = False
) -> Box:
    """Return checked bounds. Missing hard ones are infinite; missing plausible ones copy the hard ones."""
    _check_labels(dict(zip(("x0", *BOUND_NAMES), (x0, lb, ub, plb, pub), strict=True)))

    def vector(index: int, value: Any, default: float | Array) -> Array:
        numbers = as_vector(BOUND_NAMES[index], value, D, allow_column=allow_column)
        is_missing = [entry is None for entry in np.ravel(value)]
        return np.where(is_missing, default, numbers)

    lower, upper = vector(0, lb, -np.inf), vector(1, ub, np.inf)
    plausible_lower = snap_to_bounds(plb, vector(2, plb, lower), lower, upper)
    plausible_upper = snap_to_bounds(pub, vector(3, pub, upper), lower, upper)
    box = Box(lower, upper, plausible_lower, plausible_upper)
    check_box(box)
    return box


def _check_labels(arguments: dict[str, Any]) -> None:
    """Entries are read by position, so labelled vectors, such as pandas Series, must be in one order."""
    labels = {name: list(value.keys()) for name, value in arguments.items() if hasattr(value, "keys")}
    for (name, own), (other_name, other) in pairwise(labels.items()):
        if own != other and set(own) == set(other):
            raise ValueError(
                f"{name} has the labels {own} and {other_name} has {other}. "
                "Variables are matched by position: put them in the same order."
            )


def check_box(box: Box) -> None:
    """Require ``lb <= plb < pub <= ub`` with finite plausible bounds, or four equal bounds."""
    rules = {
        "No bound may be NaN": ~np.isnan(np.stack([box.lb, box.ub, box.plb, box.pub])).any(axis=0),
        "lower_bounds must not exceed upper_bounds": box.lb <= box.ub,
        "plausible_lower_bounds and plausible_upper_bounds need to be finite, so pass them wherever a hard "
        "bound is infinite": np.isfinite(box.plb) & np.isfinite(box.pub),
        "plausible_lower_bounds must be below plausible_upper_bounds, unless all four bounds are equal "
        "to fix the variable": (box.plb < box.pub) | ~box.free,
        "Bounds must be in the order lower_bounds <= plausible_lower_bounds <= plausible_upper_bounds <= "
        "upper_bounds": (box.lb <= box.plb) & (box.plb <= box.pub) & (box.pub <= box.ub),
    }
    for rule, holds in rules.items():
        if not holds.all():
            i = int(holds.argmin())
            raise ValueError(
                f"{rule}. Variable {i} has hard bounds [{box.lb[i]}, {box.ub[i]}] "
                f"and plausible bounds [{box.plb[i]}, {box.pub[i]}]."
            )
    n_free = int(box.free.sum())
    if n_free == 0:
        raise ValueError("lower_bounds equal upper_bounds for every variable, so nothing is left to fit.")
    if n_free > MAX_VARIABLES:
        raise ValueError(
            f"The bounds leave {n_free} variables free, and the limit is {MAX_VARIABLES}. "
            "Fix some of them, or use a gradient-based method."
        )


def snap_to_bounds(given: object, X: Array, lb: Array, ub: Array) -> Array:
    """Clip the entries of ``X`` that are outside only by rounding in the dtype that was ``given``."""
    dtype = np.asarray(given).dtype
    slack = np.finfo(dtype if dtype.kind == "f" else float).eps
    clipped = np.clip(X, lb, ub)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(X) & (np.abs(clipped - X) <= slack * np.abs(X)), clipped, X)


def check_precomputed(given: object, box: Box, *, with_sd: bool, noisy: bool) -> tuple[Array, Array, Array]:
    """Return earlier evaluations as ``X`` (n, D), ``y`` (n,) and ``sd`` (n,), which is NaN if not given."""
    D, name = len(box.lb), "precomputed_evaluations"
    if given is None:
        return np.empty((0, D)), np.empty(0), np.empty(0)
    if not isinstance(given, tuple | list) or len(given) != (3 if with_sd else 2):
        form = "(X, y, y_sd), since specify_target_noise is on" if with_sd else "(X, y)"
        raise ValueError(f"{name} must be {form}. y_sd goes with specify_target_noise, and only with it.")
    X = as_floats(f"X of {name}", given[0])
    if X.ndim != 2 or X.shape[1] != D:
        raise ValueError(f"X of {name} must have shape (N, {D}), got {X.shape}.")
    X = snap_to_bounds(given[0], X, box.lb, box.ub)
    y = _column(f"y of {name}", given[1], len(X))
    sd = _column(f"y_sd of {name}", given[2], len(X)) if with_sd else np.full(len(X), np.nan)
    _, first, same = np.unique(X, axis=0, return_index=True, return_inverse=True)
    differs_from_replicate = y != y[first[same.ravel()]]
    faults = {
        "X is outside the hard bounds or not finite": ~(box.contains(X) & np.isfinite(X).all(axis=1)),
        "y_sd is negative": sd < 0,
    }
    if not noisy:
        faults["y differs from that of an equal X, but the target is not declared noisy"] = (
            differs_from_replicate
        )
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"In row {rows.argmax()} of {name}, at {X[rows.argmax()]}, {fault}.")
    return X, y, sd


def _column(name: str, value: object, n: int) -> Array:
    array = as_floats(name, value)
    if array.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), to match X, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite, but row {np.isfinite(array).argmin()} is not. Drop that row."
        )
    return array.ravel()


def latin_hypercube(n: int, D: int, rng: np.random.Generator) -> Array:
    """Return ``n`` points in [-1, 1]^D, one in each ``n``-th of every axis.

    ``scipy.stats.qmc`` has this too, but importing it takes longer than a whole fit.
    """
    strata = rng.permuted(np.tile(np.arange(n), (D, 1)), axis=1).T
    return 2 * (strata + rng.random((n, D))) / max(n, 1) - 1
