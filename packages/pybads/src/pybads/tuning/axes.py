"""The two kinds of axis of a search space: numbers, and unordered choices.

Each value has a *code*, an exact float: a number is its own code, and a choice has its index.
Optimizers model a *coordinate* ``u``: for a number it spans [0, 1] on the parameter's own scale, and
for a choice it is the index again.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.stats import truncnorm

from gpcore.checks import is_number
from gpcore.types import Array
from pybads.tuning.validation import ValidationError, composed

REACH = 10.0  # A normal parameter is searched up to this many SDs from its centre.
LARGEST_LOG = 700.0  # exp overflows a little beyond.


class NumberAxis:
    """Numbers in [low, high), uniform or normal on a linear or log scale, perhaps on a grid."""

    def __init__(
        self, low: float, high: float, step: float | None, log: bool, normal: tuple[float, float] | None
    ) -> None:
        self.low, self.high, self.step, self.log = float(low), float(high), step, log
        self.normal = normal  # The mean and the SD, on the axis's scale.
        self.first, self.last = self._searched_range()
        self.size = math.inf
        if step is not None:
            self._lay_grid(step)
        self._start, self._end = self._coordinate_range()

    def _searched_range(self) -> tuple[float, float]:
        first, last = self.low, math.nextafter(self.high, -math.inf)
        if self.normal is None:
            return first, last
        mean, sd = self.normal
        centre = np.clip(mean, self._scale(first), self._scale(last))
        ends = self._unscale(centre + REACH * sd * np.array([-1.0, 1.0]))
        return max(first, ends[0]), min(last, ends[1])

    def _lay_grid(self, step: float) -> None:
        self._origin = self.low if math.isfinite(self.low) else 0.0
        self._decimals = max(
            -int(Decimal(str(x)).normalize().as_tuple().exponent) for x in (self._origin, step)
        )
        lowest = math.floor((self.first - self._origin) / step)
        if self.log and self._origin == 0:
            lowest = max(lowest, 1)
        # The margin keeps out a grid point that is below `high` only by rounding.
        highest = max(math.ceil((self.last - self._origin) / step - 1e-9) - 1, lowest)
        self.first, self.last = self._grid(np.array([lowest, highest], dtype=float))
        self.size = highest - lowest + 1

    def _grid(self, k: Array) -> Array:
        """Grid points as people write them: 0.3 and not 0.30000000000000004."""
        x = self._origin + k * self.step
        return np.round(x, self._decimals) if 0 < self._decimals <= 12 else x

    def _coordinate_range(self) -> tuple[float, float]:
        start, end = self._warp(np.array([self.first, self.last]))
        if self.step is None:
            return start, end
        if self.size == 1:
            return start - 1, end + 1
        second, last_but_one = self._warp(np.array([self.first + self.step, self.last - self.step]))
        return start - (second - start) / 2, end + (end - last_but_one) / 2  # The ends get whole cells.

    def _scale(self, x: Any) -> Array:
        if not self.log:
            return x
        with np.errstate(divide="ignore"):
            return np.log(x)

    def _unscale(self, t: Array) -> Array:
        return np.exp(np.minimum(np.maximum(t, -LARGEST_LOG), LARGEST_LOG)) if self.log else t

    def _warp(self, x: Array) -> Array:
        """Nearly linear within two SDs of a normal's mean; the tails are drawn in."""
        t = self._scale(x)
        return t if self.normal is None else np.arcsinh((t - self.normal[0]) / (2 * self.normal[1]))

    def _unwarp(self, w: Array) -> Array:
        return self._unscale(w if self.normal is None else self.normal[0] + 2 * self.normal[1] * np.sinh(w))

    def _settle(self, x: Array, shift: float) -> Array:
        """The allowed number below ``x``, or with a shift of 0.5 the nearest."""
        if self.step is not None:
            x = self._grid(np.floor((x - self._origin) / self.step + shift))
        return np.minimum(np.maximum(x, self.first), self.last)

    @cached_property
    def _truncated_normal(self) -> Any:
        assert self.normal is not None
        mean, sd = self.normal
        return truncnorm((self._scale(self.low) - mean) / sd, (self._scale(self.high) - mean) / sd, mean, sd)

    def coordinates(self, codes: Array) -> Array:
        return (self._warp(codes) - self._start) / (self._end - self._start)

    def codes(self, u: Array) -> Array:
        return self._settle(self._unwarp(self._start + u * (self._end - self._start)), 0.5)

    def levels(self) -> Array:
        """The codes of the whole grid."""
        return self._settle(np.linspace(self.first, self.last, int(self.size)), 0.5)

    def quantiles(self, q: Array) -> Array:
        """Codes at the quantiles ``q`` of the initial distribution."""
        if self.normal is None:
            t = (1 - q) * self._scale(self.low) + q * self._scale(self.high)
        else:
            t = self._truncated_normal.ppf(q)
        return self._settle(self._unscale(t), 0.0)

    def pdf(self, values: Sequence[object]) -> Array:
        x = np.asarray(values, dtype=float)
        inside = (x >= self.low) & (x < self.high) & ((x > 0) | (not self.log))
        x = np.where(inside, x, self.first)
        if self.normal is None:
            density = 1 / (self._scale(self.high) - self._scale(self.low))
        else:
            density = self._truncated_normal.pdf(self._scale(x))
        return np.where(inside, density / x if self.log else density, 0.0)

    def code(self, value: Any) -> float:
        valid = is_number(value) and math.isfinite(value) and (value > 0 or not self.log)
        if not (valid and (self.low <= value < self.high or (self.normal and value == self.high))):
            raise ValidationError(f"expected a number in [{self.low}, {self.high}), got {value!r}.")
        return float(value)

    def value(self, code: float) -> object:
        whole = self.step is not None and self._decimals <= 0 and float(code).is_integer()
        return int(code) if whole else np.float64(code)


