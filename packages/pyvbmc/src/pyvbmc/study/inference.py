"""Inferring each group's posterior by one or more runs, which are stacked and held against each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.blackbox.parallel import Executor
from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.study import Param, Problem, Study
from gpcore.study.arguments import make_problems, settings_of, solver_options
from gpcore.study.fingerprints import digest
from gpcore.study.groups import Label, by_columns, of_group
from gpcore.study.params import Space, check_params, free_names
from gpcore.study.probing import AllowMissing
from gpcore.study.problem import LogLikelihood
from gpcore.study.results import Result, as_groups, deliver, origin
from gpcore.study.runner import Job, open_study
from gpcore.types import Array, Seed
from pyvbmc.engine.training_set import bulk_depth
from pyvbmc.study.results import Posterior, Posteriors
from pyvbmc.study.runs import Head, Run, inference_box, run_vbmc
from pyvbmc.study.slices import likely_values
from pyvbmc.study.stacking import Stacked, in_doubt, stack_runs, sum_slices
from pyvbmc.vbmc.options import default_budget

Fitted = Result | Mapping[Label, Result] | None
"""What ``pybads.fit`` returned."""

FIRST_CLIMBS, LATER_CLIMBS = 4, 2
"""Runs search harder for other modes than ``VBMC`` does by default, which costs less than further runs."""
BUDGET_FACTOR = 3
"""Their default budget, as a multiple of that of ``VBMC``. Only further modes and hard ridges use it."""
DEEPEST_OPTIMUM = 10
"""In bulk depths. A fit's optimum that is worse holds no mass, even if its search stopped short."""
MAX_RUNS = 4
"""With ``n_runs=None``."""


class _InferKeywords(TypedDict, total=False):
    """The keywords of ``infer`` that have no bearing on the type of its result."""

    start: Fitted
    n_runs: int | None
    noisy: bool | None
    allow_missing: AllowMissing
    options: Mapping[str, object] | None
    seed: Seed
    n_jobs: int | None
    executor: Executor
    checkpoint: PathLike | None
    verify: bool
    progress: bool | None


@overload
def infer(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object = None,
    *,
    by: None = None,
    **keywords: Unpack[_InferKeywords],
) -> Posterior: ...
@overload
def infer(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object,
    *,
    by: str | int | Sequence[str | int],
    **keywords: Unpack[_InferKeywords],
) -> Posteriors: ...
def infer(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object = None,
    *,
    by: str | int | Sequence[str | int] | None = None,
    start: Fitted = None,
    n_runs: int | None = None,
    noisy: bool | None = None,
    allow_missing: AllowMissing = False,
    options: Mapping[str, object] | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    executor: Executor = None,
    checkpoint: PathLike | None = None,
    verify: bool = True,
    progress: bool | None = None,
) -> Posterior | Posteriors:
    """Infer the posterior and the model evidence for each group of the data.

    Parameters
    ----------
    log_likelihood : callable
        ``log_likelihood(p, data)``, where ``p`` is a dict of the parameters' values. Higher is better,
        and the prior is added for you. It returns a number or a term for each row, or ``(value, sd)``
        if it is noisy.
    params : dict of Param
        The parameters by name. One with an infinite bound needs a prior.
    data : DataFrame or any object, optional
        What ``log_likelihood`` gets: all of it, or with ``by`` one group's rows.
    by : str or list of str, optional
        The columns whose values tell groups, such as subjects, apart.
    start : Fit or Fits, optional
        What ``pybads.fit`` returned for the same log-likelihood and data. The runs reuse its
        evaluations and follow up each of its optima. A second run starts cold, as an independent opinion.
    n_runs : int, optional
        Runs of VBMC for each group. By default there is one, and up to four while the result is in doubt.
    noisy : bool, optional
        Whether a log-likelihood that returns no SD is noisy. By default a few repeated calls decide.
    allow_missing : bool or list of str
        Columns whose missing values the log-likelihood deals with itself. In any other column that it
        reads, they are an error.
    options : dict, optional
        Options for each run of VBMC, such as ``max_fun_evals``.
    seed : int, SeedSequence or Generator, optional
        Fixes the results, whatever the workers.
    n_jobs : int, optional
        The number of local processes; -1 means one for each core.
    executor : concurrent.futures.Executor or Dask client, optional
        Run there instead.
    checkpoint : str or path, optional
        A folder that keeps every evaluation. The same call resumes from it.
    verify : bool
        On resuming, refuse a log-likelihood or prior that gives other values than before.
    progress : bool, optional
        Whether to show a progress bar. The default is to show it in a terminal.

    Returns
    -------
    Posterior or Posteriors
        With ``by``, a mapping from each group's label to its ``Posterior``.

    Examples
    --------
    >>> params = {"rate": Param(0, 1)}
    >>> posterior = infer(lambda p, _: 7 * math.log(p["rate"]) + 3 * math.log(1 - p["rate"]), params, seed=0)
    >>> round(posterior.log_evidence, 1)  # log B(8, 4)
    -7.2
    """
    space, by = _proper_space(params), by_columns(by)
    n_runs, options = None if n_runs is None else whole_number("n_runs", n_runs), solver_options(options)
    problems = make_problems(log_likelihood, space, data, by)
    fits = {} if start is None else _matching_fits(start, problems)
    settings = settings_of(space, options)
    with open_study("infer", seed, n_jobs, executor, progress, checkpoint, settings, verify) as study:
        origins = {label: digest([fit.landmark.X, len(fit.starts)]) for label, fit in fits.items()}
        problems = study.prepare(problems, noisy, allow_missing, origins)
        usable = [problem for problem in problems if not problem.error]
        heads = _heads_from_fits(study, usable, fits)
        heads |= _heads_for_circles(study, [problem for problem in usable if problem not in heads], options)
        stacks = _solve_and_sum(study, [RunRequest(p, heads.get(p), n_runs) for p in problems], options)
    posteriors = [
        Posterior(**origin(study, problem, by, stack.landmark) | vars(stack))
        for problem, stack in zip(problems, stacks, strict=True)
    ]
    deliver(posteriors, problems)
    return Posteriors({one.label: one for one in posteriors}) if by else posteriors[0]


