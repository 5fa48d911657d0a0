"""The phases of a descent to a local minimum: iterations of search steps, each followed by a poll.

The poll at the coarsest mesh is always made, since it finds other basins that the model knows nothing
of. Finer polls follow only when the search has failed, and give BADS a direct search's convergence.
"""

import math

import numpy as np

from gpcore.types import Array
from pybads.engine.confirmation import Confirmation
from pybads.engine.progress import Descent, State
from pybads.engine.state import Context, Step
from pybads.engine.stopping import iteration_end, search_end
from pybads.search import Neighbourhood, TrustRegion

COARSE_MESH = 0.25
"""Polls at a larger mesh size are made whatever the search has gained."""
_WIDE_RADIUS = 0.1
_BETA_WIDE, _BETA_NARROW = 2.0, 1.0  # SDs in the confidence bound, in a wider and a narrower region.
_POLL_BETA = 3.0  # The model is sure of a point that it puts this many SDs above the best.
_HIDDEN = 30  # The gain, in tolerances, that is assumed to lie behind a learned wall.
_SAME = 0.25  # Points closer than this are in one basin.
_ROUGH_GAINS = (30, 300)  # A descent that trails counts only gains of between these many tolerances.


def begin_descent(state: State, context: Context, descent: Descent | None = None) -> Step:
    """Begin a descent, by default from the best of all evaluations so far."""
    state.descent = descent or Descent(TrustRegion.start(context.D))
    _take_in(state, context)
    state.descent.values, state.descent.n_idle = [state.descent.value], 0
    return Step("search")


def search(state: State, context: Context) -> Step:
    """Evaluate the minimum of the model's lower confidence bound within the trust region."""
    descent = state.descent
    if descent.trails and _has_joined_leader(state, context):
        descent.end = "known basin"
        return Step("end_descent")
    if descent.n_searches >= context.settings.search_n_try:
        return Step("plan_poll")
    around = descent.fit(context)
    descent.rows = descent.rows[descent.region.worth_keeping(around)]
    beta = _BETA_WIDE if descent.region.radius > _WIDE_RADIUS else _BETA_NARROW
    proposal = descent.region.propose(around, context.rng, context.n_workers, beta)
    descent.n_quiet = descent.n_quiet + 1 if proposal.gain < descent.tolerance else 0
    descent.n_until_confirm -= 1
    # A learned wall may hide a gain from the model, which then cannot confirm that none is left.
    at_wall = around.is_open is not None
    descent.gain = max(proposal.gain, _HIDDEN * descent.tolerance) if at_wall else proposal.gain
    if end := search_end(descent, context):
        descent.value_before_poll, descent.end = descent.value, end
        _end_iteration(descent, context, "Confirm" if end == "confirmed" else "Stall")
        return Step("end_descent")
    descent.confirmed = False
    descent.n_searches += max(len(proposal.points), 1)
    stops_on_evidence = descent.tolerance <= context.tol_fun and context.settings.tol_stall_iters is None
    if descent.n_quiet >= 2 and descent.n_until_confirm <= -2 and stops_on_evidence and not at_wall:
        descent.confirmation = Confirmation.plan(around, descent.tolerance, context.rng)
        descent.n_until_confirm = context.D
        if len(descent.confirmation.points):
            return Step("confirm", descent.confirmation.points)
    return Step("resize_region", proposal.points)


def resize_region(state: State, context: Context) -> Step:
    """Grow the trust region if the search step gained, and shrink it if not."""
    state.descent.region.tell(_take_in(state, context))
    return Step("search")


def confirm(state: State, context: Context) -> Step:
    """Compare the values around the best point with those that the model predicted."""
    descent, y = state.descent, _take_in(state, context)
    assert descent.confirmation is not None
    descent.confirmed = descent.confirmation.holds(y, descent.tolerance)
    return Step("search")


def plan_poll(state: State, context: Context) -> Step:
    """List the points of this iteration's poll, unless the search has made it needless."""
    descent, settings = state.descent, context.settings
    descent.value_before_poll = descent.value
    is_coarse = descent.mesh_size > COARSE_MESH
    if descent.value < descent.values[-1] - descent.tolerance and not is_coarse:
        return _end_iteration(descent, context, "Skip")
    screened = not (is_coarse or settings.complete_poll or settings.search_n_try == 0)
    descent.untried = axis_poll(descent.fit(context), descent.mesh_size, screened=screened)
    return Step("poll")


