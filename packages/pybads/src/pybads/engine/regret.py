"""What may be lost by returning the model's minimum, and the evaluations that most reduce that loss.

With the frame's unit curvature, an error ``g`` in the slope at the minimum costs ``|g|**2 / 2`` noise SDs.
So the expected regret is half the trace of the slope's covariance. Points at the minimum say little about
that slope: it is best measured from the valley's sides.
"""

import numpy as np

from gpcore.posterior import Lookahead
from gpcore.types import Array
from pybads.engine.valley import Valley

_PROBE = 0.5  # The slope is a central difference over this distance each way, in the frame.


def choose_batch(
    valley: Valley, minimum: Array, candidates: Array, n: int, supplied_var: float
) -> tuple[Array, float]:
    """Return up to ``n`` of the candidates, and the expected regret if the run stopped now."""
    D, axes = len(minimum), _PROBE * valley.spread.T
    probes = np.clip(minimum + np.vstack([axes, -axes]), valley.domain.lower, valley.domain.upper)
    ahead = Lookahead(valley.posterior, np.vstack([probes, candidates]), n_watched=2 * D)
    slopes = np.hstack([np.eye(D), -np.eye(D)]) / (2 * _PROBE)
    regret = float(np.trace(slopes @ ahead.covariance[:, : 2 * D] @ slopes.T) / 2)

    noise_var, chosen = valley.posterior.model.total_noise_var(supplied_var), []
    for _ in range(n if len(candidates) else 0):
        gains = np.sum((slopes @ ahead.covariance) ** 2, axis=0) / (ahead.variance + noise_var)
        chosen.append(int(gains[2 * D :].argmax()))
        ahead.observe(2 * D + chosen[-1], supplied_var)
    return candidates[chosen], regret
