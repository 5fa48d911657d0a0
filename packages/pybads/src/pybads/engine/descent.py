"""The phases of a descent to a local minimum.

Each iteration has a few search steps, which trust the model. If they gain nothing, a poll follows, which
does not. Once the model expects no gain, that claim is put to the test.
"""

import math

import numpy as np

from gpcore.types import Array
from pybads.engine.confirmation import Confirmation
from pybads.engine.progress import Descent, End, Poll, State
from pybads.engine.state import Context, Step
from pybads.engine.stopping import descent_end
from pybads.search import Neighbourhood, TrustRegion

_SEARCH_BETA = 1.3  # SDs in the lower confidence bound.
_POLL_BETA = 3.0  # A poll skips the points that the model puts this many SDs above the best.
_QUIET_STEPS = 2  # Steps without an expected gain that call for a confirmation.
# A descent that trails the best counts only gains above this many tolerances, and this share of its lag.
_TRAILING_TOLERANCES, _TRAILING_SHARE = 30, 0.04
_BLIND_GAINS = 1.5  # A value within this many least gains of the best may differ from it by noise alone.
_COARSE_MESH = 0.25  # With noise, only polls at a larger mesh size can show a gain.
_FAR_OUTSIDE = 8.0  # Gains beyond this, at the coarsest mesh, suggest that the plausible box is too narrow.
_ACTIONS: dict[End | None, str] = {"confirmed": "Confirm", "stalled": "Stall", "joined": "Known basin"}


def begin_descent(state: State, context: Context, descent: Descent | None = None) -> Step:
    """Begin a descent, by default from the best of all evaluations so far."""
    state.descent = descent = descent or Descent(TrustRegion.start(context.D))
    descent.n_seen = descent.first_row
    _take_in(state, context)
    descent.values, descent.n_idle, descent.n_before = [descent.value], 0, context.n_rows
    descent.n_explained = [0] * len(state.basins)
    return Step("search")


def search(state: State, context: Context) -> Step:
    """Evaluate the minimum of the model's lower confidence bound within the trust region."""
    descent = state.descent
    if descent.n_searches >= context.settings.search_n_try:
        return Step("plan_poll")
    around = descent.fit(context)
    descent.rows = descent.rows[descent.region.worth_keeping(around)]
    proposal = descent.region.propose(around, context.rng, context.n_workers, _SEARCH_BETA)
    # The model cannot say that no gain is left if it has too few points for a slope, or a wall may hide one.
    can_tell = len(descent.rows) > context.D + 1 and around.is_open is None
    is_quiet = can_tell and proposal.gain < descent.tolerance
    descent.n_quiet = descent.n_quiet + 1 if is_quiet else 0
    descent.end = descent_end(descent, context)
    if descent.end:
        return _end_iteration(descent, context)
    descent.is_confirmed = False
    descent.n_searches += max(len(proposal.points), 1)
    if descent.n_quiet >= _QUIET_STEPS and descent.is_precise and context.settings.tol_stall_iters is None:
        descent.confirmation = Confirmation.plan(around, descent.tolerance, context.rng, descent.passed_step)
        if len(descent.confirmation.points):
            return Step("confirm", descent.confirmation.points)
    return Step("resize_region", proposal.points)


def resize_region(state: State, context: Context) -> Step:
    """Grow the trust region if the search step gained, and shrink it if not."""
    descent, y = state.descent, _take_in(state, context)
    descent.region.tell(y)
    value, blur = descent.region.value, _BLIND_GAINS * state.noise.least_gain(context)
    is_blind = len(y) > 0 and np.all((value - blur < y) & (y < value + blur))
    descent.n_blind = descent.n_blind + 1 if is_blind else 0
    return Step("search")


def confirm(state: State, context: Context) -> Step:
    """Judge the values around the best point; it takes two passes. A gain reopens the trust region."""
    descent, y = state.descent, _take_in(state, context)
    assert descent.confirmation is not None
    holds, is_second = descent.confirmation.holds(y, descent.tolerance), descent.passed_step is not None
    descent.is_confirmed = holds and is_second
    descent.passed_step = descent.confirmation.softest_step if holds and not is_second else None
    descent.region.widen_to(descent.confirmation.longest_gain(y))
    return Step("search")


def plan_poll(state: State, context: Context) -> Step:
    """List the points of this iteration's poll, unless the search has gained or need not be precise."""
    descent, settings = state.descent, context.settings
    trusts_search = settings.search_n_try > 0
    wants_poll = descent.is_precise or (state.noise_test.noisy and descent.mesh_size > _COARSE_MESH)
    if _has_gained(descent, descent.values[-1]) or (trusts_search and not wants_poll):
        return _end_iteration(descent, context)
    screened = trusts_search and not settings.complete_poll
    descent.poll = Poll(
        axis_poll(descent.fit(context), descent.mesh_size, screened=screened),
        descent.value,
        descent.mesh_size,
    )
    return Step("poll")


