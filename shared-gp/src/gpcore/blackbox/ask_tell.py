"""The first layer of a solver: it asks its engine for points, and logs the values that it is told."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import verifying
from gpcore.blackbox.bounds import as_floats
from gpcore.blackbox.checkpoint import Checkpoint
from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.replicates import Change
from gpcore.blackbox.run import AskTellEngine, Limits, RunState, uninterrupted
from gpcore.blackbox.storage import Saveable
from gpcore.blackbox.target import Outcome, Target, read_outcomes, show
from gpcore.checks import whole_number
from gpcore.linalg import single_blas_thread
from gpcore.types import Array

_MAX_FAILURES_BEFORE_A_VALUE = 200
_MAX_ROUNDING = 1e-4  # In internal coordinates, since a variable's offset says nothing of its scale.
_UNLIMITED = 2**62  # Stands for an infinite budget, since engines count in integers.


class AskTell[EngineT: AskTellEngine](Saveable, ABC):
    """Steps an engine, within the budget. A subclass supplies the coordinates, the display and the result.

    ``run`` is the whole state, and may be saved at any moment. Pass ``loaded`` if it comes from a file.
    """

    _kind: ClassVar[str]

    def __init__(
        self,
        target: Target,
        run: RunState[EngineT],
        limits: Limits,
        logger: logging.Logger,
        *,
        loaded: bool = False,
    ) -> None:
        self._target, self._run, self._limits, self.logger = target, run, limits, logger
        self._checkpoint: Checkpoint | None = None
        self._convert_old_values: Callable[[Array, Array], Array] | None = None
        self._may_replay_noise = self._is_unverified = loaded
        self._raised_at: set[int] = set()
        self._last_error = ""

    @abstractmethod
    def _to_user(self, U: Array) -> Array:
        """Return the points that the target gets for internal ones."""

    @abstractmethod
    def _to_internal(self, X: Array) -> Array:
        """Return internal points for the user's."""

    @abstractmethod
    def _new_engine(self) -> EngineT:
        """Return an engine that has seen nothing."""

    @abstractmethod
    def _problem(self) -> Mapping[str, object]:
        """Return, by name and as plain data, what must be equal for a checkpoint to be this run's."""

    def _is_noisy(self) -> bool | None:
        """Return whether the target is noisy, or ``None`` while that is unknown."""
        return None

    @abstractmethod
    def _report(self) -> bool:
        """Show what the engine has done since last time, to callbacks too. Return whether to stop."""

    def _adopt(self, engine: EngineT) -> None:
        """Give an engine from a checkpoint what files do not hold, before it takes any step."""

    def _restored(self) -> None:
        """Take note that a checkpoint has replaced the run. Its past has already been reported."""

    def _evaluated(self, x: Array, outcome: Outcome) -> None:
        """Take note of one call of the target."""

    def _evaluations(self) -> Evaluations:
        """Return the log as the engine should see it."""
        log = self._run.log
        return Evaluations(log.U, log.y, log.sd)

    @property
    def evaluations(self) -> Evaluations:
        """Each point that has a value, with what the target returned there. Precomputed ones come first."""
        return self._run.log.evaluations[~np.isnan(self._run.log.y)]

    def ask(self, n: int = 1) -> Array:
        """Return points to evaluate. They are returned again until :meth:`tell` has their values.

        Parameters
        ----------
        n : int
            The most points to return, such as the number of workers.

        Returns
        -------
        ndarray, shape (m, D)
            There are none once the run has finished.
        """
        n, log = whole_number("n", n), self._run.log
        if not log.pending and not self._run.finished:
            self._step(n)
            if self._report():
                self._run.finished = True
        rows = [] if self._run.finished else log.pending[:n]
        return log.X[rows]

    def tell(self, X: ArrayLike, y: ArrayLike, sd: ArrayLike | None = None) -> None:
        """Record values at points from :meth:`ask`, in any order and in any number of calls.

        Parameters
        ----------
        X : array_like, shape (m, D)
            The points.
        y, sd : array_like, shape (m,)
            The target's values, and their SDs if the option ``specify_target_noise`` is on.
        """
        if (sd is not None) != self._target.returns_sd:
            raise ValueError("Pass sd to tell() if the option specify_target_noise is on, and only then.")
        points = as_floats("X", X)
        n_variables = self._run.log.n_variables
        if points.ndim > 2 or (points.shape[-1:] != (n_variables,) and n_variables > 1):
            raise ValueError(f"X must have shape (n, {n_variables}), got {points.shape}.")
        points = points.reshape(-1, n_variables)
        if errors := self._record(self._pending_rows_at(points), read_outcomes(points, y, sd)):
            raise errors[0]

    def _pending_rows_at(self, points: Array) -> list[int]:
        """Match points to pending rows, forgiving the digits that a text file drops."""
        log, rows = self._run.log, []
        for x in points:
            waiting = [row for row in log.pending if row not in rows]
            with np.errstate(all="ignore"):  # A stray point may have no internal coordinates.
                U, u = log.U[waiting], self._to_internal(x[None])
                gaps = np.max(np.abs(U - u) / np.maximum(np.abs(U), 1), axis=1)
            if not waiting or not gaps.min() <= _MAX_ROUNDING:
                raise ValueError(
                    f"{show(x)} is not waiting for a value. Tell each point from ask() once and unrounded; "
                    "other points go in precomputed_evaluations."
                )
            rows.append(waiting[int(gaps.argmin())])
        return rows

    def _step(self, n_workers: int) -> None:
        """Tell the engine the finished batch, and log its next one as pending."""
        run = self._run
        n_left = int(max(0, min(self._limits.max_fun_evals - run.log.func_count, _UNLIMITED)))
        self._check_something_works(n_left)
        with uninterrupted(), single_blas_thread():
            if run.checks_precomputed and self._check_precomputed():
                run.n_workers = n_workers
                return
            if run.n_told < run.log.n_rows:
                run.engine.tell(self._evaluations())
                run.n_told = run.log.n_rows
            U = run.engine.ask(n_workers, n_left)[:n_left]
            if len(U):
                X = self._to_user(U)
                run.log.add_pending(X, self._to_internal(X))
            run.n_workers, run.finished = n_workers, len(U) == 0

    def _check_something_works(self, n_left: int) -> None:
        log = self._run.log
        has_tried_enough = log.n_rows >= _MAX_FAILURES_BEFORE_A_VALUE or (log.n_rows and not n_left)
        if has_tried_enough and math.isnan(log.y[0]) and np.isnan(log.y).all():
            raise RuntimeError(f"All {log.n_rows} evaluations of the target failed. {self._last_error}")

    def _check_precomputed(self) -> bool:
        """Ask for the next call that tests the precomputed values, if one is needed. Return whether it is."""
        run = self._run
        x, change = verifying.precomputed(run.log, self._is_noisy())
        if x is not None and run.log.func_count < self._limits.max_fun_evals / 2:
            run.log.add_pending(x[None], self._to_internal(x[None]))
            return True
        self._set_aside(change)
        run.checks_precomputed = False
        return False

    def _set_aside(self, change: Change | None) -> None:
        run = self._run
        if change:
            self.logger.warning("The precomputed values are set aside, as the target differs: %s.", change)
            run.n_set_aside, run.checks_precomputed = run.log.n_precomputed, False
            run.log.drop_pending(range(run.n_set_aside))

    def _record(self, rows: list[int], outcomes: list[Outcome]) -> list[Exception]:
        """Log results, and return the errors. A point that has raised is tried once more, then skipped."""
        log, errors = self._run.log, []
        for row, outcome in zip(rows, outcomes, strict=True):
            self._evaluated(log.X[row], outcome)
            if outcome.error:
                self._last_error = f"The last error was {outcome.error!r}."
            if outcome.error and self._limits.on_failure == "raise":
                if row not in self._raised_at:
                    self._raised_at.add(row)
                    errors.append(outcome.error)
                    continue
                self.logger.warning("The target failed again at %s; skipping it.", show(log.X[row]))
            with uninterrupted():
                log.fill(row, outcome)
                if self._checkpoint:
                    self._checkpoint.write_evaluation(self._run, row, outcome)
        return errors

    def _seed(self, *key: int) -> np.random.SeedSequence | None:
        """Return a seed for the target's noise, unless it has none."""
        return None if self._is_noisy() is False else np.random.SeedSequence(self._run.entropy, spawn_key=key)
