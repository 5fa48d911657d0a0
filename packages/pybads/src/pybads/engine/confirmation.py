"""The test that ends a descent."""

from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.search import Neighbourhood

_LENGTHS = np.geomspace(1e-8, 0.5, 32)  # The steps from which a confirmation chooses.


@record("pybads.Confirmation")
@dataclass(frozen=True, eq=False)
class Confirmation:
    """A test of the model's claim that nothing is left to gain.

    It takes one step along each principal direction, and one off each active bound, just long enough
    for a predicted rise of twice the tolerance. A slope that matters would then upset the prediction.
    """

    points: Array
    value: float
    rises: Array

    @classmethod
    def plan(cls, around: Neighbourhood, tol_fun: float, rng: np.random.Generator) -> "Confirmation":
        """Choose the points, and predict how much higher than the best they are."""
        D, model = len(around.centre), around.model
        level = model.gap(model.posterior.mean(np.zeros((1, D))))
        steps, rises = [], []
        for ladder in _ladders(around, rng):
            V = around.feasible(ladder)
            V = V if np.any(V) else around.feasible(-ladder)
            if len(V):
                predicted = model.gap(model.posterior.mean(V)) - level
                rung = int(np.argmax(np.append(np.abs(predicted[:-1]) > 2 * tol_fun, True)))
                if around.is_new(V[rung]):
                    steps.append(V[rung])
                    rises.append(predicted[rung])
        return cls(around.points(np.reshape(steps, (-1, D))), around.value, np.array(rises))

    def holds(self, y: Array, tol_fun: float) -> bool:
        """Return whether the values at the points are no gain, and close to those predicted."""
        if len(y) < len(self.rises):
            return False
        rises = y[: len(self.rises)] - self.value
        with np.errstate(over="ignore"):
            close = np.abs(rises - self.rises) < np.maximum(2 * tol_fun, np.abs(self.rises))
        return bool(np.all(close & (rises > -tol_fun)))


def _ladders(around: Neighbourhood, rng: np.random.Generator) -> list[Array]:
    """Return, for each direction to be tested, offsets along it of growing length."""
    D = len(around.centre)
    grid = np.zeros(D) if around.domain.grid is None else around.domain.grid
    sides = around.bound_sides(np.zeros(D)) * (grid == 0)
    face = around.face((sides != 0) | (grid > 0))
    hessian = around.model.gradient_and_hessian(np.zeros(D))[1]
    principal = (face @ np.linalg.eigh(face.T @ hessian @ face)[1]).T @ around.from_round
    principal *= rng.choice([-1, 1], (len(principal), 1)) / np.linalg.norm(principal, axis=1, keepdims=True)
    directions = [*principal, *np.diag(-sides)[sides != 0]]
    return [*(_LENGTHS[:, None] * direction for direction in directions), *around.domain.grid_steps[:, None]]