def plan_coarse_poll(state: State, context: Context) -> Step:
    """Poll around a descent's end at the coarsest mesh, where the model knows nothing. A gain reopens it."""
    descent = state.descent
    descent.poll = Poll(axis_poll(descent.fit(context), 1.0, screened=False), descent.value, 1.0)
    descent.polled_value = descent.value
    return Step("poll")


def poll(state: State, context: Context) -> Step:
    """Evaluate the poll's next point. Evaluations are costly, so the first gain ends the poll."""
    descent, is_complete = state.descent, context.settings.complete_poll
    assert descent.poll is not None
    _take_in(state, context)
    untried = descent.poll.untried
    if not len(untried) or (_has_gained(descent, descent.poll.value) and not is_complete):
        return _end_iteration(descent, context)
    n = len(untried) if is_complete else context.n_workers
    descent.poll.untried = untried[n:]
    return Step("poll", context.unknown(untried[:n]))


def axis_poll(around: Neighbourhood, mesh_size: float, *, screened: bool) -> Array:
    """Return the points a mesh step away along each axis, most promising first.

    A screened poll leaves out those that the model is sure are worse.
    """
    steps = np.maximum(mesh_size, 0 if around.domain.grid is None else around.domain.grid)
    axes = np.eye(len(around.centre)) * steps
    V = around.domain.feasible(around.centre + np.vstack([axes, -axes])) - around.centre
    if not len(V):
        return V
    bounds = around.model.lower_bound(V, _POLL_BETA)
    order = np.argsort(bounds)
    return around.points(V[order[bounds[order] < 0] if screened else order])


def _take_in(state: State, context: Context) -> Array:
    """Add the new evaluations to the descent's own, and return their values."""
    descent, new = state.descent, context.data[state.descent.n_seen :]
    descent.rows = np.concatenate([descent.rows, np.arange(descent.n_seen, context.n_rows)])
    descent.n_seen, descent.value = context.n_rows, float(np.fmin.reduce(new.y, initial=descent.value))

    noise_gain, rounding = state.noise.least_gain(context), 4 * math.ulp(descent.value)
    descent.tolerance = max(state.tol_fun, noise_gain, rounding)
    lag = descent.value - state.value_to_beat
    trails = lag >= -descent.tolerance
    descent.is_precise = not (trails or noise_gain)
    if trails:
        descent.tolerance = max(
            descent.tolerance, _TRAILING_TOLERANCES * state.tol_fun, _TRAILING_SHARE * lag
        )

    for i, basin in enumerate(state.basins[: len(descent.n_explained)]):
        for u, y in zip(new.U, new.y.tolist(), strict=True):
            is_inside = trails and descent.value > basin.value and basin.explains(u, y, context.domain)
            descent.n_explained[i] = descent.n_explained[i] + 1 if is_inside else 0

    descent.n_idle += math.sqrt(len(new))  # The points of one batch cannot build on each other.
    if _has_gained(descent, descent.idle_value):
        descent.idle_value, descent.n_idle, descent.passed_step = descent.value, 0, None
    return new.y


def _has_gained(descent: Descent, earlier_value: float) -> bool:
    return descent.value < earlier_value - descent.tolerance


def _end_iteration(descent: Descent, context: Context) -> Step:
    """Resize the mesh, and report the iteration."""
    has_gained = _has_gained(descent, descent.values[-1])
    is_far_outside = np.abs(context.data.U[context.best_row(descent.rows)]).max() > _FAR_OUTSIDE
    overflowed = bool(descent.mesh_size == 1 and is_far_outside and has_gained)
    if descent.poll and _has_gained(descent, descent.poll.value):
        method, descent.mesh_size = "Successful poll", min(2 * descent.mesh_size, 1.0)
        descent.region.widen_to(descent.poll.size / 2)
        descent.end, descent.is_confirmed = None, False
    elif has_gained:
        method = "Successful search (GP)"
        descent.mesh_size /= 2 if descent.region.radius < descent.mesh_size / 4 else 1
    else:
        # The mesh may shrink twice as fast to catch up with the trust region.
        hurries = context.settings.accelerate_mesh and descent.region.radius < descent.mesh_size / 2
        method, descent.mesh_size = "Refine grid", descent.mesh_size / (4 if hurries else 2)
    descent.values.append(descent.value)
    was_coarse = descent.poll is not None and descent.poll.value == descent.polled_value
    descent.n_searches, descent.poll = 0, None
    descent.end = descent.end or descent_end(descent, context)
    action = "Coarse poll" if was_coarse else _ACTIONS.get(descent.end, "")
    context.report(descent.mesh_size, method, action, descent.region.shape, overflowed)
    return Step("end_descent" if descent.end else "search")
