"""The one loop of a run: decide whether to stop, and if not, run the next phase."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pybads.engine import descent, design, noisy, restart, review
from pybads.engine.basins import Ending
from pybads.engine.noise_test import NoiseTest
from pybads.engine.progress import State
from pybads.engine.state import Context, Estimate, Iteration, Settings, Step, Stop
from pybads.engine.stopping import stop_reason
from pybads.search import Domain

_OWN_PHASES = (
    *(design.design, design.extend_design, design.begin),
    *(descent.search, descent.resize_region, descent.confirm, descent.plan_poll, descent.poll),
    *(restart.end_descent, descent.plan_coarse_poll, review.review),
    *(restart.choose_restart, restart.restart, restart.descend_again),
)
PHASES: dict[str, Callable[[State, Context], Step]] = {
    **{phase.__name__: phase for phase in _OWN_PHASES},
    **noisy.PHASES,
}
_OPENING = ("design", "extend_design", "begin")


@record("pybads.Engine")
@dataclass(eq=False)
class Engine:
    """BADS. Before it is asked for points, it must be given its domain with :meth:`confine_to`."""

    state: State
    settings: Settings
    rng: np.random.Generator
    data: Evaluations | None = None
    history: list[Iteration] = field(default_factory=list)
    stop: Stop | None = None
    n_final: int = 0
    """How many of the last rows are final samples at the solution."""
    domain: Domain = field(init=False)
    """It holds the user's functions, and so is not stored."""

    @classmethod
    def start(
        cls, u0: Array, settings: Settings, rng: np.random.Generator, earlier: Sequence[Ending] | None = None
    ) -> Engine:
        """Return an engine that has seen nothing. With ``earlier`` descents, even none, it makes just one."""
        return cls(State.start(u0, NoiseTest(settings.noisy), earlier), settings, rng)

    def confine_to(self, domain: Domain) -> None:
        """Say where the search may go."""
        self.domain = domain

    def tell(self, data: Evaluations) -> None:
        """Take all evaluations so far."""
        self.data, was_noisy = data, self.noisy
        self.state.noise_test.read(data)
        if self.noisy and not was_noisy:
            self.search_afresh()

    def ask(self, n_workers: int, n_left: int) -> Array:
        """Return the next batch, or none once the run has ended."""
        state, n_spare = self.state, n_left - self._n_reserved(n_left)
        was_at_limit = self.stop in ("max_fun_evals", "max_iter")
        if was_at_limit and stop_reason(state, self._context(n_workers), n_spare) is None:
            self.stop, self.n_final = None, 0
        if self.stop is None and n_spare and state.phase not in _OPENING:
            replicates = state.noise_test.further_points(state.u0, self._context(n_workers))
            if len(replicates):
                return replicates[:n_spare]
        while self.stop is None:
            context = self._context(n_workers)
            self.stop = stop_reason(state, context, n_spare)
            if self.stop is None:
                step = PHASES[state.phase](state, context)
                state.phase = step.phase
                if step.points is not None and len(step.points):
                    return step.points[:n_spare]
        return self._final_samples(self._context(n_workers), n_left)

    def search_afresh(self) -> None:
        """Forget all but the evaluations and whether they are noisy, and search on from them."""
        old = self.state
        self.state = State.start(old.u0, old.noise_test)
        self.state.phase = old.phase if old.phase in _OPENING else "begin"
        self.stop, self.n_final = None, 0

    def stop_early(self) -> None:
        """End the search at the user's wish. A noisy run still takes its final samples."""
        self.stop = "callback"

    def reload(self, settings: Settings, history: list[Iteration]) -> None:
        """Take the settings of a loaded run, and its history if this engine has none of its own."""
        if settings.noise_final_samples != self.settings.noise_final_samples:
            self.n_final = 0
        self.settings, self.history = settings, self.history or history

    def estimate(self, data: Evaluations) -> Estimate:
        """Return the best guess at the minimum, given evaluations that may be ahead of the engine's."""
        if self.state.noise.smoother is not None:
            return self.state.noise.smoother.best
        row = int(np.nanargmin(data.y))
        sd = self.noise_sd if np.isnan(data.sd[row]) else data.sd[row]
        return Estimate(data.U[row], float(data.y[row]), float(sd) if self.noisy else 0.0)

    @property
    def u0(self) -> Array:
        """The start."""
        return self.state.u0

    @property
    def noisy(self) -> bool | None:
        """Whether the target is noisy; ``None`` until that has been tested."""
        return self.state.noise_test.noisy

    @property
    def noise_sd(self) -> float:
        """The SD of the noise near the minimum: 0 if there is none, NaN while unknown."""
        if self.noisy is False:
            return 0.0
        return self.state.noise.noise_sd or self.settings.noise_size or np.nan

    def _context(self, n_workers: int) -> Context:
        assert self.data is not None
        tol_fun = self.state.tol_fun
        return Context(self.data, self.domain, self.settings, self.rng, self.history, tol_fun, n_workers)

    def _n_reserved(self, n_left: int) -> int:
        """The final samples may take a third of the budget."""
        if not self.noisy or self.data is None:
            return 0
        wanted = self.settings.noise_final_samples
        if wanted == 1 and np.isnan(self.data.sd).all():
            wanted = 2  # One value has no standard error.
        return min(wanted, n_left, (len(self.data.y) + n_left) // 3)

    def _final_samples(self, context: Context, n_left: int) -> Array:
        """Return the replicates of the solution with which a noisy run ends, if they are still to come."""
        if self.n_final or np.isnan(context.data.y).all():
            return context.nothing
        if not self.history:  # The budget ran out during the design.
            context.report(1.0, "Initial mesh", "Initial points")
        if not self.noisy:
            return context.nothing
        if self.history[-1].n_rows < context.n_rows and context.n_rows > context.D + 2:
            noisy.update_estimate(self.state, context)
        self.n_final = self._n_reserved(n_left)
        return np.tile(self.estimate(context.data).u, (self.n_final, 1))
