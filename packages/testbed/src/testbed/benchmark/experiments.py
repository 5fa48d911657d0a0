"""Measurements that are each a small program: a function from an `Attempt` to its figures."""

import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from testbed.benchmark import inferring, minimizing
from testbed.benchmark.protocol import Attempt, Run
from testbed.problems import densities, psychometric, shapes
from testbed.problems.observers import TRUTH, observer
from testbed.problems.types import Array, Function, Inference, Minimization

Problem = Minimization | Inference
SLEEP = 0.2
N_WORKERS = 4
NEVER_STOP_BADS = {"tol_fun": 1e-9, "tol_mesh": 1e-14, "tol_stall_iters": 10**6, "max_iter": 10**6}


def pipeline(n_levels: int, attempt: Attempt) -> Run:
    """IBS, BADS and VBMC on the psychometric example. The time includes the simulator's."""
    from testbed.pipeline import analyse

    data, start = psychometric.experiment(n_levels), time.process_time()
    analysis = analyse(data, attempt.seed)
    return {
        "cpu": time.process_time() - start,
        "simulated_trials": analysis.n_simulated,
        "evals": int(analysis.fit["func_count"] + analysis.results["func_count"]),
        "fit_error": minimizing.error(data.exact_fit()[1], analysis.fit["x"]),
        **inferring.score(data.exact_posterior(), analysis.posterior, analysis.results),
    }


def _solve(problem: Problem, wrap: Callable[[Function], Function], attempt: Attempt, **how: Any) -> float:
    """Run the problem's solver on its wrapped target; return the error of the minimum or the evidence."""
    if isinstance(problem, Minimization):
        result = minimizing.bads(wrap(problem.fun), problem, attempt).optimize(**how)
        return minimizing.error(problem, result["x"])
    results = inferring.vbmc(wrap(problem.log_joint), problem, attempt).optimize(**how)[1]
    return float(abs(results["log_evidence"] - problem.log_evidence))


def _gaps(problem: Problem, attempt: Attempt, clock: Callable[[], float], **how: Any) -> Array:
    """Return the time from each evaluation to the next, in milliseconds."""
    times = []

    def stamped(fun: Function, x: Array) -> float:
        times.append(clock())
        return fun(x)

    _solve(problem, lambda fun: partial(stamped, fun), attempt, **how)
    return 1000 * np.diff(times)


def _early_and_late(gaps: Array) -> Run:
    """Compare the second tenth of a run, which is past the initial design, with the last."""
    tenths = np.array_split(gaps, 10)
    return {"evals": len(gaps) + 1, "ms_early": tenths[1].mean(), "ms_late": tenths[-1].mean()}


def _long_run(problem: Problem, n_evals: int, attempt: Attempt) -> Attempt:
    keep_going = NEVER_STOP_BADS if isinstance(problem, Minimization) else {"min_fun_evals": n_evals}
    return replace(attempt, options={**keep_going, "max_fun_evals": n_evals, **attempt.options})


def checkpoint_cost(build: Callable[[], Problem], n_evals: int, attempt: Attempt) -> Run:
    """The time that a checkpoint adds to each evaluation of one seeded run, at the best of three."""
    problem, plain, kept = build(), [], []
    attempt = _long_run(problem, n_evals, attempt)
    for _ in range(3):
        plain.append(_gaps(problem, attempt, time.perf_counter))
        with tempfile.TemporaryDirectory(dir=".") as folder:  # The system's own may be held in memory.
            kept.append(_gaps(problem, attempt, time.perf_counter, checkpoint=Path(folder, "run")))
    return _early_and_late(np.min(kept, axis=0) - np.min(plain, axis=0))


def _slowed(fun: Function) -> Function:
    def target(x: Array) -> float:  # A closure travels by value, so workers need not import the benchmark.
        time.sleep(SLEEP)
        return fun(x)

    return target


def workers(build: Callable[[], Problem], attempt: Attempt) -> Run:
    """Wall time and error with one worker and with several, whose start-up is included."""
    problem, figures = build(), Run()
    for name, n_jobs in (("serial", 1), ("parallel", N_WORKERS)):
        start = time.perf_counter()
        error = _solve(problem, _slowed, attempt, n_jobs=n_jobs)
        figures |= {f"seconds_{name}": time.perf_counter() - start, f"error_{name}": error}
    return {"speedup": figures["seconds_serial"] / figures["seconds_parallel"], **figures}


def bads_growth(attempt: Attempt) -> Run:
    """The CPU time an evaluation, early and late in 10,000 evaluations of 20 variables."""
    problem = shapes.placed(shapes.canyon, 20)
    return _early_and_late(_gaps(problem, _long_run(problem, 10_000, attempt), time.process_time))


@contextmanager
def resident_megabytes() -> Iterator[list[float]]:
    """Sample this process's memory into a list while the block runs."""
    import psutil

    samples: list[float] = []
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.02):
            samples.append(psutil.Process().memory_info().rss / 1e6)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        finished.set()


def vbmc_growth(attempt: Attempt) -> Run:
    """Time and peak memory for 1,000 evaluations of 10 variables."""
    problem = densities.lumpy(10)
    with resident_megabytes() as samples:
        run = inferring.measure(problem, _long_run(problem, 1000, attempt))
    return {**run, "megabytes": max(samples)}


def ibs_memory(num_reps: int, attempt: Attempt) -> Run:
    """The most memory that one estimate on 600 trials allocates."""
    from pyibs import IBS

    model = observer(2, 600, num_reps)
    responses = model.simulate(TRUTH, model.stimuli, np.random.default_rng(0))
    ibs = IBS(model.simulate, responses, model.stimuli, random_seed=attempt.seed, **attempt.options)
    tracemalloc.start()
    try:
        ibs(TRUTH, num_reps=num_reps)
        return {"megabytes": tracemalloc.get_traced_memory()[1] / 1e6}
    finally:
        tracemalloc.stop()


def import_time(module: str, attempt: Attempt) -> Run:
    """The CPU time to import a package's main class, in a new process that has NumPy and SciPy's basics."""
    program = (
        "import time, numpy, scipy.linalg, scipy.optimize, scipy.special; start = time.process_time(); "
        f"from {module} import {module.removeprefix('py').upper()}; print(time.process_time() - start)"
    )
    return {"seconds": float(subprocess.check_output([sys.executable, "-c", program]))}
