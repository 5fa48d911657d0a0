"""The second layer of a solver: going on from a checkpoint or a saved run, if the target is unchanged."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from gpcore.blackbox import verifying
from gpcore.blackbox.ask_tell import AskTell
from gpcore.blackbox.checkpoint import Checkpoint, Entry, Recorded, evaluations_in
from gpcore.blackbox.journal import CheckpointError, open_journal
from gpcore.blackbox.lazy_pickle import unpickled
from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.run import AskTellEngine, unpack_run
from gpcore.blackbox.seeds import with_fresh_noise
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import Outcome
from gpcore.types import Array

_OF_A_STUDY = "the use in a study"


class Resumable[EngineT: AskTellEngine](AskTell[EngineT]):
    """Keeps a checkpoint up to date, and rebuilds a run from one with no finished evaluation repeated."""

    def join_study(self, convert_old_values: Callable[[Array, Array], Array], earlier: Evaluations) -> None:
        """Become a study's job. The study checks the precomputed values and the journal's problem itself.

        Parameters
        ----------
        convert_old_values
            Maps the points and values in a journal of the first release to log-likelihoods.
        earlier
            Evaluations that this job has made, and that no journal holds.
        """
        self._convert_old_values, self._run.checks_precomputed = convert_old_values, False
        if len(earlier):
            self._start_again(earlier.X, list(map(Outcome, earlier.y, earlier.sd, strict=True)))

    @contextmanager
    def _session(self, path: PathLike | None, verify: bool) -> Iterator[None]:
        """Go on from any checkpoint, once sure of the target, and keep the checkpoint up to date."""
        start = time.perf_counter()
        self._target = replace(self._target, fun=unpickled(self._target.fun))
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
