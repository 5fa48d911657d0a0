"""A short climb from a far point, to learn whether it leads to a known mode or to a new one.

It is a quasi-Newton ascent on finite differences, whose first guess at the shape of any mode is that of the
known one. After each step it evaluates halfway to the nearest known mode, its *home*. If no valley lies
there, the climb ends at once, so a posterior with one mode pays for about one gradient.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.training_set import bulk_depth

_DIFFERENCE = 0.2  # The finite differences of an exact target, in SDs of the known mode.
_DIFFERENCE_PER_NOISE = 2.0  # Noise lengthens them by this many for each unit of its SD.
_LONGEST_STEP = 1.5  # In any variable, where the plausible box has width 2.
_STEP_SHARES = ((1.0, 0.35), (0.1, 0.02))  # Of the full step: those tried first, and those if both fail.
_MAX_STEPS = 12
_STEPS_TO_CLOSE = 25  # A climb ends if, at its latest pace, it would need more steps to reach the top.


@dataclass(frozen=True, eq=False)
class Goal:
    """What a climb measures itself against."""

    top: float
    """The highest value known."""
    homes: Array
    """(m, D): the centres of the known modes, and of their images."""
    covariance: Array
    """That of the mode which was found last."""
    noise_sd: float
    patience: int
    """The number of steps before the first look for a valley."""


@record("pyvbmc.Climb")
@dataclass(frozen=True, eq=False)
class Climb:
    """The state of one climb. ``asked`` holds the points whose values it needs next."""

    first_row: int
    point: Array
    value: float
    covariance: Array
    """The estimate of the inverse Hessian."""
    asked: Array
    stage: Literal["gradient", "step", "short step", "valley", "home", "top"] = "gradient"
    """It has ended in a known mode at ``"home"``, and wherever it stopped rising at ``"top"``."""
    gradient: Array | None = None
    """At the point before the last step, until it is measured again."""
    step: Array | None = None
    n_steps: int = 0
    is_spent: bool = False
    """Whether it is high enough, or has taken too long, to take another step."""

    @classmethod
    def start(cls, log: Evaluations, row: int, goal: Goal) -> Climb:
        """Return a climb from a row of the log, which is about to measure its first gradient."""
        return cls(row, log.U[row], float(log.y[row]), goal.covariance, _around(log.U[row], goal))

    def tell(self, seen: Evaluations, goal: Goal) -> Climb:
        """Return the climb after it has seen the values at the points that it asked for."""
        if self.stage == "gradient":
            return self._aimed(seen[np.isfinite(seen.y)], goal)
        if self.stage == "valley":
            # A dip that stays within the bulk parts nothing: one surrogate can follow it.
            if seen.y[0] > min(self.value, goal.top - bulk_depth(len(self.point))):
                return self._ended("home")
            if self.is_spent:
                return self._ended("top")
            return replace(self, stage="gradient", asked=_around(self.point, goal))
        return self._moved(seen, goal)

    def _aimed(self, seen: Evaluations, goal: Goal) -> Climb:
        root = np.linalg.cholesky(goal.covariance)
        offsets = np.linalg.solve(root, (seen.U - self.point).T).T
        rises = np.maximum(seen.y, self.value - 1e100) - self.value
        gradient = np.linalg.solve(root.T, np.linalg.lstsq(offsets, rises, rcond=1e-6)[0])
        covariance = self.covariance
        if self.step is not None and self.gradient is not None:
            covariance = _bfgs(covariance, self.step, self.gradient - gradient)
        slope = gradient @ covariance @ gradient
        if not slope > 0:
            return self._ended("top")
        # The step to the peak of a parabola that is as high as the known modes, or a little higher than here.
        step = 2 * max(goal.top - self.value, 1.0) / slope * covariance @ gradient
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        asked = self.point + np.outer(_STEP_SHARES[0], step)
        return replace(self, covariance=covariance, gradient=gradient, step=step, stage="step", asked=asked)

    def _moved(self, seen: Evaluations, goal: Goal) -> Climb:
        values = np.where(np.isfinite(seen.y), seen.y, -np.inf)
        point, value = seen.U[values.argmax()], float(values.max())
        if value <= self.value:
            if self.stage == "short step" or self.step is None:
                return self._ended("top")
            return replace(self, stage="short step", asked=self.point + np.outer(_STEP_SHARES[1], self.step))
        moved = replace(self, point=point, value=value, step=point - self.point, n_steps=self.n_steps + 1)
        depth = goal.top - value
        if depth > _STEPS_TO_CLOSE * (value - self.value) + bulk_depth(len(point)):
            return moved._ended("top")
        moved = replace(moved, is_spent=depth < len(point) or moved.n_steps == _MAX_STEPS)
        if moved.n_steps < goal.patience and not moved.is_spent:
            return replace(moved, stage="gradient", asked=_around(point, goal))
        home = goal.homes[np.linalg.norm(goal.homes - point, axis=1).argmin()]
        return replace(moved, stage="valley", asked=(point + home)[None] / 2)

    def _ended(self, where: Literal["home", "top"]) -> Climb:
        return replace(self, stage=where, asked=self.asked[:0])


def _around(point: Array, goal: Goal) -> Array:
    """Return the points (D, D) of the finite differences."""
    return (
        point + (_DIFFERENCE + _DIFFERENCE_PER_NOISE * goal.noise_sd) * np.linalg.cholesky(goal.covariance).T
    )


def _bfgs(covariance: Array, step: Array, change: Array) -> Array:
    """Return the inverse Hessian after a step over which the gradient fell by ``change``."""
    curvature = step @ change
    if not curvature > 0:
        return covariance
    projection = np.eye(len(step)) - np.outer(step, change) / curvature
    scaled = covariance * curvature / (change @ covariance @ change)
    return projection @ scaled @ projection.T + np.outer(step, step) / curvature
