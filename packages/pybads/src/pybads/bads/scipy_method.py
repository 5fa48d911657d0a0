"""BADS as a ``method=`` of :func:`scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from gpcore.floats import half_difference
from gpcore.types import Array
from pybads.bads.history import OptimState

type Bounds = optimize.Bounds | Iterable[Sequence[float | None]] | None
type OneConstraint = optimize.LinearConstraint | optimize.NonlinearConstraint | Mapping[str, Any]

_FAR = 1e6  # Bounds this many reaches apart, such as 1e10, stand for none and say nothing of the scale.
_DECADES = 100  # A lower bound such as 1e-9 means "positive". Its log would make most of the range a plateau.
_ALIASES = {
    "maxfev": "max_fun_evals",
    "maxfun": "max_fun_evals",
    "maxiter": "max_iter",
    "tol": "tol_fun",
    "seed": "random_seed",
}


def minimize(
    solver: Callable[..., Any],
    fun: Callable[..., object],
    x0: Array,
    *,
    args: tuple[object, ...],
    bounds: Bounds,
    constraints: OneConstraint | Sequence[OneConstraint],
    callback: Callable[..., object] | None,
    **options: Any,
) -> optimize.OptimizeResult:
    """Run ``solver`` on SciPy's arguments. Derivatives are not used."""
    lb, ub = _hard_bounds(bounds, len(x0))
    x0 = np.clip(x0, lb, ub)  # As SciPy's own methods do.
    plb, pub = _plausible_bounds(x0, lb, ub)
    plb, pub = options.pop("plausible_lower_bounds", plb), options.pop("plausible_upper_bounds", pub)
    own = {"display": "iter" if options.pop("disp", False) else "off"}
    own |= {_ALIASES.get(k, k): v for k, v in options.items() if k not in ("jac", "hess", "hessp")}
    if callback is not None:
        own["output_fcn"] = _as_output_fcn(callback)  # type: ignore[assignment]
    result = solver(lambda x: fun(x, *args), x0, lb, ub, plb, pub, _violation(constraints), own).optimize()
    return optimize.OptimizeResult(result, fun=result.fval, nfev=result.func_count, nit=result.iterations)


def _hard_bounds(bounds: Bounds, D: int) -> tuple[Array, Array]:
    if bounds is None:
        return np.full(D, -np.inf), np.full(D, np.inf)
    if isinstance(bounds, optimize.Bounds):
        bounds = zip(bounds.lb, bounds.ub, strict=True)
    pairs = np.array(list(bounds), dtype=float)  # None becomes NaN.
    if pairs.shape not in ((D, 2), (1, 2), (2,)):
        raise ValueError(f"bounds must be a (min, max) pair for each of {D} variables, got {pairs.tolist()}.")
    lb, ub = np.broadcast_to(pairs, (D, 2)).T
    return np.where(np.isnan(lb), -np.inf, lb), np.where(np.isnan(ub), np.inf, ub)


def _plausible_bounds(x0: Array, lb: Array, ub: Array) -> tuple[Array, Array]:
    """Return the hard bounds where they give a variable's scale, and elsewhere a range around the start."""
    reach = np.maximum(np.abs(x0), 1.0)
    boxed = half_difference(ub, lb) < _FAR * reach / 2
    low, high = np.maximum(x0 - 2 * reach, lb), np.minimum(x0 + 2 * reach, ub)
    low = np.where(lb > 0, np.maximum(low, high / _DECADES), low)
    return np.where(boxed, lb, low), np.where(boxed, ub, high)


def _violation(constraints: OneConstraint | Sequence[OneConstraint]) -> Callable[[Array], Array] | None:
    tests = [_as_test(c) for c in (constraints if isinstance(constraints, Sequence) else [constraints]) if c]
    return (lambda X: np.array([not all(test(x) for test in tests) for x in X])) if tests else None


def _as_test(constraint: OneConstraint) -> Callable[[Array], bool]:
    if isinstance(constraint, Mapping):
        upper = np.inf if constraint["type"].lower() == "ineq" else 0
        fun, args = constraint["fun"], constraint.get("args", ())
        constraint = optimize.NonlinearConstraint(lambda x: fun(x, *args), 0, upper)
    if np.any(np.equal(constraint.lb, constraint.ub)):
        raise ValueError("constraints must be inequalities. Use an equality to eliminate a variable instead.")

    def holds(x: Array) -> bool:
        value = constraint.A @ x if isinstance(constraint, optimize.LinearConstraint) else constraint.fun(x)
        return bool(np.all(np.less_equal(constraint.lb, value) & np.less_equal(value, constraint.ub)))

    return holds


def _as_output_fcn(callback: Callable[..., object]) -> Callable[[Array, OptimState, str], bool]:
    wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def output_fcn(x: Array, optim_state: OptimState, state: str) -> bool:
        try:
            if state == "iter" and wants_result:
                callback(intermediate_result=optimize.OptimizeResult(x=x, fun=optim_state["fval"]))
            elif state == "iter":
                callback(x)
        except StopIteration:
            return True
        return False

    return output_fcn
