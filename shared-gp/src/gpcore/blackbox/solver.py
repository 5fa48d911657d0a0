"""The one run loop: it calls the target, and owns the budget, failures, workers and checkpoints."""

import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import checkpoint as checkpoints
from gpcore.blackbox.bounds import as_floats
from gpcore.blackbox.journal import CheckpointError, open_journal
from gpcore.blackbox.log import EvaluationLog, Evaluations
from gpcore.blackbox.parallel import Workers, evaluate_copy, evaluate_here, pack
from gpcore.blackbox.run import EngineT, Limits, Run, uninterrupted, unpack_run
from gpcore.blackbox.sealed import unseal
from gpcore.blackbox.seeds import with_fresh_noise
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import Outcome, Target, read_outcomes, show
from gpcore.linalg import single_blas_thread
from gpcore.types import Array

_MAX_FAILURES_BEFORE_A_VALUE = 200
_MAX_ROUNDING = 1e-4  # In internal coordinates, since a variable's offset says nothing of its scale.


class Solver(ABC, Generic[EngineT]):
    """Drives an engine. A subclass supplies the coordinates, the display and the result.

    ``run`` is the whole state, and may be saved at any moment. Pass ``loaded`` if it comes from a file.
    """

    _kind: ClassVar[str]

    def __init__(
        self,
        target: Target,
        run: Run[EngineT],
        limits: Limits,
        logger: logging.Logger,
        *,
        loaded: bool = False,
    ) -> None:
        self._target, self._run, self._limits, self.logger = target, run, limits, logger
        self._checkpoint: checkpoints.Checkpoint | None = None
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
    def _problem(self) -> Mapping[str, Any]:
        """Return, by name and as plain data, what must be equal for a checkpoint to be this run's."""

    @abstractmethod
    def _noise_sd(self) -> float:
        """Return the SD of the target's noise: 0 if it has none, NaN while that is unknown."""

    @abstractmethod
    def _report(self) -> bool:
        """Show what the engine has done since last time, to callbacks too. Return whether to stop."""

    def _adopt(self, engine: EngineT) -> None:
        """Give an engine from a checkpoint what files do not hold, before it takes any step."""

    def _restored(self) -> None:
        """Take note that a checkpoint has replaced the run. Its past has already been reported."""

    def _evaluations(self) -> Evaluations:
        """Return the log as the engine should see it."""
        log = self._run.log
        return Evaluations(log.U, log.y, log.sd)

    @property
    def evaluations(self) -> Evaluations:
        """Each point that has a value, with what the target returned there. Precomputed ones come first."""
        log = self._run.log
        return Evaluations(log.X, log.y, log.sd)[~np.isnan(log.y)]

    def ask(self, n: int = 1) -> Array:
        """Return up to ``n`` points to evaluate, shape (m, D). There are none once the run has finished.

        Points that have been asked for are returned again until :meth:`tell` has their values.
        """
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n must be a whole number of at least 1, got {n!r}.")
        log = self._run.log
        if not log.pending and not self._run.finished:
            self._step(int(n))
            if self._report():
                self._run.finished = True
        return log.X[[] if self._run.finished else log.pending[:n]]

    def tell(self, X: ArrayLike, y: ArrayLike, sd: ArrayLike | None = None) -> None:
        """Record the values ``y`` at points from :meth:`ask`, with ``sd`` if the target supplies it.

        The points may come in any order and in several calls.
        """
        if (sd is not None) != self._target.returns_sd:
            raise ValueError("Pass sd to tell() if the option specify_target_noise is on, and only then.")
        points = as_floats("X", X)
        n_variables = self._run.log.n_variables
        if points.ndim > 2 or (points.shape[-1:] != (n_variables,) and n_variables > 1):
            raise ValueError(f"X must have shape (n, {n_variables}), got {points.shape}.")
        points = points.reshape(-1, n_variables)
        self._record_all(iter([(self._pending_rows_at(points), read_outcomes(points, y, sd))]))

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
        n_left = int(max(0, min(self._limits.max_fun_evals - run.log.func_count, 2**62)))
        self._check_something_works(n_left)
        with uninterrupted(), single_blas_thread():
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
        hopeless = log.n_rows >= _MAX_FAILURES_BEFORE_A_VALUE or (log.n_rows and not n_left)
        if hopeless and math.isnan(log.y[0]) and np.isnan(log.y).all():
            raise RuntimeError(f"All {log.n_rows} evaluations of the target failed. {self._last_error}")

    def _drive(self, checkpoint: PathLike | None, verify: bool, n_jobs: int | None, executor: Any) -> str:
        """Run until the engine ends, or pause. Return which: ``"engine"``, ``"callback"`` or ``"time"``.

        A paused run, like one stopped by an exception, goes on later as if it had never stopped.
        """
        workers, start = Workers(n_jobs, executor), time.perf_counter()
        self._target = replace(self._target, fun=unseal(self._target.fun))
        with ExitStack() as stack:
            stack.callback(setattr, self, "_checkpoint", None)
            if checkpoint is not None:
                journal = stack.enter_context(open_journal(checkpoint))
                self._resume(checkpoints.Checkpoint(journal, self._kind, self._problem()), verify)
            self._avoid_replaying_noise()
            if verify and self._is_unverified and not self._run.finished:
                self._verify_target("the run was saved")
            n_rows = self._run.log.n_rows
            try:
                cause = self._loop(workers, deadline=start + self._limits.max_time)
            finally:
                self._run.seconds += time.perf_counter() - start
            if self._checkpoint and self._run.log.n_rows > n_rows:
                self._checkpoint.write_snapshot(self._run)
        self._warn_of_repeated_noise()
        return cause

    def _loop(self, workers: Workers, deadline: float) -> str:
        run, n_workers = self._run, workers.count
        packed = None if workers.share_memory else pack(self._target)
        while not run.finished:
            if run.log.pending:
                with closing(workers.as_completed(self._tasks(packed, n_workers, deadline))) as results:
                    self._record_all(results, in_flight=not workers.serial)
                if run.log.pending:
                    return "time"
            self._step(n_workers)
            if self._report() and not run.finished:
                return "callback"
        return "engine"

    def _tasks(self, packed: bytes | None, n_workers: int, deadline: float) -> Iterator[Callable[[], Any]]:
        """Yield a task for each pending row, or for each worker's share if the target is vectorized."""
        log, noisy = self._run.log, self._noise_sd() != 0
        pending = list(log.pending)
        size = math.ceil(len(pending) / n_workers) if self._target.vectorized else 1
        for rows in (pending[i : i + size] for i in range(0, len(pending), size)):
            if time.perf_counter() > deadline and log.func_count:
                return
            if packed is None:
                yield partial(evaluate_here, self._target, rows, log.X[rows])
            else:
                seed = self._seed(rows[0]) if noisy else None
                yield partial(evaluate_copy, packed, seed, os.getpid(), rows, log.X[rows])

    def _seed(self, *key: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._run.entropy, spawn_key=key)

    def _record_all(self, results: Iterator[tuple[list[int], list[Outcome]]], in_flight: bool = True) -> None:
        """Log the results. A failure raises, but not before those ``in_flight`` have been kept."""
        errors = []
        for rows, outcomes in results:
            errors += [error for pair in zip(rows, outcomes, strict=True) if (error := self._record(*pair))]
            if errors and not in_flight:
                break
        if errors:
            raise errors[0]

    def _record(self, row: int, outcome: Outcome) -> Exception | None:
        """Log one result, or return its error. A point that has raised is tried once more, then skipped."""
        if outcome.error:
            self._last_error = f"The last error was {outcome.error!r}."
            if self._limits.on_failure == "raise":
                if row not in self._raised_at:
                    self._raised_at.add(row)
                    return outcome.error
                self.logger.warning("The target failed again at %s; skipping it.", show(self._run.log.X[row]))
        with uninterrupted():
            self._run.log.fill(row, outcome)
            if self._checkpoint:
                self._checkpoint.write_evaluation(self._run, row, outcome)
        return None

    def _resume(self, checkpoint: checkpoints.Checkpoint, verify: bool) -> None:
        """Go on from the checkpoint, unless this object already knows all that it holds."""
        if stored := checkpoint.read():
            run, entries = stored
            theirs = checkpoints.evaluations_in(run.log, entries)
            ours = checkpoints.evaluations_in(self._run.log, [])
            if not ours <= theirs and not theirs <= ours:
                raise CheckpointError(f"{checkpoint.journal.path} is of another run. Choose another path.")
            if ours < theirs or not self._run.log.func_count:
                since = f"the checkpoint {checkpoint.journal.path} was written" if verify else None
                self._restore(unpack_run(run, self._new_engine), entries, since)
        checkpoint.write_snapshot(self._run)
        self._checkpoint = checkpoint

    def _restore(self, run: Run[EngineT], entries: list[checkpoints.Entry], verify_since: str | None) -> None:
        own, self._run, self._may_replay_noise = self._run, run, True
        try:
            self._adopt(run.engine)
            self._replay(entries)
            self._avoid_replaying_noise()
            if verify_since:
                self._verify_target(verify_since)
        except BaseException:
            self._run = own
            raise
        self._restored()

    def _verify_target(self, since: str) -> None:
        """Evaluate a logged point again: old values must not be mixed with those of another target."""
        log = self._run.log
        if (row := checkpoints.row_to_verify(log)) is not None:
            (again,) = self._target(log.X[[row]])
            checkpoints.check_unchanged(log, row, again, self._noise_allowance(), since)
        self._is_unverified = False

    def _replay(self, entries: list[checkpoints.Entry]) -> None:
        """Feed the engine the logged values for as long as it asks for the logged points."""
        run, log = self._run, self._run.log
        for i, entry in enumerate(entries):
            if not log.pending:
                self._step(entry.n_workers)
            if entry.row not in log.pending or log.X[entry.row].tolist() != entry.x:
                # Another machine or release rounds differently. A new engine starts from all that is known.
                run.restart(self._new_engine())
                X = np.array([later.x for later in entries[i:]])
                log.add_pending(X, self._to_internal(X))
                for later in entries[i:]:
                    log.fill(log.pending[0], later.outcome)
                return
            log.fill(entry.row, entry.outcome)

    def _noise_allowance(self) -> float:
        """The noise SD. While it is unknown, the spread of all values bounds it."""
        noise_sd, y = self._noise_sd(), self._run.log.y
        if not math.isnan(noise_sd):
            return noise_sd
        return float(np.nanmax(y)) - float(np.nanmin(y)) if np.sum(~np.isnan(y)) > 3 else math.inf

    def _avoid_replaying_noise(self) -> None:
        """A restarted script seeds its simulator as before, and would draw the same noise again."""
        if self._may_replay_noise and self._run.log.func_count and self._noise_sd() != 0:
            seed = self._seed(self._run.log.func_count, 1)
            self._target = replace(
                self._target, fun=with_fresh_noise(self._target.fun, seed, global_stream=True)
            )
        self._may_replay_noise = False

    def _warn_of_repeated_noise(self) -> None:
        log: EvaluationLog = self._run.log
        rows = np.flatnonzero(~np.isnan(log.y) & (log.sd != 0))
        n_repeats = len(rows) - len(np.unique(np.column_stack([log.X[rows], log.y[rows]]), axis=0))
        discrete = len(np.unique(log.y[rows])) < len(rows) - n_repeats  # Then ties are to be expected.
        if n_repeats and not discrete and self._noise_sd() != 0:
            self.logger.warning(
                "The target is treated as noisy, but %d evaluations repeated an earlier value exactly. If it "
                "seeds its own generator at each call, its noise is frozen and the error bars are too small.",
                n_repeats,
            )


def new_run(engine: EngineT, log: EvaluationLog, rng: np.random.Generator) -> Run[EngineT]:
    """Return the state before the first step."""
    return Run(engine, log, entropy=int(rng.integers(2**63)))
