"""Running a study's jobs: seeded by name, on any workers, through a checkpoint, behind one progress bar.

A job's seed depends on the study's seed, the stage, the group's label and the job's name, and on
nothing else. So neither the workers nor the other groups can change its result.
"""

import logging
import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpcore.blackbox import CheckpointError, FileFormatError
from gpcore.blackbox.journal import CheckpointInUseError, exclusive
from gpcore.blackbox.parallel import Workers, pack
from gpcore.blackbox.seeds import make_rng, preserving_streams
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import is_fatal
from gpcore.linalg import single_blas_thread
from gpcore.study import folder, missing, probing
from gpcore.study.fingerprints import digest, watch
from gpcore.study.problem import Evaluated, Objective, Problem, describe


@dataclass(frozen=True, eq=False, kw_only=True)
class SolverRun:
    """What is kept of one run of either solver."""

    landmark: Evaluated
    """One row: the run's best point, and the log-likelihood there with its error. NaN if the run failed."""
    converged: bool = False
    """Whether the run stopped by itself rather than at a limit."""
    func_count: int = 0
    n_faults: int = 0
    """Calls that raised or gave NaN."""
    fault: str | None = None
    """The last of those."""
    error: str | None = None
    """Why the run failed, if it did."""


@dataclass(frozen=True, eq=False)
class Job:
    """A piece of work on one group. ``work`` is given the job, with its ``seed`` and ``journal`` set."""

    problem: Problem
    name: str
    work: Callable[["Job"], Any]
    keep: bool = False
    """Whether a checkpoint keeps the result, which is then a record with ``error`` and ``landmark``."""
    seed: int = 0
    journal: Path | None = None
    verify: bool = True

    def stream(self, number: int) -> np.random.SeedSequence:
        """Return one of the job's independent seeds."""
        return np.random.SeedSequence(self.seed, spawn_key=(number,))

    def objective(self, searching: bool = False, sign: int = 1) -> Objective:
        """Return the function to evaluate, with this job's own noise."""
        return replace(Objective.seeded(self.problem, self.stream(0), searching), sign=sign)

    def target(self) -> Objective:
        """Return the log-likelihood for a solver to call. The solver's log then holds its very values."""
        return replace(self.objective(searching=True), sign=None)

    def optimize(self, solver: Any, objective: Objective, quiet: bool) -> tuple[Any, str | None]:
        """Run a solver, and return its result or else why it failed. A fault of the checkpoint raises.

        Every evaluation goes to the job's journal, unless this machine cannot see the checkpoint.
        """
        if quiet:  # What it would warn of is in its result.
            solver.logger.setLevel(logging.ERROR)
        journal = self.journal if self.journal and self.journal.parent.is_dir() else None
        while True:
            try:
                return solver.optimize(checkpoint=journal, verify=self.verify), None
            except CheckpointInUseError:  # A worker of a killed study is still finishing this very job.
                time.sleep(0.2)
            except Exception as error:
                of_storage = isinstance(error, CheckpointError | FileFormatError | OSError)
                if is_fatal(error) or (of_storage and error is not objective.faults.last):
                    raise
                return None, describe(error)


