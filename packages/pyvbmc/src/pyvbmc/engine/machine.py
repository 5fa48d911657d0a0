"""The VBMC state machine (after Acerbi, 2018 and 2020).

Each iteration trains the surrogate on the evaluations so far, follows its posterior with particles,
measures how much has changed, and chooses the next batch. When the mode is nearly known, a search looks for
its mirror images and for other modes, and fresh draws then confirm it. Each further mode gets its own
surrogate and its own iterations.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.blackbox.log import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine import replicates, warmup
from pyvbmc.engine.acquisition import choose_batch
from pyvbmc.engine.conclusion import conclude
from pyvbmc.engine.confirmation import draws_to_confirm
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.iteration import NEARLY_STABLE, Observed, iterate, n_to_confirm, surrogate_of
from pyvbmc.engine.search import FAR, Known, Search, begin_search, mode_at, new_peak
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.territory import Mode, Symmetry, Territory, one_side
from pyvbmc.engine.training_set import bulk_depth
from pyvbmc.engine.types import EngineSettings, Solution, StopReason, VBMCIteration
from pyvbmc.mixture import GaussianMixture

_SEARCH_AFTER = 30  # Evaluations a variable. A run that takes longer may be torn between modes.
_LEAST_BATCH = 3  # Smaller batches cost time and save no evaluations.
_BATCH_DIVISOR = 14  # A later batch adds this fraction of the evaluations so far.
_NOISE_TEST_AFTER = 10  # Evaluations a variable. An easy, exact target has finished by then.


def _rounded_up(n_points: int, n_workers: int) -> int:
    """Return the least multiple of ``n_workers`` that holds the points, so that no worker idles."""
    return math.ceil(n_points / n_workers) * n_workers


@record("pyvbmc.Engine")
@dataclass(eq=False)
class VBMCEngine:
    """Asks for points and is told their values. It never calls the target."""

    settings: EngineSettings
    rng: np.random.Generator
    history: list[VBMCIteration] = field(default_factory=list)
    table: Array | None = None
    """The evaluations so far: the point, then the value, then the supplied SD."""
    n_precomputed: int = 0
    design: Array | None = None
    """The initial design. It is evaluated in order."""
    reason: StopReason | None = None
    resumed_at: int = 0
    """The number of iterations when the run was last resumed."""
    finished: list[int] = field(default_factory=list)
    """The last iteration of each mode before the present one."""
    first_iteration: int = 0
    """That of the present mode."""
    peaks: list[int] = field(default_factory=list)
    """The rows of the log from which further modes were started."""
    search: Search | None = None
    """The present mode's, once it has begun."""
    symmetries: tuple[Symmetry, ...] = ()
    too_symmetric: bool = False
    n_draws: int = 0
    """How many of the latest batch were drawn to confirm the posterior."""
    unused: tuple[int, ...] = ()
    """The search's rows that lie far from the present mode."""
    _density: SurrogateDensity | None = field(default=None, init=False, repr=False)
    _outcome: Solution | None = field(default=None, init=False, repr=False)
    """The latest that was computed. A run that stops as stable has just done so."""

    def tell(self, data: Evaluations) -> None:
        """Take note of all evaluations so far."""
        if self.table is None:
            self.n_precomputed = len(data.y)
        self.table, self._outcome = np.column_stack([data.U, data.y, data.sd]), None

    def ask(self, n_workers: int, n_left: int) -> Array:
        """Return at most ``n_left`` points to evaluate, or none if the run is over."""
        log, settings = self._log(), self.settings
        n_new, n_dims = len(log.y) - self.n_precomputed, settings.starts.shape[1]
        if self.design is None:
            size = settings.fun_eval_start
            self.design = warmup.initial_design(settings.starts, size, log.U, n_workers, self.rng)
        if n_left and n_new < len(self.design):
            return self.design[n_new:][:n_left]
        if not np.isfinite(log.y).any():
            return latin_hypercube(self._batch_size(n_workers, n_left), n_dims, self.rng)
        if len(points := self._iterate_or_search(n_left)):
            return points
        if n_left and self._may_stop() and (mixture := self._refined().untested):
            self.history[-1] = replace(self.history[-1], stable=False, n_confirmed=0)
            return self._next_batch(mixture, n_workers, n_left)
        if n_left and (peak := self._peak_to_go_to()) is not None:
            self._go_to(peak)
        self.reason = self._reason_to_stop(n_left)
        if self.reason:
            return np.empty((0, n_dims))
        return self._next_batch(self.history[-1].mixture, n_workers, n_left)

    def resume(self) -> None:
        """Let a run that has stopped go on, for at least one more batch."""
        if self.reason:
            self.reason, self.resumed_at = None, len(self.history)

    def rewind(self, iteration: int) -> None:
        """Forget everything after this iteration."""
        self.history = self.history[: iteration + 1]
        if self.table is not None:
            self.table = self.table[: self.history[-1].n_rows]
        self.reason, self.resumed_at, self._density = None, 0, None
        self.finished = [index for index in self.finished if index < iteration]
        if self.first_iteration > iteration:
            self.first_iteration = self.finished[-1] + 1 if self.finished else 0
        territory = self.history[-1].fit.territory
        self.symmetries = territory.symmetries if territory else ()
        self.peaks = [row for row in self.peaks if row < self.history[-1].n_rows]
        self.search, self.unused, self.n_draws = None, (), 0

    def surrogate_at(self, iteration: int) -> Surrogate:
        """Return the surrogate as it was at this iteration."""
        return surrogate_of(self.history[iteration].fit, self._log(self.history[iteration].n_rows))

    def outcome(self) -> Solution:
        """Return the refined solution, without changing the state of the run."""
        if self.table is None or not np.isfinite(self._log().y).any():
            raise ValueError("There is no posterior yet: the target has not returned a finite value.")
        if self._outcome is None or self.reason != "stable":
            return self._refined()
        return replace(self._outcome, reason=self.reason)

    def _refined(self) -> Solution:
        copy = replace(self, rng=deepcopy(self.rng), history=list(self.history))
        copy._density = self._density
        if copy.search and copy._is_searching:
            copy._take_findings(copy.search)
        elif self.reason is None:
            copy._catch_up()
        modes = [(copy.history[index], copy._density_at(index)) for index in copy.finished]
        modes.append((copy.history[-1], copy._current_density()))
        is_complete = copy._new_peak() is None and not (copy.search and copy.search.has_lead)
        self._outcome = conclude(
            self.settings, modes, copy.symmetries, is_complete, copy.too_symmetric, self.reason, copy.rng
        )
        return self._outcome

    def _log(self, n_rows: int | None = None) -> Evaluations:
        assert self.table is not None, "tell comes first"
        rows = self.table[:n_rows]
        return Evaluations(rows[:, :-2], rows[:, -2], rows[:, -1])

    def _density_at(self, iteration: int) -> SurrogateDensity:
        fit, log = self.history[iteration].fit, self._log(self.history[iteration].n_rows)
        return SurrogateDensity(surrogate_of(fit, log), fit.view(log), fit.territory, self.settings.integers)

    def _current_density(self) -> SurrogateDensity:
        if self._density is None:
            self._density = self._density_at(-1)
        return self._density

    def _catch_up(self) -> None:
        """Make an iteration of the evaluations that the last one had not seen, or the first of a new mode."""
        log, own = self._log(), self.history[self.first_iteration :]
        if own and own[-1].n_rows == len(log):
            return
        first_new = max(own[-1].n_rows if own else 0, self.search.n_seen if self.search else 0)
        observed = Observed(
            log, first_new, self.n_draws, len(log) - self.n_precomputed, self._territory(), self.unused
        )
        old = self._current_density() if own else None
        iteration, density = iterate(self.settings, own, old, observed, self.rng)
        self._density = None  # An interruption here must not pair the old density with the new iteration.
        self.history.append(iteration)
        self._density, self.n_draws = density, 0

    def _territory(self) -> Territory | None:
        """Return the present mode's, or ``None`` while it has the whole space."""
        others = self._finished_modes()
        if len(self.history) == self.first_iteration and self.peaks:
            own = mode_at(self._log()[[self.peaks[-1]]], self.history[-1].mode)
        elif others or self.symmetries:
            own, before = self.history[-1].mode, self.history[-1].fit.territory
            if len(self.symmetries) > len(before.symmetries if before else ()):
                own = one_side(own, self._current_density().surrogate.X[0], self.symmetries)
        else:
            return None
        return Territory(own, others, self.symmetries)

    def _finished_modes(self) -> tuple[Mode, ...]:
        return tuple(self.history[index].mode for index in self.finished)

    def _known(self) -> Known:
        modes = (self.history[-1].mode, *self._finished_modes())
        return Known(self._current_density().surrogate, modes, self._log())

    @property
    def _is_searching(self) -> bool:
        return self.search is not None and not self.search.is_over

    def _begin_search_if_due(self) -> None:
        last, settings = self.history[-1], self.settings
        n_spent = last.func_count - self.history[self.first_iteration].func_count
        is_slow = n_spent > _SEARCH_AFTER * (last.mixture.n_dims + 1) and not last.warmup
        if self.search is None and (last.r_index < NEARLY_STABLE or is_slow):
            starts = settings.starts[:0] if self.peaks else settings.starts[1:]
            self.search = begin_search(self._known(), self.symmetries, settings.n_climbs, starts, self.rng)

    def _iterate_or_search(self, n_left: int) -> Array:
        """Take in the latest batch, and return the search's next points, if it has any.

        A search ends early rather than leave no evaluations for the confirmation.
        """
        if not self._is_searching:
            self._catch_up()
            self._begin_search_if_due()
        if self.search and self._is_searching:
            points = self.search.ask(self._known(), self.rng)
            if 0 < len(points) <= n_left - n_to_confirm(self.settings):
                return np.clip(points, *self.settings.transformer.limits)
            self.search.is_over = True
            self._take_findings(self.search)
            if self.history[-1].stable:  # It may not be, with what the search has found.
                self._catch_up()
        return self.settings.starts[:0]

    def _take_findings(self, search: Search) -> None:
        self.symmetries = search.symmetries
        self.too_symmetric |= search.too_symmetric
        known = self._known()
        rows = np.arange(search.first_row, len(known.log))
        is_far = replace(known, modes=known.modes[:1]).depths(known.log.U[rows], self.symmetries) > FAR
        # A high point that no valley parts from the mode shows a tail or a ridge that the surrogate lacks.
        is_high = known.log.y[rows] > known.top - bulk_depth(known.log.U.shape[1])
        self.unused = tuple(rows[is_far & ~(is_high & np.isin(rows, search.led_home))].tolist())

    def _new_peak(self) -> int | None:
        """Return the row of a point that the surrogate has not seen, or that it has failed to follow up."""
        known = self._known()
        near_top = np.flatnonzero(known.log.y > known.top - bulk_depth(known.log.U.shape[1]) / 2)
        rows = np.setdiff1d([*self.unused, *self.history[-1].fit.unused, *near_top], self.peaks)
        return new_peak(known, self.symmetries, rows)

    def _peak_to_go_to(self) -> int | None:
        """Return the row of a peak in another mode, once the present one is done or has proved negligible."""
        last = self.history[-1]
        if not (last.stable or (self.search and self.search.n_seen == len(self._log()))):
            return None
        peak = self._new_peak()
        return peak if peak is not None and (last.stable or self._dwarfs_present_mode(peak)) else None

    def _dwarfs_present_mode(self, peak: int) -> bool:
        surrogate = self._current_density().surrogate
        return bool(self._log().y[peak] > surrogate.data.top + 2 * bulk_depth(surrogate.X.shape[1]))

    def _go_to(self, peak: int) -> None:
        """Start on a new mode."""
        if not self._dwarfs_present_mode(peak):
            self.finished = [*self.finished, len(self.history) - 1]
        self.peaks = [*self.peaks, peak]
        self.first_iteration, self.search, self.unused = len(self.history), None, ()
        self._catch_up()

    def _batch_size(self, n_workers: int, n_left: int) -> int:
        """Batches grow with the evaluations that the present mode has had."""
        log, unused = self._log(), self.history[-1].fit.unused if self.history else ()
        n_own = len(np.setdiff1d(np.arange(self.n_precomputed, len(log)), [*unused, *self.unused]))
        usual = max(_LEAST_BATCH, 2 + log.U.shape[1] // 2, n_own // _BATCH_DIVISOR)
        size = self.settings.fun_evals_per_iter or usual
        return min(_rounded_up(size, n_workers), n_left)

    def _next_batch(self, mixture: GaussianMixture, n_workers: int, n_left: int) -> Array:
        """Return any draws that are due to confirm the posterior, then points chosen to improve it."""
        last, log, density = self.history[-1], self._log(), self._current_density()
        size, n_draws = self._batch_size(n_workers, n_left), 0
        if last.r_index < NEARLY_STABLE:
            n_lacking = max(n_to_confirm(self.settings) - last.n_confirmed, 0)
            n_draws = min(n_lacking, size if last.r_index < 1 else size // 2)
            if last.r_index < 1 and n_draws and self.settings.fun_evals_per_iter is None:
                size = n_draws = min(_rounded_up(n_draws, n_workers), size)  # Nothing else is lacking.
        batch = draws_to_confirm(density, mixture, n_draws, self.rng) if n_draws else log.U[:0]
        self.n_draws = len(batch)
        if len(batch) == size:
            return batch
        chosen = choose_batch(density, mixture, size, last.diagnostics.change, self.rng, batch)
        is_slow = last.func_count > _NOISE_TEST_AFTER * (mixture.n_dims + 1)
        if self.settings.noise == "exact" and is_slow and not replicates.pairs(log).size:
            chosen[-1] = replicates.replicate_of_best(log, mixture.moments()[0])
        return chosen

    def _may_stop(self) -> bool:
        settings, last = self.settings, self.history[-1]
        has_worked = last.func_count >= (settings.min_fun_evals or 0)
        return last.stable and has_worked and len(self.history) >= (settings.min_iter or 0)

    def _reason_to_stop(self, n_left: int) -> StopReason | None:
        settings, n_iterations = self.settings, len(self.history)
        if self._may_stop() and (n_iterations > self.resumed_at or not n_left):
            return "stable"
        if not n_left:
            return "budget"
        return "max_iter" if n_iterations >= (settings.max_iter or np.inf) else None
