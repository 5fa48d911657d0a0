"""Running a study's jobs: seeded by name, on any workers, through a checkpoint, behind one progress bar.

A job's seed depends on the study's seed, the stage, the group's label and the job's name, and on
nothing else. So neither the workers nor the other groups can change its result.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from gpcore.blackbox import CheckpointError, Evaluations, FileFormatError
from gpcore.blackbox.journal import CheckpointInUseError, exclusive
from gpcore.blackbox.parallel import Executor, Task, Workers
from gpcore.blackbox.remote import Witness
from gpcore.blackbox.seeds import make_rng, preserving_streams
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import is_fatal
from gpcore.linalg import single_blas_thread
from gpcore.study import missing, probing
from gpcore.study.fingerprints import digest, watch
from gpcore.study.folder import Folder, SolverRun
from gpcore.study.groups import Label
from gpcore.study.problem import Objective, Problem, describe
from gpcore.types import Array, Seed

__all__ = ["Job", "SolverRun", "Study", "open_study"]


@dataclass(frozen=True, eq=False)
class Job:
    """A piece of work on one group. ``work`` is given the job, with its ``seed`` and ``journal`` set."""

    problem: Problem
    name: str
    work: Callable[[Job], object]
    keep: bool = False
    """Whether a checkpoint keeps the result, which is then a record with a field ``error``."""
    seed: int = 0
    journal: Path | None = None
    verify: bool = True
    earlier: Evaluations | None = None
    """The evaluations of an earlier session of this job, if they are in no journal."""

    def stream(self, number: int) -> np.random.SeedSequence:
        """Return one of the job's independent seeds."""
        return np.random.SeedSequence(self.seed, spawn_key=(number,))

    def objective(self, searching: bool = False) -> Objective:
        """Return the function to evaluate, with this job's own noise."""
        return Objective.seeded(self.problem, self.stream(0), searching)

    def target(self) -> Objective:
        """Return the log-likelihood for a solver to call. The solver's log then holds its very values."""
        return self.objective(searching=True)

    def optimize(self, solver: Any, objective: Objective, quiet: bool) -> tuple[Any, str | None]:
        """Run a solver, and return its result or else why it failed. A fault of the checkpoint raises.

        Every evaluation goes to the job's journal, unless this machine cannot see the checkpoint.
        """
        if quiet:  # What it would warn of is in its result.
            solver.logger.setLevel(logging.ERROR)
        journal = self.journal if self.journal and self.journal.parent.is_dir() else None
        solver.join_study(self._without_prior, self.earlier or Evaluations.none(0))
        verify = self.verify and self.problem.noise == "exact"  # The group's stamp is a finer test of noise.
        while True:
            try:
                return solver.optimize(checkpoint=journal, verify=verify), None
            except CheckpointInUseError:  # A worker of a killed study is still finishing this very job.
                time.sleep(0.2)
            except Exception as error:
                of_storage = isinstance(error, CheckpointError | FileFormatError | OSError)
                if is_fatal(error) or (of_storage and error is not objective.faults.last):
                    raise
                return None, describe(error)

    def _without_prior(self, X: Array, y: Array) -> Array:
        """The first release logged the sum with the log prior, negated for the starts of a fit."""
        is_start = self.name.startswith("start-")
        return (-y if is_start else y) - self.problem.space.log_prior(X)


