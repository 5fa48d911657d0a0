"""The jobs that measure how well a study's fits are determined: their curvatures and their profiles."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from scipy.special import ndtri

from gpcore.blackbox import Evaluations
from gpcore.blackbox.storage import PathLike
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import diagnostics, grouped_notes, warn
from gpcore.study.fingerprints import digest
from gpcore.study.params import study_names
from gpcore.study.results import Result, Stored, as_groups, confirmed_problems
from gpcore.study.runner import Job, Study, open_study
from gpcore.types import Seed
from pybads.study.curvature import Curvature, measure_curvature
from pybads.study.profiles import Intervals, Profile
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
    options: Mapping[str, object]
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


class Measurable(Stored):
    """The methods that one group's fit shares with the fits of many."""

    @property
    def _fits(self) -> list[Maximum]:
        return list(as_groups(self).values())

    def save(self, file: PathLike, overwrite: bool = False) -> None:
        """Write the results as plain data, with the standard errors if they are known or quick to measure.

        Parameters
        ----------
        file : str or path
        overwrite : bool
            Whether an existing file may be replaced.
        """
        if isinstance(file, str | os.PathLike):  # Pickling saves to memory, and must not call the model.
            add_curvatures_here(self._fits, only_if_quick=True)
        super().save(file, overwrite)

    def compute_errors(
        self,
        *,
        seed: Seed = None,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Measure the standard errors now, on any workers. Otherwise they are measured here, on first use.

        Parameters
        ----------
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the fit's.
        n_jobs, executor, checkpoint, progress : optional
            As in ``fit``.

        Returns
        -------
        Fit or Fits
            The result itself, which keeps the errors.
        """
        seed = self._fits[0].entropy if seed is None else seed
        with open_study("errors", seed, n_jobs, executor, progress, checkpoint) as study:
            add_curvatures(study, self._fits)
        return self

    def intervals(
        self,
        names: str | Iterable[str] | None = None,
        level: float = 0.95,
        *,
        seed: Seed = None,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Intervals:
        """Return profile-likelihood intervals, for every group.

        Each parameter in turn is held at a series of values while the others are fitted again. After a MAP
        fit, the priors stay in as penalties.

        Parameters
        ----------
        names : str or list of str, optional
            The parameters; by default, all free ones. ``"drift"`` stands for each of its levels.
        level : float
            The confidence level.
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the fit's.
        n_jobs, executor, checkpoint, progress : optional
            As in ``fit``. Each side of each profile can run on its own worker.

        Returns
        -------
        Intervals

        Examples
        --------
        >>> import pybads
        >>> fit = pybads.fit(lambda p, _: -((p["a"] - 1) ** 2) / 2, {"a": pybads.Param(-9, 9)}, seed=0)
        >>> [round(end, 1) for end in fit.intervals()["a"]]
        [-1.0, 3.0]
        """
        return self._intervals(names, level, seed, n_jobs, executor, checkpoint, progress)

    def _intervals(
        self,
        names: str | Iterable[str] | None,
        level: float,
        seed: Seed,
        n_jobs: int | None,
        executor: Executor | None,
        checkpoint: PathLike | None,
        progress: bool | None,
    ) -> Intervals:
        check_level(level)
        fits = [fit for fit in self._fits if not fit.error] or self._fits
        chosen = _chosen_names(fits, names)
        self.compute_errors(
            seed=seed, n_jobs=n_jobs, executor=executor, checkpoint=checkpoint, progress=progress
        )
        seed = fits[0].entropy if seed is None else seed
        with open_study("profile", seed, n_jobs, executor, progress, checkpoint) as study:
            profiles = _profile_all(study, fits, chosen, level)
        warn(grouped_notes((p.label, [f"{p.name}: {line}" for line in p.warnings]) for p in profiles))
        return Intervals(fits[0].by, chosen, profiles, diagnostics(fit for fit in self._fits if fit.error))


def _chosen_names(fits: Sequence[Maximum], names: str | Iterable[str] | None) -> list[str]:
    """Return the free parameters that ``names`` stands for, in which a whole parameter means its levels."""
    wholes = {name: getattr(fit.parameters[name], "name", name) for fit in fits for name in fit.names}
    free = [name for name in study_names(fits[0].parameters) if name in wholes]
    asked = free if names is None else [names] if isinstance(names, str) else list(names)
    if not asked or not set(asked) <= {*wholes, *wholes.values()}:
        raise ValueError(f"names must be one or more of the free parameters {free}, got {asked}.")
    return list(dict.fromkeys(name for one in asked for name in free if one in (name, wholes[name])))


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


def _profile_all(study: Study, fits: Sequence[Maximum], names: Sequence[str], level: float) -> list[Profile]:
    """Return the profiles of those of the ``names`` that each fit has. Each side is a job of its own.

    The fits must have their curvatures.
    """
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