def poll(state: State, context: Context) -> Step:
    """Evaluate the poll's next point. Evaluations are costly, so the first gain ends the poll."""
    descent, complete = state.descent, context.settings.complete_poll
    _take_in(state, context, may_idle=descent.mesh_size <= COARSE_MESH)
    has_gained = descent.value < descent.value_before_poll - descent.tolerance
    if not len(descent.untried) or (has_gained and not complete):
        return _end_iteration(descent, context)
    n = len(descent.untried) if complete else context.n_workers
    points, descent.untried = descent.untried[:n], descent.untried[n:]
    return Step("poll", context.unknown(points))


def axis_poll(around: Neighbourhood, mesh_size: float, *, screened: bool) -> Array:
    """Return the points a mesh step away along each axis, most promising first.

    A screened poll leaves out those that the model is sure are worse.
    """
    steps = np.maximum(mesh_size, 0 if around.domain.grid is None else around.domain.grid)
    axes = np.eye(len(around.centre)) * steps
    V = around.domain.feasible(around.centre + np.vstack([axes, -axes])) - around.centre
    if not len(V):
        return V
    bounds = around.lower_bound(V, _POLL_BETA)
    order = np.argsort(bounds)
    return around.points(V[order[bounds[order] < 0] if screened else order])


def _take_in(state: State, context: Context, may_idle: bool = True) -> Array:
    """Add the new evaluations to the descent's own, and return their values."""
    descent, y = state.descent, context.data.y[state.descent.n_seen :]
    descent.rows = np.concatenate([descent.rows, np.arange(descent.n_seen, context.n_rows)])
    descent.n_seen, descent.value = context.n_rows, float(np.fmin.reduce(y, initial=descent.value))
    rounding = 4 * math.ulp(descent.value)
    descent.tolerance = max(state.tol_fun, state.noise.least_gain(context), rounding)
    behind = descent.value - state.settled_value
    descent.trails = descent.first_row > 0 and behind >= -descent.tolerance
    if descent.trails:
        least, most = (n * state.tol_fun for n in _ROUGH_GAINS)
        descent.tolerance = max(descent.tolerance, least, min(0.01 * behind, most))
    if may_idle:
        descent.n_idle += math.sqrt(len(y))  # The points of one batch cannot build on each other.
    if descent.value < descent.reference - descent.tolerance:
        descent.reference, descent.n_idle = descent.value, 0
    return y


def _has_joined_leader(state: State, context: Context) -> bool:
    descent, U = state.descent, context.data.U
    leader = context.best_row(np.arange(descent.first_row))
    offset = context.domain.offsets(U[context.best_row(descent.rows)], U[leader])
    if state.patch is not None:
        return bool(np.abs(np.linalg.solve(state.patch, offset)).max() < _SAME)
    is_level = descent.value - state.settled_value < 3 * descent.tolerance
    return bool(np.abs(offset).max() < _SAME or (is_level and descent.mesh_size <= COARSE_MESH))


def _end_iteration(descent: Descent, context: Context, action: str = "") -> Step:
    search_gained = descent.value_before_poll < descent.values[-1] - descent.tolerance
    poll_gained = descent.value < descent.value_before_poll - descent.tolerance
    is_implausible = np.abs(context.data.U[context.best_row(descent.rows)]).max() > 2
    overflowed = bool(descent.mesh_size == 1 and is_implausible and (search_gained or poll_gained))
    if poll_gained:
        method, descent.mesh_size = "Successful poll", min(2 * descent.mesh_size, 1.0)
        descent.region.radius = max(descent.region.radius, descent.mesh_size / 2)
    elif search_gained and action:
        method = "Successful search (GP)"
        descent.mesh_size = max(descent.mesh_size, _mesh_within(descent.region.radius))
    else:
        method, descent.mesh_size = "Refine grid", _refined_mesh(descent, context)
    context.report(descent.mesh_size, method, action, descent.region.shape, overflowed)
    descent.values.append(descent.value)
    descent.n_searches = 0
    descent.end = descent.end or iteration_end(descent, context)
    return Step("end_descent" if descent.end else "search")


def _refined_mesh(descent: Descent, context: Context) -> float:
    if not (context.settings.accelerate_mesh and context.settings.search_n_try):
        return descent.mesh_size / 2
    return min(descent.mesh_size / 2, max(_mesh_within(descent.region.radius), descent.mesh_size / 4))


def _mesh_within(radius: float) -> float:
    """The largest mesh size, a power of 2, that is not coarse and fits in the trust region."""
    return float(min(2 ** np.floor(np.log2(radius)), COARSE_MESH))
