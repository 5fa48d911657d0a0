"""What follows a descent: a review if the target is rough, and a restart if the end is in doubt."""

import numpy as np

from pybads.engine.descent import COARSE_MESH, begin_descent
from pybads.engine.design import spread_points
from pybads.engine.progress import Descent, State
from pybads.engine.review import begin_review, needs_review
from pybads.engine.state import Context, Step
from pybads.search import LocalShape, TrustRegion

_IMPLAUSIBLE = 1.1  # The plausible box ends at 1.
_FAR_TIE, _WIDE_PATCH = 0.75, 0.15  # Either a tie this far away, or a patch this wide, shows a plateau.


def end_descent(state: State, context: Context) -> Step:
    """Note where the descent has ended, and review it if the target looks rough."""
    descent = state.descent
    if not descent.trails:
        state.settled_value, state.leader_end = descent.value, descent.end
    if descent.end == "known basin" and state.patch is None:
        state.n_restarts_left = 0  # Two descents from afar agree.
    return begin_review(state, context) if needs_review(state, context) else Step("choose_restart")


def choose_restart(state: State, context: Context) -> Step:
    """Evaluate the first points of a restart, if the answer is in doubt."""
    best = context.best_row()
    if context.data.y[best] < state.settled_value - max(state.tol_fun, state.noise.least_gain(context)):
        return begin_descent(state, context, _descent(state, context, 0))  # A review's lucky find.
    u = context.data.U[best]
    periodic = False if context.domain.periods is None else context.domain.periods > 0
    implausible = np.any((np.abs(u) > _IMPLAUSIBLE) & ~np.asarray(periodic))
    on_plateau = _is_on_plateau(state, context)
    if not (state.n_restarts_left and (implausible or on_plateau)):
        return Step("smooth" if state.noise_test.noisy else "done")
    state.patch, state.first_row = None, context.n_rows
    state.n_restarts_left -= 1
    n = 20 + 5 * context.D if on_plateau else 3 + 2 * context.D
    return Step("descend_again", spread_points(context.whole_batches(n), u, context))


def descend_again(state: State, context: Context) -> Step:
    """Descend from the best of the fresh points, knowing no others."""
    if np.isnan(context.data.y[state.first_row :]).all():
        return Step("choose_restart")
    return begin_descent(state, context, _descent(state, context, state.first_row))


def _descent(state: State, context: Context, first_row: int) -> Descent:
    if state.patch is None:
        return Descent(TrustRegion.start(context.D), n_seen=first_row, first_row=first_row)
    radius = float(np.exp(np.linalg.slogdet(state.patch)[1] / context.D))
    region = TrustRegion(LocalShape(np.linalg.inv(state.patch) / np.sqrt(context.D)), radius)
    return Descent(region, n_seen=first_row, first_row=first_row, mesh_size=min(radius, COARSE_MESH))


def _is_on_plateau(state: State, context: Context) -> bool:
    U, y, best = context.data.U, context.data.y, context.best_row()
    is_far = np.abs(context.domain.offsets(U, U[best])).max(axis=1) > _FAR_TIE
    is_wide = state.patch is not None and np.linalg.norm(state.patch, 2) > _WIDE_PATCH
    return bool(is_wide or np.any(is_far & (y < y[best] + 0.01 * context.tol_fun)))
