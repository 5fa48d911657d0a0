"""The phases for a noisy target.

While gains dwarf the noise, the run descends as for a deterministic target. Then it smooths: it fits a GP to
the whole valley, evaluates where that best locates the minimum, and stops when little is left to gain.
"""

import numpy as np

from gpcore.types import Array
from pybads.engine.descent import begin_descent
from pybads.engine.noise_test import values_at
from pybads.engine.noisy_state import NoisyState
from pybads.engine.progress import State
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context, Iteration, Step
from pybads.engine.trend import heights_of

_N_REPLICATES = 3
_LEAST_BATCH, _BATCH_SHARE = 4, 1 / 15  # A batch is this share of the evaluations so far.
_USUAL_EFFORT, _USUAL_EFFORT_PER_AXIS = 65, 30  # In evaluations.
_REGRET = 0.07  # What is accepted after the usual effort, in noise SDs.
_LEAST_EFFORT = 0.55  # Before this share of the usual effort, the model's own regret is not believed.
_COUNTED_PER_AXIS = 15  # No more of the earlier evaluations than these count as effort on a new valley.
_NEW_SLOPE = (
    10.0  # Smoothing that gains this many noise SDs has found a slope, which a descent follows faster.
)
_FIRST_STRIDE = 5.0  # In the frame, where the height is about half the squared distance.
_STRIDE_GROWTH, _MAX_STRIDES = 3.0, 6
_RISE = 4.0  # A height that noise alone does not explain.


def measure_noise(state: State, context: Context) -> Step:
    """Take the noise SD from the target or the user, or else replicate the best point to measure it."""
    state.n_restarts_left = 0  # With noise, the same evaluations buy more in smoothing.
    state.noise.noise_sd = context.supplied_sd or context.settings.noise_size
    if state.noise.noise_sd:
        return begin_descent(state, context)
    best = context.data.U[context.best_row()]
    return Step("read_replicates", np.tile(best, (context.whole_batches(_N_REPLICATES), 1)))


def read_replicates(state: State, context: Context) -> Step:
    """Take the noise SD from the replicates of the last point, and descend."""
    data = context.data
    replicates = values_at(data.U[-1], data)
    if len(replicates) > 1 and (span := np.ptp(replicates)) > 0:
        sd = span * np.std((replicates - replicates[0]) / span, ddof=1)  # Scaled, so as not to overflow.
    else:  # The values are discrete, and tied by chance.
        sd = np.min(np.diff(np.unique(data.y[~np.isnan(data.y)])), initial=1.0) / 2
    state.noise.noise_sd = max(float(sd), context.least_noise)
    return begin_descent(state, context)


def smooth(state: State, context: Context) -> Step:
    """Evaluate a batch that helps to locate the minimum, until little is left to gain."""
    noise, smoother = state.noise, state.noise.smoother
    if smoother and smoother.floor(context) < noise.first_value - _NEW_SLOPE * smoother.trend.noise_sd:
        noise.smoother = None
        return begin_descent(state, context)
    points, is_calm = update_estimate(state, context)
    noise.n_calm = noise.n_calm + 1 if is_calm else 0
    if len(points) and noise.n_calm < (context.settings.tol_stall_iters or 1):
        return Step("smooth", points)
    return Step("done" if noise.has_bracketed else "bracket")


def bracket(state: State, context: Context) -> Step:
    """Step out along each axis of the valley, both ways, to where the target should clearly have risen.

    Where the points span too little for any slope to show through the noise, the model is only its prior.
    """
    noise = state.noise
    assert noise.smoother is not None
    directions, widths, _ = np.linalg.svd(noise.smoother.spread)
    axes = (directions * widths).T
    noise.strides, noise.n_strides = _FIRST_STRIDE * np.vstack([axes, -axes]), 0
    noise.has_bracketed = True
    return _stride(noise, context)


def extend_bracket(state: State, context: Context) -> Step:
    """Lengthen the strides that showed no rise, and widen the valley to take them in."""
    noise, smoother = state.noise, state.noise.smoother
    assert smoother is not None
    heights = heights_of(context.data.y[-len(noise.strides) :], smoother.best.fval, smoother.trend.noise_sd)
    level = noise.strides[heights < _RISE]
    if len(level):
        smoother.widen(level / _FIRST_STRIDE)
        _reset_effort(noise, context)
    noise.strides, noise.n_strides = _STRIDE_GROWTH * level, noise.n_strides + 1
    return _stride(noise, context) if noise.n_strides < _MAX_STRIDES else Step("smooth")


PHASES = {
    phase.__name__: phase for phase in (measure_noise, read_replicates, smooth, bracket, extend_bracket)
}


def _stride(noise: NoisyState, context: Context) -> Step:
    """Evaluate the ends of the strides, and drop those that a bound has left too short to show a rise."""
    assert noise.smoother is not None
    centre = noise.smoother.best.u
    ends = [context.unknown(context.domain.feasible(centre + stride[None])) for stride in noise.strides]
    points = np.vstack([context.nothing, *ends])
    in_frame = np.linalg.solve(noise.smoother.spread, (points - centre).T)
    points = points[np.sum(in_frame**2, axis=0) / 2 > _RISE]
    noise.strides = points - centre
    return Step("extend_bracket", points) if len(points) else Step("smooth")


def update_estimate(state: State, context: Context) -> tuple[Array, bool]:
    """Update the estimate of the minimum. Return the next batch, and whether the run could stop."""
    noise = state.noise
    if noise.smoother is None:
        noise_sd = noise.noise_sd or context.supplied_sd or context.settings.noise_size or context.tol_fun
        noise.smoother = Smoother.start(context, noise_sd)
        noise.first_value, noise.has_bracketed = noise.smoother.best.fval, False
        _reset_effort(noise, context)
    smoother, n_spent = noise.smoother, context.n_rows - noise.n_uncounted
    n = context.whole_batches(max(_LEAST_BATCH, int(_BATCH_SHARE * n_spent)))
    points, regret = smoother.step(context, n)
    noise.noise_sd = smoother.trend.noise_sd
    method, action = "Incremental search (smoothing GP)", "Train" * (smoother.n_trained == context.n_rows)
    context.history.append(
        Iteration(smoother.best, context.n_rows, smoother.size, method, action, smoother.trend)
    )
    return points, smoother.is_settled(context) and is_small(regret, noise.noise_sd, n_spent, context)


def _reset_effort(noise: NoisyState, context: Context) -> None:
    """Discount the evaluations so far, which were spent on other ground than the valley now at hand."""
    noise.n_uncounted = max(context.n_rows - _COUNTED_PER_AXIS * context.D, 0)


def is_small(regret: float, noise_sd: float, n_spent: int, context: Context) -> bool:
    """Unless the user has set ``tol_fun``, the longer the run, the more a further gain must be worth."""
    effort = n_spent / (_USUAL_EFFORT + _USUAL_EFFORT_PER_AXIS * context.D)
    if regret * noise_sd < context.tol_fun and effort > _LEAST_EFFORT / 2:
        return True
    return context.settings.tol_fun is None and effort > _LEAST_EFFORT and regret < _REGRET * effort**3
