"""The target as a solver sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.problems.types import Array, Function, Noise, ProblemBox


class Meter:
    """Adds a problem's noise, keeps the true values, and tells the solver's time from the target's."""

    def __init__(
        self, fun: Function, box: ProblemBox, noise: Noise, seed: int, minimum: float = np.inf
    ) -> None:
        self.fun, self.box, self.noise, self.minimum = fun, box, noise, minimum
        self.rng = np.random.default_rng([seed, 99])
        self.values: list[float] = []
        self._started, self._target_seconds = time.process_time(), 0.0

    def __call__(self, x: Array) -> float | tuple[float, float]:
        start, x = time.process_time(), np.ravel(x)
        if np.any(x < self.box.lb) or np.any(x > self.box.ub):
            raise ValueError(f"evaluated outside the hard bounds, at {x}")
        value = float(self.fun(x))
        self.values.append(value)
        sd = self.noise.sd_at(x, value - self.minimum, self.box)
        observed, sd = self.noise.observe(value, sd, self.rng)
        self._target_seconds += time.process_time() - start
        return (observed, sd) if self.noise.reported else observed

    def solver_seconds(self) -> float:
        """Return the CPU time spent outside the target since this meter was made."""
        return time.process_time() - self._started - self._target_seconds


@dataclass
class Counted:
    """A log-likelihood that counts its calls."""

    fun: Callable[..., Any]
    n_calls: int = 0

    def __call__(self, p: object, data: object) -> Any:
        self.n_calls += 1
        return self.fun(p, data)

    def cost_of(self, call: Callable[[], object]) -> str:
        """Return the evaluations and the seconds that a call takes."""
        n_before, start = self.n_calls, time.perf_counter()
        call()
        return f"{self.n_calls - n_before:,} in {time.perf_counter() - start:.2f} s"
