"""The one run loop: it calls the target, here or on workers, until the engine ends or time runs out."""

import math
import time
from functools import partial

import numpy as np

from gpcore.blackbox import verifying
from gpcore.blackbox.log import EvaluationLog
from gpcore.blackbox.parallel import Executor, Task, Workers
from gpcore.blackbox.remote import Witness, evaluate_afresh, this_process
from gpcore.blackbox.resuming import Resumable
from gpcore.blackbox.run import AskTellEngine, RunState
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import Outcome


class Solver[EngineT: AskTellEngine](Resumable[EngineT]):
    """The base class of all solvers. :class:`~gpcore.blackbox.ask_tell.AskTell` lists the hooks to supply."""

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
                    if run.checks_precomputed:  # The result so far must not rest on unchecked values.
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


def new_run[EngineT: AskTellEngine](
    engine: EngineT, log: EvaluationLog, rng: np.random.Generator
) -> RunState[EngineT]:
    """Return the state before the first step."""
    return RunState(engine, log, entropy=int(rng.integers(2**63)), checks_precomputed=log.n_precomputed > 0)