class Study:
    """Runs the jobs of one stage, such as the fits. Make one with :func:`open_study`."""

    def __init__(
        self, stage: str, entropy: int, workers: Workers, store: Folder | None, verify: bool, bar: tqdm
    ) -> None:
        self.stage, self.entropy, self._workers, self._store, self._bar = stage, entropy, workers, store, bar
        self._verify = verify
        self._witnesses: dict[int, Witness] = {}  # By the id of a log-likelihood, which the witness holds.
        self._settled: dict[Path, object] = {}  # The kept results that this session has made or checked.
        self._confirmed: set[Path] = set()  # The groups whose kept results have been checked.

    def seed_for(self, label: Label, name: str) -> int:
        """Return the seed of a job."""
        return int(digest([self.entropy, self.stage, label, name])[:15], 16)

    def prepare(
        self,
        problems: Sequence[Problem],
        noisy: bool | None,
        allow_missing: probing.AllowMissing,
        starts: Mapping[Label, str] | None = None,
    ) -> list[Problem]:
        """Probe the problems, and check them against the checkpoint. Raise if none of them can be run."""
        if not allow_missing:
            missing.refuse_unnamed(problems)
        if not self._workers.share_memory:
            with _streams_kept(problems):
                problems = [probing.sendable(problem, self._own_seed()) for problem in problems]
        self._call_witnesses(problems)
        probes = self.run([Job(p, "probe", partial(_probe, noisy, allow_missing)) for p in problems])
        if columns := [column for probe in probes for column in probe.incomplete_columns]:
            missing.refuse_column(problems, columns[0])
        if all(probe.error for probe in probes):
            raise probes[0].error
        prepared = [probe.applied_to(problem) for problem, probe in zip(problems, probes, strict=True)]
        self.adopt([problem for problem in prepared if not problem.error], starts)
        return prepared

    def adopt(self, problems: Sequence[Problem], starts: Mapping[Label, str] | None = None) -> None:
        """Check probed problems against the checkpoint, if there is one, and enter the new ones in it."""
        self._call_witnesses(problems)
        if not (store := self._store):
            return
        origins = {problem: (starts or {}).get(problem.label, "") for problem in problems}
        stamps = {problem: store.stamp_of(problem, origins[problem]) for problem in problems}
        known = {problem: stamp for problem, stamp in stamps.items() if stamp and self._verify}
        same = self.run([Job(problem, "stamp", partial(_matches, stamp)) for problem, stamp in known.items()])
        if not all(same):  # This comes first, so that a refused study leaves no trace.
            raise store.changed_model(list(known)[same.index(False)])
        new = [problem for problem in problems if not stamps[problem]]
        for problem, stamp in zip(new, self.run([Job(p, "stamp", _stamp) for p in new]), strict=True):
            store.admit(problem, stamp, origins[problem])

    def _call_witnesses(self, problems: Sequence[Problem]) -> None:
        """Call each log-likelihood here, so that workers can be held to its values."""
        for problem in problems if self._verify and not self._workers.share_memory else ():
            if id(problem.log_likelihood) not in self._witnesses:
                with _streams_kept([problem]), single_blas_thread():
                    self._witnesses[id(problem.log_likelihood)] = probing.witness(problem, self._own_seed())

    def _own_seed(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy)

    def holds(self, problem: Problem, name: str) -> bool:
        """Return whether the checkpoint has work on a job, finished or not."""
        return self._store is not None and any(self._store.group(problem).glob(f"{name}.*"))

    def first_changed(self, known: Sequence[tuple[Problem, Evaluations]]) -> Problem | None:
        """Return the first problem whose log-likelihood no longer gives the values beside it.

        For noise, pass many values that were not picked for being high, or one mean with its error.
        """
        self._call_witnesses([problem for problem, _ in known])
        same = self.run([Job(problem, "confirm", partial(_confirm, values)) for problem, values in known])
        return None if all(same) else known[same.index(False)][0]

    def run(self, jobs: Sequence[Job], count: bool = False) -> list[Any]:
        """Return the jobs' results, in order. With ``count``, they move the progress bar."""
        jobs, earlier = self._recalled(jobs)
        results = {
            i: self._settled[job.journal] for i, job in enumerate(jobs) if job.journal in self._settled
        }
        if count:
            self._bar.total = (self._bar.total or 0) + len(jobs)
            self._bar.update(len(results))
            self._bar.refresh()
        waiting = [i for i in range(len(jobs)) if i not in results]
        tasks = [self._task(jobs[i]) for i in waiting]
        problems = [jobs[i].problem for i in waiting]
        # Only the thread that limits BLAS can lift the limit, so this one does it for all.
        with _streams_kept(problems), single_blas_thread(), self._workers.running(tasks) as finished:
            for position, result in finished:
                i = waiting[position]
                if self._store and (journal := jobs[i].journal):
                    result = self._settled[journal] = self._store.keep(journal, result, earlier[i])
                results[i] = result
                self._bar.update(count)
        return [results[i] for i in range(len(jobs))]

    def run_each(
        self, jobs: Mapping[Problem, Sequence[Job]], count: bool = False
    ) -> dict[Problem, list[Any]]:
        """The same for a list of jobs on each problem."""
        results = iter(self.run([job for own in jobs.values() for job in own], count))
        return {problem: [next(results) for _ in own] for problem, own in jobs.items()}

    def _task(self, job: Job) -> Task[object]:
        return Task(partial(_execute, job), witness=self._witnesses.get(id(job.problem.log_likelihood)))

    def _recalled(self, jobs: Sequence[Job]) -> tuple[list[Job], list[object]]:
        """Return the jobs with their seeds and journals, and any result of each from another session."""
        placed, earlier = [], []
        settled: dict[Path, object] = {}
        for job in jobs:
            job, result = replace(job, seed=self.seed_for(job.problem.label, job.name)), None
            if self._store and job.keep:
                journal = self._store.group(job.problem) / f"{job.name}.log"
                if journal not in self._settled:
                    result, is_final = self._store.recall(journal)
                    settled |= {journal: result} if is_final else {}
                known = None if journal.exists() else getattr(result, "evaluations", None)
                job = replace(job, journal=journal, verify=self._verify, earlier=known)
            placed.append(job)
            earlier.append(result)
        if self._store and self._verify:
            self._confirm_best(self._store, placed, earlier)
        self._settled |= settled
        return placed, earlier

    def _confirm_best(self, store: Folder, jobs: Sequence[Job], results: Sequence[Any]) -> None:
        """Raise unless the best point of each group's stored results still has its value."""
        ends = [
            (job.problem, result.landmark)
            for job, result in zip(jobs, results, strict=True)
            if hasattr(result, "landmark") and store.group(job.problem) not in self._confirmed
        ]
        best = dict(sorted(ends, key=lambda pair: pair[1].y[0]))
        # The best of noisy runs owes something to luck, which its own error does not cover.
        if best and (
            changed := self.first_changed([(p, replace(e, sd=e.sd * np.nan)) for p, e in best.items()])
        ):
            raise store.changed_model(changed)
        self._confirmed |= set(map(store.group, best))


