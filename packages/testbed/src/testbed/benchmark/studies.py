"""How a whole study, fits and then posteriors, scales with workers and with subjects."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from scipy.special import ndtr

from testbed.benchmark.experiments import resident_megabytes
from testbed.benchmark.protocol import Attempt, Run

N_TRIALS = 400
N_SUBJECTS_FOR_WORKERS = 80
"""About a minute and a half of work. Workers take up to 3 s to start, which a shorter study feels more."""
FEW_SUBJECTS = 4


def _p_right(p: dict[str, Any], stimulus: Any) -> Any:
    return p["lapse"] / 2 + (1 - p["lapse"]) * ndtr((stimulus - p["bias"]) / p["sigma"])


def _log_likelihood(p: dict[str, float], data: Any) -> float:
    right = _p_right(p, data["stimulus"].to_numpy())
    return float(np.log(np.where(data["choice"], right, 1 - right)).sum())


def _trials(n_subjects: int, seed: int) -> Any:
    """Return copies of a few observers, so that more subjects are more work but no harder."""
    import pandas as pd

    rng, shape = np.random.default_rng(seed), (FEW_SUBJECTS, N_TRIALS)
    stimulus = rng.normal(0, 3, shape)
    truth = {"sigma": rng.uniform(0.7, 2, (FEW_SUBJECTS, 1)), "bias": 0.3, "lapse": 0.06}
    columns = {"stimulus": stimulus, "choice": rng.random(shape) < _p_right(truth, stimulus)}
    table = pd.DataFrame({name: np.resize(column, n_subjects * N_TRIALS) for name, column in columns.items()})
    return table.assign(subject=np.repeat(np.arange(n_subjects), N_TRIALS))


def _study(trials: Any, attempt: Attempt, n_jobs: int = 1) -> tuple[float, list[float]]:
    """Return the wall time with the default numbers of starts and runs, and the log evidences."""
    import pybads
    import pyvbmc

    params = {
        "sigma": pybads.Param(0.1, 10, plausible=(0.5, 3)),
        "bias": pybads.Param(-3, 3, plausible=(-1, 1)),
        "lapse": pybads.Param(0.001, 0.5, plausible=(0.01, 0.2)),
    }
    how = {"by": "subject", "seed": attempt.seed, "n_jobs": n_jobs, "progress": False, **attempt.options}
    start = time.perf_counter()
    fits = pybads.fit(_log_likelihood, params, trials, **how)
    posteriors = pyvbmc.infer(_log_likelihood, params, trials, start=fits, **how)
    return time.perf_counter() - start, [posterior.log_evidence for posterior in posteriors.values()]


def workers(attempt: Attempt) -> Run:
    """Wall time with one worker and with two, whose start-up is included."""
    from gpcore.blackbox.parallel import end_local_workers

    trials = _trials(N_SUBJECTS_FOR_WORKERS, attempt.seed)
    (one, evidences), (two, again) = (_study(trials, attempt, n_jobs) for n_jobs in (1, 2))
    end_local_workers()  # The next run must start its workers too.
    return {"speedup": one / two, "seconds_1": one, "seconds_2": two, "identical": int(evidences == again)}


def _whole_study(n_subjects: int, attempt: Attempt) -> tuple[float, float]:
    """Return the seconds of a study once its imports are done, and the process's peak megabytes."""
    with resident_megabytes() as samples:
        trials = _trials(n_subjects, attempt.seed)
        seconds = _study(trials, attempt)[0]
    return seconds, max(samples)


def subjects(attempt: Attempt) -> Run:
    """Wall time and peak memory of a new process that studies a few subjects, or ten times as many.

    ``work_ratio`` leaves out the process's start-up. It is 10, give or take chance, if the cost is linear.
    """
    figures, work = {}, {}
    for size, n_subjects in (("few", FEW_SUBJECTS), ("many", 10 * FEW_SUBJECTS)):
        start = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            work[size], figures[f"megabytes_{size}"] = process.submit(
                _whole_study, n_subjects, attempt
            ).result()
        figures[f"seconds_{size}"] = time.perf_counter() - start
    return {
        "time_ratio": figures["seconds_many"] / figures["seconds_few"],
        "work_ratio": work["many"] / work["few"],
        "memory_ratio": figures["megabytes_many"] / figures["megabytes_few"],
        **figures,
    }