def _proper_space(params: Mapping[str, Param]) -> Space:
    check_params(params)
    for name in free_names(params):
        param = params[name]
        if math.isinf(param.upper - param.lower) and (param.prior is None or param.integer):
            raise ValueError(
                f"The parameter {name!r} has an infinite bound, but the evidence needs a proper prior. "
                f"Give {param!r} finite bounds{'' if param.integer else ' or a prior'}."
            )
    return Space(params, use_priors=True)


def _matching_fits(start: Fitted, problems: Sequence[Problem]) -> dict[Label, Any]:
    """Return each group's successful fit, once sure that it is of the same parameters and data."""
    fits = as_groups(start)
    if not isinstance(fits, Mapping) or not all(
        isinstance(f, Result) and hasattr(f, "starts") for f in fits.values()
    ):
        raise TypeError(f"start must be what pybads.fit returned, got a {type(start).__name__}.")
    if len(fits) == 1 and problems[0].label is None:  # One group's fit, for that group's rows.
        fits = {None: next(iter(fits.values()))}
    for problem in problems:
        fit, group = fits.get(problem.label), of_group(problem.label)
        if fit is None:
            raise ValueError(
                f"start has no fit{group or ' for the data as a whole'}. Use the same by as in fit."
            )
        theirs, ours = (
            {name: p.fixed for name, p in each.items()} for each in (fit.parameters, problem.space.params)
        )
        if theirs != ours:
            raise ValueError(f"start has other parameters or fixed values than params: {fit.parameters}.")
        if not fit.fingerprint.matches(problem.fingerprint):
            raise ValueError(f"start was fitted to other data{group}. Fit these data, or leave start out.")
    return {p.label: fits[p.label] for p in problems if not fits[p.label].error and p.space.names}


def _heads_from_fits(
    study: Study, problems: Sequence[Problem], fits: Mapping[Label, Any]
) -> dict[Problem, Head]:
    heads, witnesses = {}, []
    for problem in (problem for problem in problems if problem.label in fits):
        fit, space = fits[problem.label], problem.space
        if fit.noise != problem.noise:
            raise ValueError(
                f"The noise was {fit.noise} in start and is {problem.noise} now. "
                "Pass the same log_likelihood and noisy as to fit."
            )
        known = Evaluations.joined([fit.landmark, *(start.evaluations for start in fit.starts)])
        columns = [fit.names.index(name) for name in space.names]
        known = replace(known, X=known.X[:, columns])
        optima = Evaluations.joined([start.landmark for start in fit.starts])
        others = optima.X[optima.y > known.y[0] - DEEPEST_OPTIMUM * bulk_depth(len(columns))][:, columns]
        heads[problem] = Head(known.X[0], known[1:], others)
        inside = known[1:][space.box.contains(known.X[1:])]
        witnesses.append((problem, inside if len(inside) else known[:1][space.box.contains(known.X[:1])]))
    if changed := study.first_changed([pair for pair in witnesses if len(pair[1])]):
        raise ValueError(
            f"start was fitted with another log-likelihood: this one gives other values"
            f"{of_group(changed.label)}. Pass the very function that fit got, with the same sign."
        )
    return heads


