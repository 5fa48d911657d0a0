"""Running tasks here, on local processes, or on an executor that the user brings.

Another process must compute what the caller would. So the user's own modules travel by value, with their
present code and state, and before its first task each worker repeats a call that the caller has made.
"""

import concurrent.futures
import math
import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any

lazy from joblib import cpu_count, effective_n_jobs
lazy from joblib.externals.loky import ProcessPoolExecutor

from gpcore.blackbox.remote import Parcel, Witness, WorkerDiffersError, end_with, run_parcel
from gpcore.checks import is_whole

Executor = Any
"""A ``concurrent.futures`` executor or a Dask client."""

IDLE_SECONDS = 300
"""Local workers wait this long for more work, since starting one takes seconds."""
_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
_POOLS: dict[tuple[int, int], Executor] = {}


@dataclass(frozen=True)
class Task[T]:
    """A call to make. It is left out unless it can start by ``deadline``, as ``time.time`` counts."""

    call: partial[T]
    deadline: float = math.inf
    witness: Witness | None = None


class Workers:
    """Where tasks run: here, on ``n_jobs`` local processes, or on an executor or Dask client.

    With an executor, ``n_jobs`` says how many workers it has, if it does not tell.
    """

    def __init__(self, n_jobs: int | None = None, executor: Executor = None) -> None:
        if n_jobs is not None and not (is_whole(n_jobs) and n_jobs):
            raise ValueError(f"n_jobs must be a number of processes, or -1 for one a core, got {n_jobs!r}.")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be a concurrent.futures executor or a Dask client, got {executor!r}."
            )
        self._n_jobs, self._executor, self._by_value = n_jobs, executor, True
        self.serial = executor is None and self.count == 1
        """Whether tasks run one by one in the calling thread."""
        self.share_memory = self.serial or isinstance(executor, concurrent.futures.ThreadPoolExecutor)
        """Whether tasks see the caller's own objects rather than copies."""

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        n_jobs, executor = self._n_jobs, self._executor
        if n_jobs not in (None, 1) and (executor is None or n_jobs < 0):
            return int(effective_n_jobs(int(n_jobs)))  # It is 1 in a process that may have no children.
        if n_jobs is not None or executor is None:
            return int(n_jobs or 1)
        if hasattr(executor, "nthreads"):  # Dask
            return max(1, sum(executor.nthreads().values()))
        return int(getattr(executor, "_max_workers", os.cpu_count() or 1))

    @contextmanager
    def running[T](self, tasks: Sequence[Task[T]]) -> Iterator[Iterator[tuple[int, T]]]:
        """Yield an iterator of the tasks' positions and results, as they finish. Leaving cancels the rest."""
        if self.serial:  # These iterators add no frames to the user's tracebacks.
            calls = (task.call for task in takewhile(lambda task: time.time() <= task.deadline, tasks))
            yield enumerate(map(partial.__call__, calls))
        else:
            with closing(self._on_sound_workers(dict(enumerate(tasks)))) as results:
                yield results

    def _on_sound_workers[T](self, tasks: dict[int, Task[T]]) -> Generator[tuple[int, T]]:
        """If workers are dead or differ, try fresh ones, and then let them import the user's modules."""
        for retry_by_value in (True, False, None):
            try:
                yield from self._as_completed(tasks)
                return
            except WorkerDiffersError, concurrent.futures.BrokenExecutor:
                if retry_by_value is None:
                    raise
                self._by_value = retry_by_value

    def _as_completed[T](self, tasks: dict[int, Task[T]]) -> Iterator[tuple[int, T]]:
        """Run the tasks, and take each out of ``tasks`` once it is done."""
        executor, count = self._executor, self.count
        if executor is None:
            executor = _local_pool(count)
        elif hasattr(executor, "get_executor"):  # Dask would otherwise merge calls that look alike.
            executor = executor.get_executor(pure=False)
        running: dict[concurrent.futures.Future[Any], int] = {}
        waiting = iter(list(tasks))
        try:
            while tasks:
                for i in islice(waiting, 2 * count - len(running)):
                    running[executor.submit(self._sendable(tasks[i]))] = i
                done, _ = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
                # Results come before errors, so that an error loses no finished evaluation.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    results = future.result() if self.share_memory else Parcel.results(future.result())
                    i = running.pop(future)
                    del tasks[i]
                    yield from ((i, result) for result in results)
        finally:
            if tasks and self._executor is None:  # Their work is no longer wanted, or they cannot be trusted.
                while not all(future.running() or future.done() for future in running):
                    time.sleep(0.001)  # loky fails to shut down with tasks that it has yet to queue.
                _POOLS.pop((os.getpid(), count), executor).shutdown(kill_workers=True)
            for future in running:
                future.cancel()

    def _sendable[T](self, task: Task[T]) -> partial[Any]:
        if self.share_memory:
            return partial(_if_in_time, task)
        witness = task.witness.packed(self._by_value) if task.witness else None
        return partial(run_parcel, Parcel.of(task.call, self._by_value), witness, task.deadline)


def _if_in_time[T](task: Task[T]) -> list[T]:
    return [task.call()] if time.time() <= task.deadline else []


def end_local_workers() -> None:
    """End the local processes that are waiting for more work."""
    for key in [key for key in _POOLS if key[0] == os.getpid()]:  # A fork inherits its parent's entries.
        _POOLS.pop(key).shutdown()


def _local_pool(count: int) -> Executor:
    """Return processes of our own: joblib's are shared with other libraries, so we could not renew them."""
    if (key := (os.getpid(), count)) not in _POOLS:
        limits = {name: os.environ.get(name, str(max(cpu_count() // count, 1))) for name in _THREAD_LIMITS}
        # On Windows a worker's parent may be a launcher, and an orphan keeps its parent's number.
        watching = {"initializer": end_with, "initargs": (os.getpid(),)} if os.name == "posix" else {}
        _POOLS[key] = ProcessPoolExecutor(count, timeout=IDLE_SECONDS, env=limits, **watching)
    return _POOLS[key]