class ChoiceAxis:
    """Any objects, in no order, each with a probability."""

    def __init__(self, values: list[object], probabilities: list[float]) -> None:
        self.values = values
        # A value that is listed twice is one choice.
        codes = np.array([self.code(value) for value in values], dtype=int)
        self.probabilities = np.bincount(codes, probabilities, len(values)) / sum(probabilities)
        self._allowed = np.flatnonzero(self.probabilities)
        self.size = len(self._allowed)

    def coordinates(self, codes: Array) -> Array:
        return codes

    def codes(self, u: Array) -> Array:
        return u

    def levels(self) -> Array:
        return self._allowed.astype(float)

    def quantiles(self, q: Array) -> Array:
        edges = np.cumsum(self.probabilities[self._allowed])[:-1]
        return self._allowed[np.searchsorted(edges, q, side="right")].astype(float)

    def pdf(self, values: Sequence[object]) -> Array:
        found = [self._find(value) for value in values]
        return np.array([0.0 if i is None else self.probabilities[i] for i in found])

    def _find(self, value: object) -> int | None:
        """Among equal values, such as 1, 1.0 and True, the one of the same type wins."""
        equal = [i for i, known in enumerate(self.values) if _equal(known, value)]
        return min(equal, key=lambda i: type(self.values[i]) is not type(value), default=None)

    def code(self, value: object) -> float:
        index = self._find(value)
        if index is None:
            raise ValidationError(f"expected one of {self.values!r:.200}, got {value!r}.")
        return float(index)

    def value(self, code: float) -> object:
        return self.values[int(code)]


def _equal(a: Any, b: Any) -> bool:
    """Equality that also holds between a tuple, the list that JSON makes of it, and an array."""
    if a is b:
        return True
    a, b = (x.tolist() if hasattr(x, "tolist") else x for x in (a, b))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_equal, a, b, strict=True))
    return bool(composed(a) == composed(b))
