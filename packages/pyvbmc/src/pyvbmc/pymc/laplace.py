"""A start and a plausible box from a few gradients: a mode search, and the curvature where it ends."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from gpcore.types import Array
from pyvbmc.parameter_transformer import ParameterTransformer

BOX_SDS = 2.0  # Half the width of the box, in posterior SDs.
MAX_DISTANCE = 3.0  # In posterior SDs: the curvature at a point further from the mode is not trusted.
STEP = 1e-5  # Of the finite differences of the gradient.


class _BudgetSpent(Exception):
    pass


@dataclass
class LaplaceFit:
    """The log joint in the coordinates of ``transformer``, with a record of its evaluations."""

    value_and_gradient: Callable[[Array], tuple[float, Array]]
    transformer: ParameterTransformer
    X: list[Array] = field(default_factory=list)
    y: list[float] = field(default_factory=list)
    seen: dict[bytes, tuple[float, Array]] = field(default_factory=dict)

    def loss(self, u: Array) -> tuple[float, Array]:
        """Return minus the log density of ``u``, and the gradient of that."""
        if u.tobytes() not in self.seen:
            transformer, x = self.transformer, self.transformer.inverse(u)
            with np.errstate(all="ignore"):
                y, gradient = self.value_and_gradient(x)
                log_slopes = np.array([a.log_slope(v)[0] for a, v in zip(transformer.axes, u, strict=True)])
                gradient = gradient * np.exp(log_slopes) + transformer.log_jacobian_gradient(u)
            self.X.append(x)
            self.y.append(y)
            usable = np.isfinite(y) and np.isfinite(gradient).all()
            self.seen[u.tobytes()] = (-y - log_slopes.sum(), -gradient) if usable else (np.inf, 0 * u)
        return self.seen[u.tobytes()]

    def climb(self, u: Array, budget: int) -> Array:
        """Return the best point that a quasi-Newton search finds in ``budget`` evaluations."""

        def limited_loss(point: Array) -> tuple[float, Array]:
            if len(self.y) >= budget:
                raise _BudgetSpent
            return self.loss(point)

        self.loss(u)
        with suppress(_BudgetSpent), np.errstate(all="ignore"):
            minimize(limited_loss, u, jac=True, method="L-BFGS-B", options={"gtol": 1e-2, "ftol": 0})
        return np.frombuffer(min(self.seen, key=lambda key: self.seen[key][0]))

    def box_around(self, u: Array) -> Array | None:
        """Return the corners (2, D) of a box from the curvature, or ``None`` unless ``u`` is near a peak."""
        gradient = self.loss(u)[1]
        hessian = np.array([self.loss(u + step)[1] - gradient for step in STEP * np.eye(len(u))]) / STEP
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        if curvatures.min() <= 0 or np.sum((gradient @ axes) ** 2 / curvatures) > MAX_DISTANCE**2:
            return None
        sds = np.sqrt(axes**2 @ (1 / curvatures))
        # A nearly flat peak says little about the width, so the prior's own, 1, limits it.
        return self.transformer.inverse(u + BOX_SDS * np.outer([-1, 1], np.minimum(sds, 1)))
