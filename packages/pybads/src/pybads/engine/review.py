"""Looking again at a rough or stepped target, from a distance.

A descent ends in whichever ripple it happens to resolve. A review takes the ripples for noise, looks for
the minimum of the trend beneath them, and descends again from there.
"""

from dataclasses import replace

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.types import Array
from pybads.engine.descent import begin_descent
from pybads.engine.progress import Descent, Review, State
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context, Step
from pybads.search import Neighbourhood, TrustRegion

# Gaps above the best value, in tolerances: a negligible one, a ripple's least height, and a low one.
_NEGLIGIBLE, _RIPPLE, _LOW = 300, 700, 10_000
_RATIO = 5.0  # Smooth valleys, however curved, seldom rise this many times slower than near their minimum.
_AGAIN = 30  # A gain of this many tolerances since the last review earns another.
_N_BATCHES = 6
_MAX_REVIEWS = 3
_PATCH = 0.3  # Where the next descent starts, as a share of the valley that the review found.


def needs_review(state: State, context: Context) -> bool:
    """Return whether the descent that has just ended is the best, and may be caught in a ripple."""
    descent, reviewed = state.descent, state.reviewed_values
    if not (descent.is_precise and context.settings.search_n_try) or len(reviewed) == _MAX_REVIEWS:
        return False
    if reviewed and descent.value > reviewed[-1] - _AGAIN * state.tol_fun:
        return False
    if context.domain.grid is not None or descent.end == "stalled":
        return True
    return looks_rough(descent.fit(context), context.data.y[descent.rows], state.tol_fun)


def looks_rough(around: Neighbourhood, y: Array, tol_fun: float) -> bool:
    """Return whether low values ``y`` tie, or lie further out than the softest curvature allows."""
    softest = abs(np.linalg.eigvalsh(around.derivatives()[1])[0])
    low = y < around.value + _LOW * tol_fun
    gaps, least_gaps = y[low] - around.value, softest * np.sum(around.seen[low] ** 2, axis=1) / 2
    has_ties = len(np.unique(gaps)) < len(gaps) - 1
    return has_ties or bool(np.any(least_gaps > _RATIO * (gaps + _NEGLIGIBLE * tol_fun)))


def begin_review(state: State, context: Context) -> Step:
    """Begin to smooth the evaluations so far, taking the noise to be as large as the ripples or steps."""
    y, best, ripple = context.data.y, context.best_row(), _RIPPLE * context.tol_fun
    levels, firsts = np.unique(y, return_index=True)
    steps = levels[np.isfinite(levels)][1 : context.D + 2] - y[best]
    height = max(ripple, float(np.median(steps))) if len(steps) else ripple
    is_repeat = ~np.isnan(y) & ~np.isin(np.arange(len(y)), firsts)
    hidden = np.setdiff1d(np.flatnonzero(is_repeat | (y < y[best] + ripple)), best)
    state.review = Review(Smoother.start(_without(hidden, context), height), hidden)
    state.reviewed_values.append(float(y[best]))
    return Step("review")


def review(state: State, context: Context) -> Step:
    """Evaluate a batch that helps to locate the trend's minimum. After the last, go to that minimum."""
    assert state.review is not None
    smoother, n = state.review.smoother, context.whole_batches(context.D + 2)
    points = context.unknown(smoother.step(_without(state.review.hidden, context), n)[0])
    state.review.n_batches += 1
    if state.review.n_batches <= _N_BATCHES:
        return Step("review", points)
    context.report(context.history[-1].mesh_size, "Incremental search (smoothing GP)", "Review")

    axes, best = _PATCH * smoother.spread, context.best_row()
    region = TrustRegion.spanning(axes)
    state.descent = Descent(region, mesh_size=min(region.radius, 1.0))
    if context.data.y[best] < state.value_to_beat - state.tol_fun:  # The review itself found a better point.
        return begin_descent(state, context, state.descent)
    state.descent.first_row = context.n_rows
    offsets = latin_hypercube(context.whole_batches(context.D + 1), context.D, context.rng)
    offsets[0] = 0
    return Step("descend_again", context.unknown(context.domain.feasible(smoother.best.u + offsets @ axes.T)))


def _without(rows: Array, context: Context) -> Context:
    return replace(context, data=context.data[np.setdiff1d(np.arange(context.n_rows), rows)])