def _heads_for_circles(
    study: Study, problems: Sequence[Problem], options: Mapping[str, object]
) -> dict[Problem, Head]:
    """Without a fit, a pilot run finds the optimum that a circle is cut opposite."""
    periodic = [problem for problem in problems if problem.space.periodic.any()]
    jobs = [
        Job(p, "pilot", partial(run_vbmc, options, inference_box(p.space, None), None), keep=True)
        for p in periodic
    ]
    pilots = zip(periodic, study.run(jobs, count=True), strict=True)
    return {problem: Head(run.landmark.X[0], run.landmark[:0]) for problem, run in pilots if not run.error}


@dataclass(frozen=True, eq=False)
class RunRequest:
    """Runs on one problem: a group's, or a slice of it, whose jobs then have a ``prefix``."""

    problem: Problem
    head: Head | None
    n_runs: int | None
    prefix: str = ""

    def next_runs(self, study: Study, done: Sequence[Run], options: Mapping[str, object]) -> list[Job]:
        """Return the runs to make after those ``done``: all that were asked for, or one more if in doubt.

        The second run is the cold one, so that a run is the same whatever ``n_runs`` is.
        """
        problem, head = self.problem, self.head
        if problem.error or not problem.space.names:
            return []
        is_needed = in_doubt(done, problem.noise == "exact") and len(done) < MAX_RUNS
        is_begun = study.holds(problem, f"{self.prefix}run-{len(done)}")  # What was paid for is used.
        total = self.n_runs or len(done) + (is_needed or is_begun)
        budget = BUDGET_FACTOR * default_budget(len(problem.space.names), problem.noise != "exact")
        box, jobs = inference_box(problem.space, head.optimum if head else None), []
        for i in range(len(done), total):
            own = {"n_climbs": LATER_CLIMBS if i else FIRST_CLIMBS, "max_fun_evals": budget, **options}
            work = partial(run_vbmc, own, box, None if i == 1 else head)
            jobs.append(Job(problem, f"{self.prefix}run-{i}", work, keep=True))
        return jobs

    def stacking(self, runs: list[Run]) -> Job:
        """A stack is worth keeping if it takes evaluations of its own."""
        name = f"{self.prefix}stack-{digest([run.log_evidence for run in runs])[:16]}"
        return Job(self.problem, name, partial(stack_runs, runs), keep=any(run.n_impossible for run in runs))

    def holding(self, held: Array, share: float, optimum: Array) -> RunRequest:
        """Return the request for a slice that has this share of the posterior, and so of the runs."""
        space, free = self.problem.space, np.isnan(held)
        known = self.head.evaluations if self.head else Evaluations.none(len(held))
        known = known[np.all(free | (held == known.X), axis=1)]
        # The head's optimum comes first, since it decides where circles are cut.
        head = Head((self.head.optimum if self.head else optimum)[free], replace(known, X=known.X[:, free]))
        problem = replace(self.problem, space=space.holding(held))
        return RunRequest(
            problem, head, self.n_runs and math.ceil(share * self.n_runs), f"slice-{digest(held)[:16]}-"
        )


def _solve(study: Study, requests: Sequence[RunRequest], options: Mapping[str, object]) -> list[Stacked]:
    runs: dict[Problem, list[Run]] = {request.problem: [] for request in requests}
    unsettled = list(requests)
    while unsettled:
        jobs = {
            request.problem: request.next_runs(study, runs[request.problem], options) for request in unsettled
        }
        unsettled = [request for request in unsettled if jobs[request.problem]]
        for problem, new in study.run_each(jobs, count=True).items():
            runs[problem] += new
    return study.run([request.stacking(runs[request.problem]) for request in requests])


def _solve_and_sum(
    study: Study, requests: Sequence[RunRequest], options: Mapping[str, object]
) -> list[Stacked]:
    """Solve each request as a smooth problem, and again in slices if it has well-determined integers."""
    stacks, values, for_slices = _solve(study, requests, options), {}, []
    for i, (request, smooth) in enumerate(zip(requests, stacks, strict=True)):
        if smooth.stack is not None and request.problem.space.integer.any():
            values[i] = likely_values(smooth.stack, request.problem.space)
            for_slices += [
                request.holding(*pair, smooth.landmark.X[0]) for pair in zip(*values[i], strict=True)
            ]
    parts = iter(_solve(study, for_slices, options))
    for i, (held, shares) in values.items():
        if len(held):
            stacks[i] = sum_slices(
                stacks[i], requests[i].problem.space, held, shares, [next(parts) for _ in held]
            )
    return stacks
