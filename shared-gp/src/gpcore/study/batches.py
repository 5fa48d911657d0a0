"""Work on finished results, such as simulating from them, cut into batches that a checkpoint keeps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpcore.records import record
from gpcore.study.fingerprints import digest
from gpcore.study.problem import Problem
from gpcore.study.runner import Job, Study
from gpcore.types import Array

Work = Callable[[Array, int, Job], Any]
"""It takes rows of parameters, a seed and the job, and returns plain data."""


@record("gpcore.study.Batch")
@dataclass(frozen=True, eq=False)
class Batch:
    """What the work gave for one batch of points."""

    output: Any
    error: None = None


def run_batches(
    study: Study, work: Work, points: Mapping[Problem, Array], batch_size: int
) -> dict[Problem, list[Any]]:
    """Return the output of ``work`` for each batch of each problem's points.

    The first batch is always computed, and the others are stored under a digest of its output. So a
    checkpoint never gives back the output of another function, other data or other points.
    """

    def job(problem: Problem, first_row: int, name: str, keep: bool) -> Job:
        seed = study.seed_for(problem.label, f"batch-{first_row}")
        batch = points[problem][first_row : first_row + batch_size]
        return Job(problem, name, partial(_run_batch, work, batch, seed), keep=keep)

    firsts = study.run([job(problem, 0, "first", keep=False) for problem in points], count=True)
    later = {}
    for (problem, X), first in zip(points.items(), firsts, strict=True):
        identity = digest([first.output, problem.fingerprint.columns, np.asarray(X)])[:16]
        starts = range(batch_size, len(X), batch_size)
        later[problem] = [job(problem, row, f"batch-{identity}-{row}", keep=True) for row in starts]
    rest = study.run_each(later, count=True)
    return {
        problem: [batch.output for batch in (first, *rest[problem])]
        for problem, first in zip(points, firsts, strict=True)
    }


def _run_batch(work: Work, points: Array, seed: int, job: Job) -> Batch:
    return Batch(work(points, seed, job))
