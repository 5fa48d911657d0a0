"""Looking again at a rough or stepped target, from a distance.

A descent ends in whichever ripple it happens to resolve. A review takes the ripples for noise, and looks
for the minimum of the trend beneath them.
"""

from dataclasses import replace

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.blackbox.bounds import latin_hypercube
from gpcore.types import Array
from pybads.engine.progress import Review, State
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context, Step
from pybads.search import Neighbourhood

# Gaps above the best value, in tolerances.
_NEGLIGIBLE, _RIPPLE, _LOW = 30, 700, 3000
_RATIO = 3.5  # Smooth valleys, however curved, seldom rise this many times slower than near their minimum.
_N_BATCHES = 4
_MAX_REVIEWS = 3
_AGAIN = 30  # A gain of this many tolerances since the last review earns another.
_HOP = 0.3  # The patch in which a hop starts, as a share of the basin that the review found.


def looks_rough(around: Neighbourhood, y: Array, tol_fun: float) -> bool:
    """Return whether low values ``y`` tie, or lie further out than the softest curvature allows."""
    model, metric = around.model, around.model.posterior.model.metric.matrix
    hessian = metric.T @ model.gradient_and_hessian(np.zeros(len(around.centre)))[1] @ metric
    softest = model.slope * abs(np.linalg.eigvalsh(hessian)[0])
    low = y < around.value + _LOW * tol_fun
    gaps, least_gaps = y[low] - around.value, softest * np.sum(around.seen[low] ** 2, axis=1) / 2
    has_ties = len(np.unique(gaps)) < len(gaps) - 1
    return has_ties or bool(np.any(least_gaps > _RATIO * (gaps + _NEGLIGIBLE * tol_fun)))


def needs_review(state: State, context: Context) -> bool:
    """Return whether the descent that has just ended leads, and may be caught in a ripple."""
    descent = state.descent
    if state.noise_test.noisy or descent.trails or not context.settings.search_n_try:
        return False
    reviewed = state.reviewed_values
    if len(reviewed) == _MAX_REVIEWS or (reviewed and descent.value > reviewed[-1] - _AGAIN * state.tol_fun):
        return False
    if context.domain.grid is not None or descent.end == "stalled":
        return True
    return looks_rough(descent.fit(context), context.data.y[descent.rows], context.tol_fun)


def begin_review(state: State, context: Context) -> Step:
    """Begin to smooth the evaluations so far."""
    y, best, height = context.data.y, context.best_row(), _RIPPLE * context.tol_fun
    hidden = np.setdiff1d(np.flatnonzero(y < y[best] + height), best)
    state.review = Review(Smoother.start(_without(hidden, context), height), hidden)
    state.reviewed_values.append(float(y[best]))
    return Step("review")


def review(state: State, context: Context) -> Step:
    """Evaluate a batch that helps to locate the trend's minimum. After the last, hop to that minimum."""
    assert state.review is not None
    smoother, n = state.review.smoother, context.whole_batches(context.D + 2)
    points = context.unknown(smoother.step(_without(state.review.hidden, context), n)[0])
    state.review.n_batches += 1
    if state.review.n_batches <= _N_BATCHES:
        return Step("review", points)
    context.report(context.history[-1].mesh_size, "Incremental search (smoothing GP)", "Review")
    axes = _HOP * smoother.spread
    state.patch = axes
    offset = context.domain.offsets(smoother.best.u, context.data.U[context.best_row()])
    if np.abs(np.linalg.solve(axes, offset)).max() < 0.5:
        return Step("choose_restart")
    offsets = latin_hypercube(context.whole_batches(context.D + 1), context.D, context.rng)
    offsets[0] = 0
    points = context.unknown(context.domain.feasible(smoother.best.u + offsets @ axes.T))
    state.first_row = context.n_rows
    return Step("descend_again", points)


def _without(rows: Array, context: Context) -> Context:
    columns = (
        np.delete(column, rows, axis=0) for column in (context.data.U, context.data.y, context.data.sd)
    )
    return replace(context, data=Evaluations(*columns))
