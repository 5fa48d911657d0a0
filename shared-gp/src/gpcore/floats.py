"""Arithmetic on a target's values, which may be in any units or be a penalty as large as a float can be."""

import math
from typing import overload

from gpcore.types import Array


@overload
def half_difference(a: float, b: float) -> float: ...
@overload
def half_difference(a: Array, b: Array | float) -> Array: ...
@overload
def half_difference(a: float, b: Array) -> Array: ...
def half_difference(a: Array | float, b: Array | float) -> Array | float:
    """Return ``(a - b) / 2``, which is finite for all finite arguments, as ``a - b`` is not."""
    return a / 2 - b / 2


def sample_sd(values: Array) -> float:
    """Return the sample SD, or 0 for a single value. It forms no squares, which could overflow or vanish."""
    return math.hypot(*(values - values.mean())) / math.sqrt(max(len(values) - 1, 1))
