"""Telling failures and penalties from the target's own values.

Such values say where not to go, and nothing about the function elsewhere. So they are kept out of the GP.
This test reads the values alone, and so is cheap enough for every step of a search.
"""

import numpy as np

from gpcore.floats import half_difference
from gpcore.types import Array

_LEAST_RANGE = 10  # Values below a jump are taken to span at least this, as a log-likelihood's do.
_FLAT_JUMP = 10  # A penalty that is repeated lies this many times higher than all the rest,
_SHEER_JUMP = 1e5  # and one that varies, this many times.
_LEVEL = 0.99  # Penalties count as equal within this ratio.


def behind_wall(y: Array) -> Array:
    """Return which values are failures, or penalties: far above all the rest, with nothing in between."""
    failed = ~np.isfinite(y)
    levels, counts = np.unique(y[~failed], return_counts=True)
    if len(levels) < 2:
        return failed
    gaps = half_difference(levels, levels[0])
    shortfall = np.maximum(gaps[:-1], _LEAST_RANGE) / np.maximum(gaps[1:], 1)
    # A jump must be steep to count, since in huge units ordinary values are far apart too.
    rest_is_level = gaps[1:] > _LEVEL * gaps[-1]
    several_below, several_above = np.arange(len(levels) - 1) >= 2, counts.sum() - counts.cumsum()[:-1] >= 2
    to_flat_penalty = rest_is_level & several_above & (shortfall < 1 / _FLAT_JUMP)
    to_varying_penalty = several_below & (shortfall < 1 / _SHEER_JUMP)
    jumps = to_flat_penalty | to_varying_penalty
    return failed | (y >= levels[1:][jumps.argmax()]) if jumps.any() else failed
