"""The first phases: the start, and points spread over the feasible part of the plausible box."""

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.particles import evolve
from gpcore.types import Array
from pybads.engine.descent import begin_descent
from pybads.engine.progress import State
from pybads.engine.state import DEFAULT_TOL_FUN, Context, Step
from pybads.search.walls import behind_wall

_FEWEST_USABLE = 3  # The design has this many points, and one more for each variable.
_LEAST_SPREAD = 0.1  # The SD in every direction at which known points stand in for a design.
_POOL = 1000  # Candidates to draw when constraints forbid most points.
_CLOUD, _CLOUD_STEPS = 200, 150  # The points, and their random steps, that explore a thin feasible region.


def design(state: State, context: Context) -> Step:
    """Evaluate the start and a Latin hypercube. Known points count towards it if they are spread out."""
    if state.endings and not context.n_rows:  # The run is a restart from ``u0`` that others have arranged.
        state.tol_fun = context.settings.tol_fun or DEFAULT_TOL_FUN
        return Step("restart")
    start = state.noise_test.first_points(state.u0, context)
    n_known = _n_usable(context) if is_spread(context.data.U) else 0
    n_wanted = max(context.D + _FEWEST_USABLE - n_known, 1)
    n_spread = max(context.whole_batches(n_wanted + len(start) - 1) - len(start), 0)
    return Step("extend_design", np.vstack([start, spread_points(n_spread, state.u0, context)]))


def extend_design(state: State, context: Context) -> Step:
    """Spread more points while too few have a usable value."""
    n_usable = _n_usable(context)
    if n_usable >= _FEWEST_USABLE or (n_usable and state.is_extended):
        return Step("begin")
    state.is_extended = True
    points = spread_points(context.whole_batches(2 * context.D + _FEWEST_USABLE), state.u0, context)
    return Step("extend_design", points) if len(points) else Step("begin" if n_usable else "done")


def begin(state: State, context: Context) -> Step:
    """Set the tolerance, and begin the search from all evaluations so far."""
    state.unit = _unit_for(context.data.y)
    state.tol_fun = context.settings.tol_fun or DEFAULT_TOL_FUN * state.unit
    if not context.history:
        context.report(1.0, "Initial mesh", "Initial points")
    return Step("measure_noise") if state.noise_test.noisy else begin_descent(state, context)


def _n_usable(context: Context) -> int:
    return int(np.sum(~behind_wall(context.data.y)))


def _unit_for(y: Array) -> float:
    """The defaults suit log-likelihoods. Values that differ far less must be in other units.

    Those get a tolerance of a millionth of their spread, which the cube joins to the usual one.
    """
    levels = np.unique(y[~behind_wall(y)])
    spread = float(levels[-1] / 2 - levels[0] / 2) * 2
    return max(spread**3, DEFAULT_TOL_FUN * spread) if 0 < spread < 1 else 1.0


def spread_points(n: int, anchor: Array, context: Context) -> Array:
    """Return up to ``n`` new feasible points. ``anchor`` is one that is known to be feasible."""
    domain, rng = context.domain, context.rng
    points = domain.feasible(latin_hypercube(n, context.D, rng))
    if len(points) < n:
        points = np.vstack([points, domain.feasible(latin_hypercube(_POOL, context.D, rng))])
    if len(points) < n:
        points = np.vstack([points, _wander(anchor, context)])
    return context.unknown(points[: 2 * n])[:n]


def is_spread(U: Array) -> bool:
    """Return whether points reach far enough in every direction to stand in for a design."""
    return len(U) > U.shape[1] and bool(np.linalg.eigvalsh(np.atleast_2d(np.cov(U.T)))[0] > _LEAST_SPREAD**2)


def _wander(anchor: Array, context: Context) -> Array:
    """Grow a cloud from the anchor through a feasible region too thin to be hit by chance."""
    domain, rng = context.domain, context.rng
    reach = np.maximum(1, np.abs(anchor))

    def log_density(U: Array) -> Array:
        inside = np.all((np.abs(U) <= reach) & (domain.lower <= U) & (domain.upper >= U), axis=1)
        if domain.allows is not None and inside.any():
            inside[inside] = domain.allows(domain.project(U[inside]))
        return np.where(inside, 0.0, -np.inf)

    nudges = rng.standard_normal((_POOL, context.D)) * 10 ** rng.uniform(-9, 0, (_POOL, 1))
    cloud = domain.feasible(anchor + nudges)[:_CLOUD]
    if len(cloud) <= context.D:
        return cloud
    return domain.feasible(evolve(log_density, cloud, np.zeros(len(cloud)), _CLOUD_STEPS, rng)[0])