class Study:
    """Runs the jobs of one stage, such as the fits. Make one with :func:`open_study`."""

    def __init__(
        self, stage: str, entropy: int, workers: Workers, store: folder.Folder | None, bar: Any
    ) -> None:
        self.stage, self.entropy, self._workers, self._store, self._bar = stage, entropy, workers, store, bar

    def seed_for(self, label: Any, name: str) -> int:
        """Return the seed of a job."""
        return int(digest([self.entropy, self.stage, label, name])[:15], 16)

    def prepare(
        self,
        problems: Sequence[Problem],
        noisy: bool | None,
        allow_missing: Any,
        starts: Mapping[Any, str] | None = None,
    ) -> list[Problem]:
        """Probe the problems, and check them against the checkpoint. Raise if none of them can be run."""
        if not allow_missing:
            missing.refuse_unnamed(problems)
        probes = self.run([Job(p, "probe", partial(_probe, noisy, allow_missing)) for p in problems])
        if columns := [column for probe in probes for column in probe.incomplete_columns]:
            missing.refuse_column(problems, columns[0])
        if all(probe.error for probe in probes):
            raise probes[0].error
        prepared = [probe.applied_to(problem) for problem, probe in zip(problems, probes, strict=True)]
        if self._store:
            self._admit(self._store, prepared, starts or {})
        return prepared

    def _admit(self, store: folder.Folder, problems: list[Problem], starts: Mapping[Any, str]) -> None:
        usable = [problem for problem in problems if not problem.error]
        stamps = self.run([Job(problem, "stamp", _stamp) for problem in usable])
        # Known groups first, so that a refused study leaves no trace among the others.
        pairs = sorted(zip(usable, stamps, strict=True), key=lambda pair: not store.group(pair[0]).exists())
        for problem, stamp in pairs:
            store.admit(problem, stamp, starts.get(problem.label, ""))

    def first_changed(self, known: Sequence[tuple[Problem, Evaluated]]) -> Problem | None:
        """Return the first problem whose log-likelihood no longer gives the values beside it."""
        same = self.run([Job(problem, "confirm", partial(_confirm, values)) for problem, values in known])
        return None if all(same) else known[same.index(False)][0]

    def run(self, jobs: Sequence[Job], count: bool = False) -> list[Any]:
        """Return the jobs' results, in order. With ``count``, they move the progress bar."""
        verify = self._store is not None and self._store.verify
        jobs = [
            replace(
                job,
                seed=self.seed_for(job.problem.label, job.name),
                journal=self._file(job, "log"),
                verify=verify,
            )
            for job in jobs
        ]
        results = self._recall(jobs)
        if count:
            self._bar.total = (self._bar.total or 0) + len(jobs)
            self._bar.update(len(results))
            self._bar.refresh()
        tasks = (self._task(i, job) for i, job in enumerate(jobs) if i not in results)
        with _streams_kept(jobs), closing(self._workers.as_completed(tasks)) as finished:
            for i, result in finished:
                results[i] = result
                self._keep(jobs[i], result)
                self._bar.update(count)
        return [results[i] for i in range(len(jobs))]

    def run_each(
        self, jobs: Mapping[Problem, Sequence[Job]], count: bool = False
    ) -> dict[Problem, list[Any]]:
        """The same for a list of jobs on each problem."""
        results = iter(self.run([job for own in jobs.values() for job in own], count))
        return {problem: [next(results) for _ in own] for problem, own in jobs.items()}

    def _task(self, index: int, job: Job) -> Callable[[], tuple[int, Any]]:
        if self._workers.share_memory:
            return partial(_execute, index, job)
        return partial(_execute, index, pack(job, "the log-likelihood and its data"))

    def _file(self, job: Job, suffix: str) -> Path | None:
        return self._store.group(job.problem) / f"{job.name}.{suffix}" if self._store and job.keep else None

    def _recall(self, jobs: Sequence[Job]) -> dict[int, Any]:
        """Return the finished jobs' results, once each group's best point still has its value."""
        files = {i: self._file(job, "zip") for i, job in enumerate(jobs)}
        results = {i: folder.read(file)["result"] for i, file in files.items() if file and file.exists()}
        if results and self._store and self._store.verify:
            ranked = sorted(results, key=lambda i: results[i].landmark.y[0])
            best = {jobs[i].problem: results[i].landmark for i in ranked}
            # The best of noisy runs owes something to luck, which its own error does not cover.
            if changed := self.first_changed(
                [(p, replace(end, sd=end.sd * np.nan)) for p, end in best.items()]
            ):
                raise self._store.changed_model(changed)
        return results

    def _keep(self, job: Job, result: Any) -> None:
        """Store a result in place of its journal. A failed job leaves nothing, and so is tried again."""
        if file := self._file(job, "zip"):
            if not result.error:
                folder.write(file, result=result)
            for suffix in (".log", ".log.lock"):
                with suppress(OSError):
                    file.with_suffix(suffix).unlink()


@contextmanager
def open_study(
    stage: str,
    seed: Any,
    n_jobs: int | None,
    executor: Any,
    progress: bool | None,
    checkpoint: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    verify: bool = True,
) -> Iterator[Study]:
    """Yield a study. ``settings`` is plain data that must be equal for ``checkpoint`` to be resumed."""
    from tqdm import tqdm

    workers, entropy, store = Workers(n_jobs, executor), int(make_rng(seed).integers(2**63)), None
    with ExitStack() as stack:
        if checkpoint is not None:
            root = Path(checkpoint).expanduser().resolve()
            if root.is_file():
                raise CheckpointError(f"checkpoint must name a folder, but {root} is a file.")
            store = folder.Folder(root / stage, verify)
            store.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(store.path))
            entropy = store.agree_on(settings or {}, entropy, seeded=seed is not None)
        bar = tqdm(desc=stage, total=0, unit="run", disable=None if progress is None else not progress)
        yield Study(stage, entropy, workers, store, stack.enter_context(bar))


def _execute(index: int, job: Job | bytes) -> tuple[int, Any]:
    job = job if isinstance(job, Job) else pickle.loads(job)
    changed = watch(job.problem.data)
    with single_blas_thread():  # Sums split over threads round differently, and a search amplifies that.
        result = job.work(job)
    if changed():  # Only at some parameters, or the probe would have seen it.
        if job.journal:
            job.journal.unlink(missing_ok=True)
        raise ValueError("log_likelihood changed its data, which spoils later calls. Let it work on a copy.")
    return index, result


def _streams_kept(jobs: Sequence[Job]) -> AbstractContextManager[None]:
    """Jobs in this process reseed the user's generators. Left so, those would repeat themselves later."""
    noisy = {job.problem for job in jobs if job.problem.noise != "exact"}
    return preserving_streams([(p.log_likelihood, p.other_data) for p in noisy]) if noisy else nullcontext()


def _probe(noisy: bool | None, allow_missing: Any, job: Job) -> probing.Probe:
    return probing.probe(job.problem, job.stream(0), noisy, allow_missing)


def _stamp(job: Job) -> probing.Stamp:
    return probing.stamp(job.problem, job.stream(0))


def _confirm(known: Evaluated, job: Job) -> bool:
    return job.objective().reproduces(known)
