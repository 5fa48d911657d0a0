"""What follows a descent: a review if the target is rough, and restarts while the answer is in doubt."""

from dataclasses import replace

import numpy as np

from pybads.engine.basins import SAME_VALUE, Basin, Ending, n_restarts_due, restart_point
from pybads.engine.descent import begin_descent
from pybads.engine.design import spread_points
from pybads.engine.progress import PATIENCE, Descent, State
from pybads.engine.review import begin_review, needs_review
from pybads.engine.state import Context, Step
from pybads.search import TrustRegion

_WIDE = 0.55  # A standard error beyond this marks a poorly fixed variable. The plausible box is 2 wide.
_COST_BASE, _COST_PER_AXIS = 60, 9  # On a nearly quadratic target, a descent takes less than these and D**2.
_FIRST_STEP, _RADIUS = 0.3, 0.6  # Of a restart.
_PLATEAU_PER_AXIS = 12  # The points that a restart spreads first, if the best value lies on a plateau.


def end_descent(state: State, context: Context) -> Step:
    """Note how the descent has ended. The best one may first need a coarse poll, and then a review."""
    descent, is_rough = state.descent, needs_review(state, context)
    ending = _ending(state, context, is_rough or state.review is not None)
    is_new = descent.value < descent.polled_value - SAME_VALUE * state.unit
    if descent.is_precise and ending.in_doubt and is_new and descent.end != "tol_mesh":
        return Step("plan_coarse_poll")
    is_best = descent.value < state.value_to_beat
    if is_best:
        state.mesh_ran_out = descent.end == "tol_mesh"
    if state.review is None:
        state.endings.append(ending)
    elif is_best:  # A descent after a review only refines the one that was reviewed.
        state.endings[-1] = replace(state.endings[-1], value=ending.value, basin=ending.basin)
    state.review = None
    return begin_review(state, context) if is_rough else Step("choose_restart")


def _ending(state: State, context: Context, is_rough: bool) -> Ending:
    """Describe the descent's end. On a rough target, to be slow means nothing."""
    descent, start = state.descent, context.data.U[state.descent.first_row].copy()
    if descent.end == "joined":
        return Ending(state.basins[int(np.argmax(descent.n_explained))].value, joined=True, start=start)
    basin = Basin.around(descent.fit(context))
    is_slow = context.n_rows - descent.n_before > _COST_BASE + context.D * (_COST_PER_AXIS + context.D)
    is_wide = basin.width(context.domain, state.unit) > _WIDE
    is_only_slow = is_slow and not (is_rough or is_wide)
    return Ending(descent.value, is_wide or is_only_slow, start=start, basin=basin, is_only_slow=is_only_slow)


def choose_restart(state: State, context: Context) -> Step:
    """Restart if the policy calls for it. Otherwise the descents are over."""
    may_restart = state.n_restarts_left > 0 and context.settings.search_n_try > 0
    if may_restart and n_restarts_due(state.endings, PATIENCE, state.unit):
        state.n_restarts_left -= 1
        return Step("restart")
    return Step("smooth" if state.noise_test.noisy else "done")


def restart(state: State, context: Context) -> Step:
    """Evaluate a point where no descent has been and a few beside it, for a descent in the best's metric."""
    domain, rng = context.domain, context.rng
    start = restart_point(state.endings, domain, rng) if context.n_rows else domain.project(state.u0[None])
    start = start if len(start) else spread_points(1, state.u0, context)
    nudges = rng.uniform(-_FIRST_STEP, _FIRST_STEP, (context.whole_batches(2) - 1, context.D))
    points = context.unknown(np.vstack([start, domain.feasible(start + nudges)]) if len(start) else start)
    ties = context.data.U[context.data.y == state.value_to_beat]
    if len(ties) > context.D and np.ptp(ties, axis=0).max() > 1:  # A wide plateau gives a descent no hint.
        points = spread_points(context.whole_batches(_PLATEAU_PER_AXIS * context.D), state.u0, context)
    best = min(state.basins, key=lambda basin: basin.value, default=None)
    region = TrustRegion.start(context.D, _RADIUS, None if best is None else best.metric)
    state.descent = Descent(region, context.n_rows)
    return Step("descend_again", points)


def descend_again(state: State, context: Context) -> Step:
    """Begin the descent that has been prepared, unless the target failed at all of its first points."""
    if not np.isnan(context.data.y[state.descent.first_row :]).all():
        if not context.history:
            context.report(1.0, "Initial mesh", "Initial points")
        return begin_descent(state, context, state.descent)
    state.review = None
    return Step("extend_design" if np.isnan(context.data.y).all() else "choose_restart")
