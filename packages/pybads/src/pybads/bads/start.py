"""The dimension, the starting point and the known evaluations, as users give them or leave them out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import EvaluationLog
from gpcore.blackbox.bounds import as_floats, check_precomputed, snap_to_bounds
from gpcore.types import Array
from pybads.bads.coordinates import Constraint, Coordinates, allowed
from pybads.bads.options import Options

_N_TRIES = 1000  # Random starts to draw in search of one that non_box_cons allows.


def count_variables(x0: ArrayLike | None, *bounds: ArrayLike | None) -> int:
    """Return ``D_all``: the size of ``x0``, or else of the longest bound."""
    if x0 is not None:
        shape = as_floats("x0", x0).shape
        if len(shape) > 2 or (len(shape) == 2 and shape[0] != 1) or 0 in shape:
            raise ValueError(
                f"x0 must be one point, of shape (D,) or (1, D), got {shape}. "
                "For several starts use pybads.fit."
            )
        return shape[-1] if shape else 1
    sizes = [np.size(bound) for bound in bounds if bound is not None]
    if not sizes:
        raise ValueError(
            "Pass x0, or plausible_lower_bounds and plausible_upper_bounds, to set the dimension."
        )
    return max(sizes)


def given_start(
    x0: ArrayLike | None, coordinates: Coordinates, constraint: Constraint | None
) -> Array | None:
    """Return the checked start (D_all,), or ``None`` if it is to be drawn."""
    box = coordinates.box
    if constraint is not None:  # Two rows show up a function that expects a single point.
        allowed(constraint, coordinates.to_user(np.outer([-0.5, 0.5], np.ones(len(coordinates.free)))))
    if x0 is None:
        return None
    x = snap_to_bounds(x0, as_floats("x0", x0).ravel(), box.lb, box.ub)
    x = np.where(np.isnan(x) & ~box.free, box.lb, x)
    if not np.isfinite(x[box.free]).all():
        return None
    if not box.contains(x):
        i = int(np.argmax((x < box.lb) | (x > box.ub)))
        raise ValueError(
            f"x0 lies outside the hard bounds: x0[{i}] = {x[i]} is not in [{box.lb[i]}, {box.ub[i]}]."
        )
    whole = coordinates.free[coordinates.integer]
    x[whole] = coordinates.to_user(coordinates.to_internal(x))[whole]
    if constraint is not None and not allowed(constraint, np.array([x, x]))[0]:
        raise ValueError(f"x0 violates non_box_cons, at {x.tolist()}. Start from a feasible point.")
    return x


def random_start(coordinates: Coordinates, constraint: Constraint | None, rng: np.random.Generator) -> Array:
    """Return a feasible point (D_all,) drawn uniformly from the plausible box."""
    X = coordinates.to_user(
        rng.uniform(-1, 1, (1 if constraint is None else _N_TRIES, len(coordinates.free)))
    )
    feasible = X if constraint is None else X[allowed(constraint, X)]
    if not len(feasible):
        raise ValueError(f"None of {_N_TRIES} random starts satisfies non_box_cons. Pass a feasible x0.")
    return feasible[0]


def first_log(
    precomputed: Sequence[ArrayLike] | None,
    coordinates: Coordinates,
    constraint: Constraint | None,
    options: Options,
) -> EvaluationLog:
    """Return a log of the evaluations that the user has made already, checked."""
    supplied, noisy = options.specify_target_noise, bool(options.uncertainty_handling)
    X, y, sd = check_precomputed(precomputed, coordinates.box, with_sd=supplied, noisy=noisy)
    whole = X[:, list(options.integer_vars)]
    valid = np.all(whole == np.rint(whole), axis=1)
    if constraint is not None and len(X):
        valid &= allowed(constraint, X)
    if not valid.all():
        raise ValueError(
            f"Row {valid.argmin()} of precomputed_evaluations violates non_box_cons "
            "or options['integer_vars']."
        )
    return EvaluationLog.starting_with(X, coordinates.to_internal(X), y, sd)
