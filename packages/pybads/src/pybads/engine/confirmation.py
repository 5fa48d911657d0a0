"""The test that ends a descent: is the target as steep around the best point as the model believes?

A model can be sure that nothing is left to gain only because it has never looked far along a shallow ridge.
So the test steps along the softest directions, as far as it takes for a predicted rise well above the
tolerance, and up to the bounds. A slope, or a ridge that is flatter than was thought, then fails to rise.

A step that misses the line of a ridge rises all the same. It also corrects the model's idea of that line,
so a second test follows: one step along the corrected line, the other way.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.search import Neighbourhood

_RISE = 40  # The rise that each step is chosen for, in tolerances.
# The share of its predicted rise that the softest step must show. A step that misses the line of a ridge
# by a little already shows half.
_LEAST_SHARE = 0.85
_MOST_FACTOR = 2.0  # A step that rises this many times too far shows that the model is wrong, as at a kink.
_LENGTHS = np.geomspace(1e-8, 2, 48)  # The steps to choose from, up to the width of the plausible box.


@record("pybads.engine.Confirmation")
@dataclass(frozen=True, eq=False)
class Confirmation:
    """Points (m, D) around the best, softest first, with their predicted rises and their round distances."""

    points: Array
    value: float
    rises: Array
    lengths: Array
    softest_step: Array | None = None

    @classmethod
    def plan(
        cls,
        around: Neighbourhood,
        tolerance: float,
        rng: np.random.Generator,
        passed_step: Array | None = None,
    ) -> Confirmation:
        """Choose a point in each direction to be tested. There may be none that is new.

        After a first test has passed, only the softest direction is tested, against that ``passed_step``.
        """
        D, level = len(around.centre), around.model.mean_gap(np.zeros((1, len(around.centre))))
        steps, rises = [], []
        ladders = _ladders(around, rng)
        if passed_step is not None:
            ladders = [-ladder if ladder[-1] @ passed_step > 0 else ladder for ladder in ladders[:1]]
        for ladder in ladders:
            V = around.feasible(ladder)
            V = V if np.any(V) else around.feasible(-ladder)
            if len(V):
                predicted = around.model.mean_gap(V) - level
                is_far_enough = np.abs(predicted) > _RISE * tolerance
                rung = int(is_far_enough.argmax()) if is_far_enough.any() else -1
                if around.is_new(V[rung]):
                    steps.append(V[rung])
                    rises.append(predicted[rung])
        V = np.reshape(steps, (-1, D))
        return cls(
            around.points(V), around.value, np.array(rises), around.lengths(V), V[0] if len(V) else None
        )

    def holds(self, y: Array, tolerance: float) -> bool:
        """Return whether no point is a gain or far too high, and the first has risen as predicted."""
        if len(y) < len(self.rises):
            return False
        least_rises = np.full(len(self.rises), -tolerance)
        least_rises[0] = max(_LEAST_SHARE * self.rises[0] - 2 * tolerance, -tolerance)
        most_rises = _MOST_FACTOR * np.abs(self.rises) + 2 * tolerance
        y = y[: len(self.rises)]
        return bool(np.all((self.value + least_rises < y) & (y <= self.value + most_rises)))

    def longest_gain(self, y: Array) -> float:
        """Return the length of the longest step that went down, or 0."""
        n = min(len(y), len(self.lengths))
        return float(self.lengths[:n][y[:n] < self.value].max(initial=0))


def _ladders(around: Neighbourhood, rng: np.random.Generator) -> list[Array]:
    """Return offsets of growing length along each direction to be tested.

    Those are the softer half of the principal directions, the way off each active bound, and each
    discrete variable's two neighbours.
    """
    D = len(around.centre)
    grid = np.zeros(D) if around.domain.grid is None else around.domain.grid
    sides = around.bound_sides(np.zeros(D)) * (grid == 0)
    face = around.face((sides != 0) | (grid > 0))
    curvatures, axes = np.linalg.eigh(face.T @ around.model.gradient_and_hessian(np.zeros(D))[1] @ face)
    principal = (face @ axes).T @ around.shape.from_round
    norms = np.linalg.norm(principal, axis=1)
    softest = np.argsort(curvatures / norms**2)[: math.ceil(len(norms) / 2)]
    principal *= (rng.choice([-1, 1], len(norms)) / norms)[:, None]
    directions = [*principal[softest], *np.diag(-sides)[sides != 0]]
    return [*(_LENGTHS[:, None] * direction for direction in directions), *around.domain.grid_steps[:, None]]