@contextmanager
def open_study(
    stage: str,
    seed: Seed,
    n_jobs: int | None,
    executor: Executor,
    progress: bool | None,
    checkpoint: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    verify: bool = True,
) -> Iterator[Study]:
    """Yield a study. ``settings`` is plain data that must be equal for ``checkpoint`` to be resumed."""
    workers, entropy, store = Workers(n_jobs, executor), int(make_rng(seed).integers(2**63)), None
    with ExitStack() as stack:
        if checkpoint is not None:
            root = Path(checkpoint).expanduser().resolve()
            if root.is_file():
                raise CheckpointError(f"checkpoint must name a folder, but {root} is a file.")
            store = Folder(root / stage)
            store.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(store.path))
            entropy = store.agree_on(settings or {}, entropy, seeded=seed is not None)
        bar = tqdm(desc=stage, total=0, unit="run", disable=None if progress is None else not progress)
        yield Study(stage, entropy, workers, store, verify, stack.enter_context(bar))


def _execute(job: Job) -> object:
    changed = watch(job.problem.data)
    with single_blas_thread():  # Sums split over threads round differently, and a search amplifies that.
        result = job.work(job)
    if changed():  # Only at some parameters, or the probe would have seen it.
        if job.journal:
            job.journal.unlink(missing_ok=True)
        raise ValueError("log_likelihood changed its data, which spoils later calls. Let it work on a copy.")
    return result


@contextmanager
def _streams_kept(problems: Sequence[Problem]) -> Iterator[None]:
    """Jobs in this process reseed the user's generators. Left so, those would repeat themselves later."""
    noisy = [(p.log_likelihood, p.other_data) for p in problems if p.noise != "exact"]
    with preserving_streams(noisy) if noisy else nullcontext():
        yield


def _probe(noisy: bool | None, allow_missing: probing.AllowMissing, job: Job) -> probing.Probe:
    return probing.probe(job.problem, job.stream(0), noisy, allow_missing)


def _stamp(job: Job) -> probing.Stamp:
    return probing.Stamp.of(job.problem, job.stream(0))


def _matches(stamp: probing.Stamp, job: Job) -> bool:
    return stamp.matches(job.problem, job.stream(0))


def _confirm(known: Evaluations, job: Job) -> bool:
    return not job.objective().find_change(known)
