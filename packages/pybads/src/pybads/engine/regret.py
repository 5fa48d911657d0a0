"""What may be lost by returning the model's minimum, and the evaluations that most reduce that loss.

The loss, in noise SDs, has two sources:

- With the frame's unit curvature, an error ``g`` in the *slope* at the minimum costs ``|g|**2 / 2``. Points
  at the minimum say little about that slope: it is best measured from the valley's sides.
- A *contender* elsewhere, as further along a curved valley, may in truth be lower.
"""

import numpy as np
from scipy.special import ndtr

from gpcore.posterior import Lookahead
from gpcore.types import Array
from pybads.engine.valley import Valley

_PROBE = 0.5  # The slope is a central difference over this distance each way, in the frame.


def choose_batch(
    valley: Valley, minimum: Array, candidates: Array, n: int, supplied_var: float
) -> tuple[Array, float]:
    """Return up to ``n`` of the candidates, and the regret expected from the slope."""
    D, axes = len(minimum), _PROBE * valley.spread.T
    probes = np.clip(minimum + np.vstack([axes, -axes]), valley.domain.lower, valley.domain.upper)
    m = 1 + 2 * D
    ahead = Lookahead(valley.posterior, np.vstack([minimum, probes, candidates]), n_watched=m)
    slopes = np.hstack([np.zeros((D, 1)), np.eye(D), -np.eye(D)]) / (2 * _PROBE)
    slope_regret = float(np.trace(slopes @ ahead.covariance[:, :m] @ slopes.T) / 2)
    contender_regret = float(_expected_improvements(ahead)[m:].max(initial=0))

    noise_var, chosen = valley.posterior.model.total_noise_var(supplied_var), []
    for i in range(n if len(candidates) else 0):
        if i < n / 2 and contender_regret > slope_regret:
            gains = _expected_improvements(ahead)
        else:
            gains = np.sum((slopes @ ahead.covariance) ** 2, axis=0) / (ahead.variance + noise_var)
        chosen.append(int(gains[m:].argmax()))
        ahead.observe(m + chosen[-1], supplied_var)
    return candidates[chosen], slope_regret


def _expected_improvements(ahead: Lookahead) -> Array:
    """Return by how much each point is expected to lie below the first, counting only the times it does."""
    variance = ahead.variance + ahead.variance[0] - 2 * ahead.covariance[0]
    sd = np.sqrt(np.maximum(variance, 1e-12))
    z = (ahead.mean[0] - ahead.mean) / sd
    return sd * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) + z * ndtr(z))
