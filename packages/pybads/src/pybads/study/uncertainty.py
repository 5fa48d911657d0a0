"""The jobs that measure how well a study's fits are determined: their curvatures and their profiles."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from scipy.special import ndtri

from gpcore.blackbox import Evaluations
from gpcore.study.fingerprints import digest
from gpcore.study.results import Result, confirmed_problems
from gpcore.study.runner import Job, Study, open_study
from pybads.study.curvature import Curvature, measure_curvature
from pybads.study.profiles import Profile
from pybads.study.profiling import Point, begin, trace
from pybads.study.starts import Start

QUICK_SECONDS = 30
"""Showing or saving fits measures their standard errors only if that should take less than this."""
CALLS_PER_TERM = {"exact": 3, "noisy": 8}
"""Roughly what a curvature costs, for each coefficient of the quadratic."""


@dataclass(eq=False, repr=False, kw_only=True)
class Maximum(Result):
    """What a search leaves behind, and later measurements start from."""

    starts: list[Start]
    """Every run of the optimiser: the winner, then the others from best to worst."""
    options: dict[str, Any]
    """The options that BADS was given."""
    on_bound: tuple[str, ...] = ()
    """The parameters that ended on a hard bound."""
    curvature: Curvature | None = None
    """What the standard errors rest on, once it has been measured."""

    def _job_name(self, kind: str, *details: object) -> str:
        """The name holds all that the result depends on, so that a checkpoint cannot give a stale one."""
        identity = [
            repr(self.parameters),
            self.fingerprint.rows,
            self.landmark.X,
            self.landmark.y,
            self.log_prior,
        ]
        return f"{kind}-{digest([*identity, len(self.starts), *details])[:16]}"


def add_curvatures(study: Study, fits: Sequence[Maximum]) -> None:
    """Give each successful fit its ``curvature``, unless it has one."""
    fits = [fit for fit in fits if not (fit.error or fit.curvature)]
    jobs = []
    for fit, problem in zip(fits, confirmed_problems(fits, study), strict=True):
        known = Evaluations.joined([fit.landmark, *(start.evaluations for start in fit.starts)])
        work = partial(measure_curvature, fit.landmark, known, fit.on_bound)
        jobs.append(Job(problem, fit._job_name("curvature"), work, keep=True))
    for fit, curvature in zip(fits, study.run(jobs, count=True), strict=True):
        fit.curvature = curvature


def add_curvatures_here(fits: Sequence[Maximum], only_if_quick: bool = False) -> None:
    """The same in this process. With ``only_if_quick``, do nothing that would be slow or would fail."""
    if only_if_quick:
        # A model that has changed or broken since must not keep its results from being shown or saved.
        with suppress(Exception):
            if sum(map(_seconds_for_curvature, fits)) < QUICK_SECONDS:
                add_curvatures_here([fit for fit in fits if fit._problem])
    elif not all(fit.error or fit.curvature for fit in fits):
        with open_study("errors", fits[0].entropy, n_jobs=None, executor=None, progress=False) as study:
            add_curvatures(study, fits)


def _seconds_for_curvature(fit: Maximum) -> float:
    if fit.curvature or fit._problem is None:
        return 0.0
    n_terms = (len(fit.names) + 1) * (len(fit.names) + 2) / 2
    return fit._problem.seconds * n_terms * CALLS_PER_TERM["exact" if fit.noise == "exact" else "noisy"]


def profile_all(study: Study, fits: Sequence[Maximum], names: Sequence[str], level: float) -> list[Profile]:
    """Return the profiles of those of the ``names`` that each fit has. Each side is a job of its own."""
    add_curvatures(study, fits)
    z, owners, jobs = float(ndtri((1 + level) / 2)), [], []
    for fit, problem in zip(fits, confirmed_problems(fits, study), strict=True):
        assert fit.curvature is not None
        estimate = Point(0.0, fit.landmark.X[0], fit.landmark.y[0] + fit.log_prior, fit.landmark.sd[0])
        optima = [Point(0.0, s.landmark.X[0], s.score, s.score_sd) for s in fit.starts[1:] if not s.error]
        for name in filter(fit.names.__contains__, names):
            owners.append(fit)
            for direction in (-1, 1):
                side = begin(
                    problem.space, estimate, fit.names.index(name), direction, z, fit.noise != "exact"
                )
                work = partial(trace, side, optima, fit.curvature, fit.options)
                jobs.append(Job(problem, fit._job_name("profile", name, direction, level), work, keep=True))
    sides = study.run(jobs, count=True)
    return [Profile.of(fit, level, sides[2 * i : 2 * i + 2]) for i, fit in enumerate(owners)]
