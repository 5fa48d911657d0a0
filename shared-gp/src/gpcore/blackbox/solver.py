"""The one run loop: it calls the target, and owns the budget, failures, workers and checkpoints."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import ClassVar, Generic

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import verifying
from gpcore.blackbox.bounds import as_floats
from gpcore.blackbox.checkpoint import Checkpoint, Entry, Recorded, evaluations_in
from gpcore.blackbox.journal import CheckpointError, open_journal
from gpcore.blackbox.log import EvaluationLog, Evaluations
from gpcore.blackbox.parallel import Executor, Task, Workers
from gpcore.blackbox.remote import Witness, evaluate_afresh, this_process
from gpcore.blackbox.replicates import Change
from gpcore.blackbox.run import EngineT, Limits, Run, uninterrupted, unpack_run
from gpcore.blackbox.sealed import unseal
from gpcore.blackbox.seeds import with_fresh_noise
from gpcore.blackbox.storage import PathLike, Saveable
from gpcore.blackbox.target import Outcome, Target, read_outcomes, show
from gpcore.checks import whole_number
from gpcore.linalg import single_blas_thread
from gpcore.types import Array

_OF_A_STUDY = "the use in a study"
_MAX_FAILURES_BEFORE_A_VALUE = 200
_MAX_ROUNDING = 1e-4  # In internal coordinates, since a variable's offset says nothing of its scale.


class Solver(Saveable, ABC, Generic[EngineT]):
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
        return log.X[[] if self._run.finished else log.pending[:n]]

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
        n_left = int(max(0, min(self._limits.max_fun_evals - run.log.func_count, 2**62)))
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
        hopeless = log.n_rows >= _MAX_FAILURES_BEFORE_A_VALUE or (log.n_rows and not n_left)
        if hopeless and math.isnan(log.y[0]) and np.isnan(log.y).all():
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

    def _drive(
        self, checkpoint: PathLike | None, verify: bool, n_jobs: int | None, executor: Executor
    ) -> str:
        """Run until the engine ends, or pause. Return which: ``"engine"``, ``"callback"`` or ``"time"``.

        A paused run, like one stopped by an exception, goes on later as if it had never stopped.
        """
        workers, deadline = Workers(n_jobs, executor), time.time() + self._limits.max_time
        with self._session(checkpoint, verify):
            run, n_workers, witness = self._run, workers.count, None
            while not run.finished:
                if verify and not workers.share_memory and run.log.pending:
                    witness, verify = self._witness(deadline), False
                batches, errors = self._batches(n_workers), []
                tasks = [self._task(rows, workers, deadline, witness) for rows in batches]
                with workers.running(tasks) as results:
                    for i, outcomes in results:
                        errors += self._record(batches[i], outcomes)
                        if errors and workers.serial:  # Otherwise the evaluations under way are kept first.
                            break
                if errors:
                    raise errors[0]
                if run.log.pending:
                    if run.checks_precomputed:  # The result so far must not rest on values that are in doubt.
                        self._set_aside(verifying.precomputed(run.log, self._is_noisy())[1])
                    return "time"
                self._step(n_workers)
                if self._report() and not run.finished:
                    return "callback"
        return "engine"

    def _batches(self, n_workers: int) -> list[list[int]]:
        """Return the pending rows one by one, or each worker's share if the target is vectorized."""
        pending = self._run.log.pending
        size = max(math.ceil(len(pending) / n_workers), 1) if self._target.vectorized else 1
        return [pending[i : i + size] for i in range(0, len(pending), size)]

    def _task(
        self, rows: list[int], workers: Workers, deadline: float, witness: Witness | None
    ) -> Task[list[Outcome]]:
        log = self._run.log
        if not log.func_count and rows[0] == log.pending[0]:  # A result needs one value.
            deadline = math.inf
        if workers.share_memory:
            return Task(partial(self._target, log.X[rows]), deadline)
        call = partial(evaluate_afresh, self._target, log.X[rows], self._seed(rows[0]), this_process())
        return Task(call, deadline, witness)

    def _seed(self, *key: int) -> np.random.SeedSequence | None:
        """Return a seed for the target's noise, unless it has none."""
        return None if self._is_noisy() is False else np.random.SeedSequence(self._run.entropy, spawn_key=key)

    def _witness(self, deadline: float) -> Witness | None:
        """Evaluate one pending point here, for the workers to repeat. They may be the only ones who can."""
        log = self._run.log
        if log.func_count and time.time() > deadline:
            return None
        rows = log.pending[-1:]  # The first is the start, whose round numbers may hide a difference.
        witness, outcomes = verifying.witness(self._target, log.X[rows], self._seed(rows[0]))
        if witness:
            self._record(rows, outcomes)
        return witness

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

    def join_study(self, convert_old_values: Callable[[Array, Array], Array], earlier: Evaluations) -> None:
        """Become a study's job. The study vouches for the precomputed values and for the journal's problem.

        Parameters
        ----------
        convert_old_values
            Maps the points and values in a journal of the first release to log-likelihoods.
        earlier
            Evaluations that this job has made, and that no journal holds.
        """
        self._convert_old_values, self._run.checks_precomputed = convert_old_values, False
        if len(earlier):
            self._start_again(earlier.X, list(map(Outcome, earlier.y, earlier.sd)))

    @contextmanager
    def _session(self, path: PathLike | None, verify: bool) -> Iterator[None]:
        """Go on from any checkpoint, once sure of the target, and keep the checkpoint up to date."""
        start = time.perf_counter()
        self._target = replace(self._target, fun=unseal(self._target.fun))
        with ExitStack() as stack:
            stack.callback(setattr, self, "_checkpoint", None)
            if path is not None:
                problem = {**self._problem(), _OF_A_STUDY: self._convert_old_values is not None}
                self._resume(Checkpoint(stack.enter_context(open_journal(path)), self._kind, problem), verify)
            self._avoid_replaying_noise()
            if verify and self._is_unverified and not self._run.finished:
                self._verify_target("the run was saved")
            func_count = self._run.log.func_count
            try:
                yield
            finally:
                self._run.seconds += time.perf_counter() - start
            if self._checkpoint and self._run.log.func_count > func_count:
                self._checkpoint.write_snapshot(self._run)
        if self._is_noisy() and (n_repeats := verifying.count_repeats(self.evaluations)):
            self.logger.warning(
                "The target is treated as noisy, but %d evaluations repeated an earlier value exactly. If it "
                "seeds its own generator at each call, its noise is frozen and the error bars are too small.",
                n_repeats,
            )

    def _resume(self, checkpoint: Checkpoint, verify: bool) -> None:
        """Go on from the checkpoint, unless this object already knows all that it holds."""
        if stored := Recorded.read(checkpoint.journal, self._kind):
            path, changes = checkpoint.journal.path, stored.changes(checkpoint.problem)
            if self._run.n_set_aside or stored.run.n_set_aside:
                changes = [name for name in changes if name != "precomputed_evaluations"]
            if self._convert_old_values is None:
                checkpoint.refuse_changes(stored, changes)
            elif _OF_A_STUDY not in stored.problem:
                stored, changes = stored.with_values(self._convert_old_values), [_OF_A_STUDY]
            ours, theirs = evaluations_in(self._run.log, []), evaluations_in(stored.run.log, stored.entries)
            if not ours <= theirs and not theirs <= ours:
                raise CheckpointError(f"{path} is of another run. Choose another path.")
            if ours < theirs or not self._run.log.func_count:
                self._restore(stored, not changes, f"the checkpoint {path} was written" if verify else None)
        checkpoint.write_snapshot(self._run)
        self._checkpoint = checkpoint

    def _restore(self, stored: Recorded, may_replay: bool, verify_since: str | None) -> None:
        own, self._may_replay_noise = self._run, True
        try:
            self._run = unpack_run(stored.run, self._new_engine)
            if self._run.n_told < 0:  # The engine is new, and its coordinates may be too.
                self._run.log.U[:] = self._to_internal(self._run.log.X)
            self._adopt(self._run.engine)
            left = self._replay(stored.entries) if may_replay else stored.entries
            if left or not may_replay:
                self._start_again(np.array([entry.x for entry in left]), [entry.outcome for entry in left])
            self._avoid_replaying_noise()
            if verify_since:
                self._verify_target(verify_since)
            self._retry_exceptions()
        except BaseException:
            self._run = own
            raise
        self._restored()

    def _replay(self, entries: list[Entry]) -> list[Entry]:
        """Feed the engine the logged values for as long as it asks for the logged points. Return the rest.

        It stops doing so if another machine rounds differently, or another release searches differently.
        """
        log = self._run.log
        for i, entry in enumerate(entries):
            if not log.pending:
                self._step(entry.n_workers)
            if entry.row not in log.pending or log.X[entry.row].tolist() != entry.x:
                return entries[i:]
            log.fill(entry.row, entry.outcome)
        return []

    def _start_again(self, X: Array, outcomes: list[Outcome]) -> None:
        """Hand a new engine all that is known, with these further evaluations."""
        log = self._run.log
        log.drop_pending()
        X = X.reshape(-1, log.n_variables)
        log.extend(X, X, outcomes)
        log.U[:] = self._to_internal(log.X)
        self._run.restart(self._new_engine())

    def _verify_target(self, since: str) -> None:
        """Evaluate logged points again: old values must not be mixed with those of another target."""
        verifying.require_unchanged(
            self._target, self._run.log, self._is_noisy(), self._limits.max_time, since
        )
        self._is_unverified = False

    def _retry_exceptions(self) -> None:
        """If a point that raised now gives a value, the cause has passed, and all such rows are forgotten."""
        log = self._run.log
        if recovered := verifying.first_recovered(self._target, log.X[log.raised()]):
            log.drop_pending(log.raised())
            self._start_again(*recovered)

    def _avoid_replaying_noise(self) -> None:
        """A restarted script seeds its simulator as before, and would draw the same noise again."""
        if self._may_replay_noise and (n := self._run.log.func_count) and (seed := self._seed(n, 1)):
            fun = with_fresh_noise(self._target.fun, seed, global_stream=True)
            self._target = replace(self._target, fun=fun)
        self._may_replay_noise = False


def new_run(engine: EngineT, log: EvaluationLog, rng: np.random.Generator) -> Run[EngineT]:
    """Return the state before the first step."""
    return Run(engine, log, entropy=int(rng.integers(2**63)), checks_precomputed=log.n_precomputed > 0)
