"""The effort of `Likelihood`: an estimate with a given SD, planned from pilots that are then discarded."""

from collections.abc import Callable

import numpy as np

from pyibs._allocation import Rates, allocate, plan_blindly
from pyibs._block_and_tail import Plan, Tally
from pyibs._result import Estimate
from pyibs._simulator import Sampler
from pyibs._statistic import Statistic
from pyibs._streams import Streams
from pyibs._types import Array

_SD_AIM = 0.9  # Plans aim at this share of the variance.
_PILOT_STEP = 10  # A pilot costs about this many times less than the estimate that it plans.
_LEAST_DRAWS = 500  # With fewer, a few likely responses may all match, and the SD would come out as 0.
_CAP_REPEATS = 10  # The sample cap is at least that of this many repeats.
MAX_DRAWS = 1e12  # Hours for the very fastest simulator.


def estimate_with_sd(
    streams: Streams, sampler: Sampler, weights: Array, sd_at: Callable[[float], float]
) -> Estimate:
    """Estimate the negative log-likelihood with about the SD that ``sd_at`` asks for at such a value.

    Ever larger pilots find the effort. Each is discarded, so nothing is carried from call to call.
    """
    weight = streams.by_cell(weights)

    def run(plan: Plan) -> Statistic:
        return Tally(streams, sampler, weight, np.maximum(plan.matches, _CAP_REPEATS)).complete(plan)

    pilot = run(plan_blindly(streams, streams.by_cell(2.0), 1))
    while True:
        p, sd = Rates.of(pilot).probabilities(), sd_at(float(weight @ pilot.neg_log_p()))
        plan, _ = allocate(streams, p, weight, _SD_AIM * sd**2, _LEAST_DRAWS)
        if (n_draws := plan.block.sum(dtype=float)) > MAX_DRAWS:
            raise ValueError(
                f"sd={sd:g} needs {n_draws:.0e} draws, and the limit is {MAX_DRAWS:g}. Raise sd."
            )
        if plan.block.sum() < 2 * _PILOT_STEP * pilot.b.sum():
            statistic = run(plan)
            return statistic.estimate(statistic.stream_variances())
        pilot = run(plan.scaled(streams, np.full(len(plan.block), 1 / _PILOT_STEP)))
