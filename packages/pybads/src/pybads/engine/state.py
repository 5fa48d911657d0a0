"""What the phases of a run are given, and what they return and report."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pybads.search import Domain, LocalShape

type Stop = Literal["max_fun_evals", "max_iter", "tol_mesh", "tol_fun", "infeasible", "callback"]

DEFAULT_TOL_FUN = 1e-3


@record("pybads.Settings")
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that steer the search. ``None`` leaves the choice to the engine."""

    max_iter: float
    search_n_try: int
    complete_poll: bool
    accelerate_mesh: bool
    tol_mesh: float
    tol_fun: float | None
    tol_stall_iters: float | None
    noisy: bool | None
    noise_size: float | None
    noise_size_log_sd: float | None
    noise_final_samples: int


@record("pybads.Estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """A point, and the target's expected value there with its SD."""

    u: Array
    fval: float
    fsd: float = 0.0


@record("pybads.Iteration")
@dataclass(frozen=True, eq=False)
class Iteration:
    """A row of the display. The first of a run describes the initial design."""

    best: Estimate
    n_rows: int
    mesh_size: float
    method: str
    action: str = ""
    surrogate: object = None
    """The hyperparameters from which the iteration's GP can be rebuilt."""
    overflowed: bool = False
    """Whether a poll succeeded at the coarsest mesh, which cannot grow."""


@dataclass(frozen=True, eq=False)
class Step:
    """What a phase returns: the name of the next phase, and any points to evaluate before that runs."""

    phase: str
    points: Array | None = None


@dataclass(frozen=True, eq=False)
class Context:
    """The run as a phase sees it."""

    data: Evaluations
    domain: Domain
    settings: Settings
    rng: np.random.Generator
    history: list[Iteration]
    tol_fun: float
    n_workers: int

    @property
    def D(self) -> int:
        return len(self.domain.lower)

    @property
    def n_rows(self) -> int:
        return len(self.data.y)

    @property
    def nothing(self) -> Array:
        """The empty batch."""
        return np.empty((0, self.D))

    @property
    def least_noise(self) -> float:
        """A noise SD too small to matter."""
        return 1e-3 * self.tol_fun

    @property
    def supplied_sd(self) -> float | None:
        """The root mean square of the SDs that came with the lowest quarter of the values, if any did."""
        if np.isnan(self.data.sd).all():
            return None
        lowest = np.argsort(self.data.y)[: np.sum(~np.isnan(self.data.y)) // 4 + 1]
        return max(float(np.sqrt(np.mean(self.data.sd[lowest] ** 2))), self.least_noise)

    def whole_batches(self, n: float) -> int:
        """Round a number of points up, so that no worker idles."""
        return int(np.ceil(n / self.n_workers)) * self.n_workers

    def best_row(self, rows: Array | None = None) -> int:
        """Return the row of lowest value, among all or among those given."""
        rows = np.arange(self.n_rows) if rows is None else rows
        return int(rows[np.fmin(self.data.y[rows], np.inf).argmin()])

    def unknown(self, U: Array) -> Array:
        """Return the distinct points of a batch that have not been evaluated."""
        is_known = self.domain.is_known or (lambda u: False)
        distinct = {u.tobytes(): u for u in U if not is_known(u)}
        return np.reshape(list(distinct.values()), (-1, self.D))

    def report(
        self,
        mesh_size: float,
        method: str,
        action: str = "",
        shape: LocalShape | None = None,
        overflowed: bool = False,
    ) -> None:
        """End an iteration at the best point observed."""
        row = self.best_row()
        best = Estimate(self.data.U[row].copy(), float(self.data.y[row]))
        self.history.append(Iteration(best, self.n_rows, mesh_size, method, action, shape, overflowed))
