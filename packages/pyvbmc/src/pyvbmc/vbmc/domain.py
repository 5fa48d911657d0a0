"""The starting points and bounds: their checks, and the repair of those that touch a hard bound."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox.bounds import BOUND_NAMES, Box, as_floats, as_vector, make_box, snap_to_bounds
from gpcore.types import Array

MARGIN = 1e-3  # How far a point is moved off a hard bound, as a share of the range.

Bounds = Sequence[ArrayLike | None]
"""The hard and the plausible bounds, as the user gave them."""
Warn = Callable[[str], None]


def count_variables(x0: ArrayLike | None, bounds: Bounds) -> int:
    """Return D, from the start or else from the bounds."""
    if x0 is not None:
        shape = np.atleast_2d(as_floats("x0", x0)).shape
        if len(shape) > 2 or 0 in shape:
            raise ValueError(f"x0 must have shape (D,) or (n0, D), got {np.shape(x0)}.")
        return shape[1]
    given = [bound for bound in bounds if bound is not None]
    if bounds[2] is None or bounds[3] is None or not any(np.ndim(bound) for bound in given):
        raise ValueError(
            "vbmc:UnknownDims Without x0, pass plausible_lower_bounds and plausible_upper_bounds as arrays "
            "with an entry for each variable."
        )
    return max(np.size(bound) for bound in given)


def make_domain(D: int, x0: ArrayLike | None, bounds: Bounds, warn: Warn) -> tuple[Array, Box]:
    """Return the starts (n0, D), inside a plausible box that lies strictly inside the hard bounds."""
    starts = np.full((1, D), np.nan) if x0 is None else np.atleast_2d(as_floats("x0", x0))
    box = _checked_box(x0, starts, bounds, warn)
    starts = snap_to_bounds(x0, starts, box.lb, box.ub)
    box = _plausible_off_bounds(box, warn)
    starts = np.where(np.isnan(starts), box.plb / 2 + box.pub / 2, starts)
    for start in starts:
        if not (box.contains(start) and np.isfinite(start).all()):
            raise ValueError(
                f"vbmc:InitialPointsNotInsideBounds x0 must be finite and between lower_bounds {box.lb} and "
                f"upper_bounds {box.ub}, got {start}."
            )
    starts = _starts_off_bounds(starts, box, warn)
    if np.any(((starts <= box.plb) | (starts >= box.pub)) & box.free):
        box = Box(box.lb, box.ub, np.minimum(box.plb, starts.min(0)), np.maximum(box.pub, starts.max(0)))
        warn(
            "vbmc:InitialPointsOutsidePB x0 is not strictly inside the plausible bounds. "
            f"They are now {box.plb} and {box.pub}."
        )
    return starts, box


def _checked_box(x0: ArrayLike | None, starts: Array, bounds: Bounds, warn: Warn) -> Box:
    """Fill in the plausible bounds that are missing or belong to fixed variables, and check all four."""
    D = starts.shape[1]
    lb, ub, plb, pub = (
        as_vector(name, bound, D, allow_column=True) for name, bound in zip(BOUND_NAMES, bounds, strict=True)
    )
    lb, ub = np.where(np.isnan(lb), -np.inf, lb), np.where(np.isnan(ub), np.inf, ub)
    finite = np.where(np.isfinite(starts), starts, np.nan)
    low, high = finite.min(axis=0), finite.max(axis=0)
    pad = (high - low) / len(starts)
    guesses = np.where(pad > 0, np.clip([low - pad, high + pad], lb, ub), [lb, ub])
    plausible = [guess if given is None else given for guess, given in zip(guesses, bounds[2:], strict=True)]
    if np.any(lb == ub):  # Scalar plausible bounds are not meant for the fixed variables.
        plausible = [np.where(lb == ub, lb, np.ravel(bound)) for bound in plausible]
    try:
        box = make_box(D, *bounds[:2], *plausible, x0=x0, allow_column=True)
    except ValueError as error:
        disordered = any((lb > ub) | (lb < ub) & ((plb < lb) | (pub < plb) | (ub < pub)))
        code = "vbmc:StrictBounds " if disordered else ""  # Programs for release 1.5 match on these codes.
        if np.any((plb == pub) & (lb < ub)):
            code = "vbmc:MatchingPB "
        raise ValueError(f"{code}{error}") from None
    if bounds[2] is None or bounds[3] is None:
        source = "spread of x0" if np.all(pad[box.free] > 0) else "hard bounds"
        warn(f"vbmc:pbUnspecified Plausible bounds were not given, so they come from the {source}.")
    return box


def _inset(bound: Array, opposite: Array, limit: Array) -> Array:
    """Return points a margin inside ``bound``: a share of the hard range, unless that passes ``limit``."""
    with np.errstate(invalid="ignore", over="ignore"):
        usual = bound + MARGIN * (opposite - bound)
        fits = np.abs(usual - bound) <= np.abs(limit - bound)
        inset = np.where(fits, usual, bound + MARGIN * (limit - bound))
        inset = np.where(inset == bound, np.nextafter(bound, opposite), inset)
    return np.where(np.isfinite(bound) & np.isfinite(inset), inset, bound)


def _plausible_off_bounds(box: Box, warn: Warn) -> Box:
    centre = box.plb / 2 + box.pub / 2
    plb = np.where(box.plb == box.lb, _inset(box.lb, box.ub, centre), box.plb)
    pub = np.where(box.pub == box.ub, _inset(box.ub, box.lb, centre), box.pub)
    if np.any((plb != box.plb) | (pub != box.pub)):
        warn(f"vbmc:TooCloseBounds Plausible bounds lay on hard ones. They are now {plb} and {pub}.")
    return Box(box.lb, box.ub, plb, pub)


def _starts_off_bounds(starts: Array, box: Box, warn: Warn) -> Array:
    moved = np.clip(starts, _inset(box.lb, box.ub, box.plb), _inset(box.ub, box.lb, box.pub))
    if np.any(moved != starts):
        warn(f"vbmc:InitialPointsTooClosePB x0 was on or next to a hard bound. It is now {moved}.")
    return moved


def check_integer_bounds(box: Box, integer_vars: tuple[int, ...]) -> None:
    """Require that each whole number in range owns an interval of length 1."""
    for i in integer_vars:
        ends = np.array([box.lb[i], box.ub[i]])
        if not np.isfinite(ends).all() or np.any(ends % 1 != (0.5 if box.free[i] else 0)):
            raise ValueError(
                "Hard bounds of integer variables must lie half a unit outside their range, such as -0.5 and "
                f"10.5 for 0 to 10. Variable {i} has {ends[0]} and {ends[1]}."
            )
