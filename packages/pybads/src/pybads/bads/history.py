"""Each iteration of a run as users read it: in their coordinates, with its GP rebuilt on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import EvaluationLog, Evaluations
from gpcore.blackbox.log import history_column
from gpcore.types import Array
from pybads.bads.coordinates import Coordinates
from pybads.engine import Iteration
from pybads.engine.trend import Trend, robust_posterior
from pybads.search import Domain, LocalShape, TrustRegion

type OptimState = dict[str, Array | float]


@dataclass(frozen=True, eq=False)
class IterationModel:
    """The GP of one iteration, in internal coordinates."""

    step: Iteration
    data: Evaluations
    domain: Domain

    @cached_property
    def _data(self) -> Evaluations:
        return self.data[: self.step.n_rows]

    @property
    def X(self) -> Array:
        """The points evaluated by then, shape (n, D)."""
        return self._data.U.copy()

    @property
    def y(self) -> Array:
        """Their values, shape (n, 1)."""
        return self._data.y[:, None].copy()

    def predict(self, U: ArrayLike) -> tuple[Array, Array]:
        """Return the mean and the variance of the target, each of shape (m, 1)."""
        mean, sd = self.mean_and_sd(U)
        return mean[:, None], sd[:, None] ** 2

    def mean_and_sd(self, U: ArrayLike) -> tuple[Array, Array]:
        """Return the mean and the SD, each of shape (m,). In extreme units a variance would overflow."""
        data, fitted, centre = self._data, self.step.surrogate, self.step.best.u
        V = self.domain.offsets(np.reshape(U, (-1, len(centre))), centre)
        if isinstance(fitted, Trend):
            heights, _ = fitted.split(data, centre, self.domain)
            return fitted.predict(robust_posterior(fitted.model, heights), centre + V)
        shape = fitted if isinstance(fitted, LocalShape) else TrustRegion.start(len(centre)).shape
        around = TrustRegion(shape, n_learned=len(data.y)).fit(data.U, data.y, self.domain)
        warped, variance = around.model.posterior.predict(V)
        gap = around.model.gap(warped)
        return around.value + gap, around.model.gap(warped + np.sqrt(variance)) - gap


@dataclass(frozen=True, eq=False)
class RunView:
    """A run's log, with ``data`` as the engine sees it."""

    log: EvaluationLog
    data: Evaluations
    coordinates: Coordinates

    def table(self, history: list[Iteration]) -> dict[str, Array]:
        """Return a column for each quantity. A noisy run's values are those of its last model."""
        steps, domain = history[1:], self.coordinates.domain()
        models = [IterationModel(step, self.data, domain) for step in steps]
        rows = [self.describe(i, step) for i, step in enumerate(steps)]
        if steps and isinstance(steps[-1].surrogate, Trend):
            means, sds = models[-1].mean_and_sd([step.best.u for step in steps])
            for row, mean, sd in zip(rows, means, sds, strict=True):
                row.update(fval=float(mean), fsd=float(sd))
        keys = ("iter", "x", "u", "fval", "fsd", "yval", "mesh_size", "func_count")
        columns = {key: history_column([row[key] for row in rows]) for key in keys}
        return columns | {"gp": history_column(models)}

    def describe(self, index: int, step: Iteration) -> OptimState:
        """Return the state after an iteration. ``yval`` is the value observed nearest to ``x``."""
        data, u = self.data[: step.n_rows], step.best.u
        distances = np.abs(data.U - u).max(axis=1)
        nearest = int(np.where(np.isnan(data.y), np.inf, distances).argmin())
        return {
            "iter": index,
            "x": self.log.X[nearest].copy() if distances[nearest] == 0 else self.coordinates.to_user(u),
            "u": u.copy(),
            "fval": step.best.fval,
            "fsd": step.best.fsd,
            "yval": float(data.y[nearest]),
            "mesh_size": step.mesh_size,
            "func_count": step.n_rows - self.log.n_precomputed,
        }
