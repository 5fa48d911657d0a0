"""The search of a noisy target.

While gains dwarf the noise, it descends as for a deterministic target. Then it smooths: it fits a GP to
the whole basin, evaluates where that best locates the minimum, and stops when little is left to gain.
"""

import numpy as np

from gpcore.types import Array
from pybads.engine.descent import begin_descent
from pybads.engine.noise_test import values_at
from pybads.engine.noisy_state import NoisyState
from pybads.engine.outlook import Outlook
from pybads.engine.progress import State
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context, Iteration, Step

# Values are in noise SDs.
_N_REPEATS = 3
_DESCENT_SPAN = 20.0  # A descent comes first if the median value lies this far above the least.
_NEW_SLOPE = 10.0  # Smoothing that gains this much has found a slope, which a descent follows faster.
_STEADY = 0.5  # The most that the estimate may change in a calm iteration.
_GROWTH = 1 / 12  # A batch's share of the evaluations so far.
_REGRET = 0.07  # What is accepted after the usual effort, of 30 D + 65 evaluations.
_LEAST_EFFORT = 0.55  # Before it, the model's own regret is not believed.


def measure_noise(state: State, context: Context) -> Step:
    """Guess the noise SD. Then descend if gains dwarf it, and otherwise smooth."""
    noise = state.noise
    noise.noise_sd = _first_noise_sd(noise, context)
    if noise.noise_sd is None:
        noise.has_repeated = True
        best = context.data.U[context.best_row()]
        return Step("measure_noise", np.tile(best, (context.whole_batches(_N_REPEATS), 1)))
    y = context.distinct_values(np.arange(context.n_rows))
    if len(y) > 1 and y[len(y) // 2] < y[0] + _DESCENT_SPAN * noise.noise_sd:
        return Step("smooth")
    return begin_descent(state, context)


def smooth(state: State, context: Context) -> Step:
    """Evaluate a batch that helps to locate the minimum, until little is left to gain."""
    noise = state.noise
    if noise.smoother is not None:
        noise_sd = max(noise.smoother.bowl.noise_sd, noise.smoother.noise_guess)
        if np.nanmin(context.data.y) < noise.first_value - _NEW_SLOPE * noise_sd:
            return _descend_again(state, context)
    points, is_calm = update_estimate(state, context)
    noise.n_calm = noise.n_calm + 1 if is_calm else 0
    if len(points) and noise.n_calm < (context.settings.tol_stall_iters or 2):
        return Step("smooth", points)
    assert noise.smoother is not None
    noise.outlook = Outlook.start(noise.smoother, context)
    return Step("look_out")


def look_out(state: State, context: Context) -> Step:
    """Step outwards on each side where the target has not been seen to rise."""
    noise = state.noise
    assert noise.outlook is not None
    assert noise.smoother is not None
    if len(points := noise.outlook.points(noise.smoother, context)):
        return Step("judge_outlook", points)
    if noise.outlook.has_widened and not noise.has_resumed:
        noise.has_resumed, noise.n_calm, noise.n_uncounted = True, 0, _uncounted(context)
        return Step("smooth")
    return Step("done")


def judge_outlook(state: State, context: Context) -> Step:
    """Descend if one of those steps fell."""
    noise = state.noise
    assert noise.outlook is not None
    assert noise.smoother is not None
    has_fallen = noise.outlook.finds_fall(noise.smoother, context)
    return _descend_again(state, context) if has_fallen else Step("look_out")


PHASES = {phase.__name__: phase for phase in (measure_noise, smooth, look_out, judge_outlook)}


def update_estimate(state: State, context: Context) -> tuple[Array, bool]:
    """Update the estimate of the minimum. Return the next batch, and whether the run could stop."""
    noise = state.noise
    if noise.smoother is None:
        noise_sd = noise.noise_sd or _first_noise_sd(noise, context) or context.tol_fun
        noise.smoother = Smoother.start(context, noise_sd)
        noise.first_value, noise.n_uncounted = noise.smoother.best.fval, _uncounted(context)
    smoother, before, n_spent = noise.smoother, noise.smoother.best.fval, context.n_rows - noise.n_uncounted
    points, regret = smoother.step(context, context.whole_batches(max(4, int(_GROWTH * n_spent))))
    noise.noise_sd = smoother.bowl.noise_sd
    method, action = "Incremental search (smoothing GP)", "Train" * (smoother.n_trained == context.n_rows)
    context.history.append(
        Iteration(smoother.best, context.n_rows, smoother.size, method, action, smoother.bowl)
    )
    is_steady = smoother.is_settled(context) and abs(before - smoother.best.fval) < _STEADY * noise.noise_sd
    return points, is_steady and _is_small(regret, noise.noise_sd, n_spent, context)


def _descend_again(state: State, context: Context) -> Step:
    state.noise.smoother = None
    return begin_descent(state, context)


def _first_noise_sd(noise: NoisyState, context: Context) -> float | None:
    """Take the noise SD from the target, the user, or repeats of a point. ``None`` asks for those."""
    known, data = context.supplied_sd or context.settings.noise_size, context.data
    if known or not noise.has_repeated:
        return known
    repeats = values_at(data.U[-1], data)
    if len(repeats) > 1 and (span := np.ptp(repeats)) > 0:
        sd = span * np.std((repeats - repeats[0]) / span, ddof=1)
    else:  # The values are discrete, and tied by chance.
        sd = np.min(np.diff(np.unique(data.y[~np.isnan(data.y)])), initial=1.0) / 2
    return max(float(sd), context.least_noise)


def _uncounted(context: Context) -> int:
    return max(context.n_rows - 15 * context.D, 0)


def _is_small(regret: float, noise_sd: float, n_spent: int, context: Context) -> bool:
    """Unless the user has set ``tol_fun``, the longer the run, the more a further gain must be worth."""
    effort = n_spent / (30 * context.D + 65)
    if regret * noise_sd < context.tol_fun and effort > _LEAST_EFFORT / 2:
        return True
    return context.settings.tol_fun is None and effort > _LEAST_EFFORT and regret < _REGRET * effort**3
