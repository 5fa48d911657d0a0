"""Which parameters of an estimate lie on a bound, and which have no effect, each from a few evaluations."""

from collections.abc import Iterable

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.study.diagnostics import N_BOUND_REPEATS, NEAR_BOUND, NEAR_ENDS, moved
from gpcore.study.runner import Job
from gpcore.types import Array

BOUND_TOLERANCE = 1e-3
"""The estimate is on a bound if moving it there costs less log-likelihood than this: 0.05 standard errors."""


def bounds_reached(job: Job, best: Evaluations) -> tuple[str, ...]:
    """Return the parameters whose estimate is at a hard bound, or beside one that is just as good."""
    space, objective, x = job.problem.space, job.objective(), best.X[0]
    near = space.near_bounds(x, NEAR_BOUND["exact" if job.problem.noise == "exact" else "noisy"])
    u = space.standardized(x)
    nearest = np.where(u - space.lower < space.upper - u, space.box.lb, space.box.ub)
    score = best.y[0] + space.log_prior(x)

    def is_as_good(point: Array) -> bool:
        with np.errstate(all="ignore"):  # Many a model is singular on its bound.
            there = objective.estimate(point, N_BOUND_REPEATS)
        allowance = BOUND_TOLERANCE + 2 * np.hypot(there.sd[0], best.sd[0])
        return bool(there.y[0] + space.log_prior(point) >= score - allowance)

    return tuple(
        space.names[i]
        for i in np.flatnonzero(near)
        if x[i] == nearest[i] or (not space.integer[i] and is_as_good(moved(x, i, nearest[i])))
    )


def idle_parameters(job: Job, best: Evaluations) -> tuple[str, ...]:
    """Return the parameters that change nothing, neither at the estimate nor amid the plausible box.

    The second place matters, since a weight that is estimated as 0 idles the parameters behind it.
    """
    space, x = job.problem.space, best.X[0]
    ends = space.from_unit(np.outer(NEAR_ENDS, np.ones(len(x))))

    def value(point: Array) -> float:  # A new objective for each call gives all of them the same noise.
        return job.objective(searching=True).evaluate(point)[0]

    def idle_among(indices: Iterable[int], point: Array, here: float) -> list[int]:
        return [i for i in indices if all(value(moved(point, i, end[i])) == here for end in ends)]

    idle = idle_among(range(len(x)), x, best.y[0] if job.problem.noise == "exact" else value(x))
    if idle and len(idle) < len(x):
        # The shares differ, or two parameters that are alike could cancel.
        inside = space.from_unit(np.linspace(0.4, 0.7, len(x)))
        idle = idle_among(idle, inside, value(inside))
    return tuple(space.names[i] for i in idle)
