"""Fitting each group from several starts, and choosing among them without bias."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict, Unpack, overload

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.blackbox.parallel import Executor
from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import Param, Problem, Study
from gpcore.study.arguments import make_problems, settings_of, solver_options
from gpcore.study.diagnostics import fault_warnings, sign_warning
from gpcore.study.fingerprints import digest
from gpcore.study.groups import Label, by_columns, listing
from gpcore.study.params import Space
from gpcore.study.probing import AllowMissing
from gpcore.study.problem import LogLikelihood, same_values
from gpcore.study.results import deliver, origin
from gpcore.study.runner import Job, open_study
from gpcore.types import Array, Seed
from pybads.engine import Ending
from pybads.study.estimate_checks import bounds_reached, idle_parameters
from pybads.study.fits import Fits
from pybads.study.guesses import GivenStarts, Guess, guesses_for
from pybads.study.observations import NumberOfObservations, count_scored
from pybads.study.results import Fit
from pybads.study.starts import (
    Start,
    endings_of,
    knows_basins,
    n_starts_due,
    restart_points,
    run_start,
    with_shared_optima,
)

CONTENDER_SDS = 3
"""Noisy starts within this many errors of the best may be the best, and so are evaluated again."""
SHORTFALL = 0.1
"""A fit that lies further than this below a nested model's, beyond any noise, gets a warning."""


class _Keywords(TypedDict, total=False):
    """The keywords of ``fit`` that have no bearing on the type of its result."""

    n_starts: int | None
    start: GivenStarts
    method: str
    n_obs: NumberOfObservations
    noisy: bool | None
    n_repeats: int
    allow_missing: AllowMissing
    options: Mapping[str, object] | None
    seed: Seed
    n_jobs: int | None
    executor: Executor
    checkpoint: PathLike | None
    verify: bool
    progress: bool | None


@overload
def fit(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object = None,
    *,
    by: None = None,
    **keywords: Unpack[_Keywords],
) -> Fit: ...
@overload
def fit(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object,
    *,
    by: str | int | Sequence[str | int],
    **keywords: Unpack[_Keywords],
) -> Fits: ...
def fit(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: object = None,
    *,
    by: str | int | Sequence[str | int] | None = None,
    n_starts: int | None = None,
    start: GivenStarts = None,
    method: str = "ml",
    n_obs: NumberOfObservations = None,
    noisy: bool | None = None,
    n_repeats: int = 30,
    allow_missing: AllowMissing = False,
    options: Mapping[str, object] | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    executor: Executor = None,
    checkpoint: PathLike | None = None,
    verify: bool = True,
    progress: bool | None = None,
) -> Fit | Fits:
    """Maximise a log-likelihood, from several starts, for each group of the data.

    Parameters
    ----------
    log_likelihood : callable
        ``log_likelihood(p, data)``, where ``p`` is a dict of the parameters' values. Higher is better.
        It returns a number or a term for each row, or ``(value, sd)`` if it is noisy. ``-inf`` means
        impossible.
    params : dict of Param
        The parameters by name.
    data : DataFrame or any object, optional
        What ``log_likelihood`` gets: all of it, or with ``by`` one group's rows.
    by : str or list of str, optional
        The columns whose values tell groups, such as subjects, apart.
    n_starts : int, optional
        Runs of BADS for each group. By default, starts go on while they turn up new optima.
    start : Fit, Fits, dict, table, or a list of those, optional
        Where the first starts begin. From the fits of a nested model, the larger model scores no lower.
        A dict gives values by name, or such a dict for each group; a table has a row for each group.
        Parameters that are left out are filled in.
    method : {"ml", "map"}
        Maximum likelihood, which ignores the priors, or maximum a posteriori.
    n_obs : int, str or callable, optional
        The ``n`` of BIC: a number, a column of counts to add up, or a function of a group's data.
        The default is the number of rows.
    noisy : bool, optional
        Whether a log-likelihood that returns no SD is noisy. By default a few repeated calls decide.
    n_repeats : int
        Fresh evaluations behind the reported value of a noisy log-likelihood.
    allow_missing : bool or list of str
        Columns whose missing values the log-likelihood deals with itself. In any other column that it
        reads, they are an error.
    options : dict, optional
        Options for each run of BADS, such as ``max_fun_evals``.
    seed : int, SeedSequence or Generator, optional
        Fixes the results, whatever the workers.
    n_jobs : int, optional
        The number of local processes; -1 means one for each core.
    executor : concurrent.futures.Executor or Dask client, optional
        Run there instead.
    checkpoint : str or path, optional
        A folder that keeps every evaluation. The same call resumes from it.
    verify : bool
        On resuming, refuse a log-likelihood that gives other values than before.
    progress : bool, optional
        Whether to show a progress bar. The default is to show it in a terminal.

    Returns
    -------
    Fit or Fits
        With ``by``, a mapping from each group's label to its ``Fit``.

    Examples
    --------
    >>> result = fit(lambda p, y: -((y - p["mean"]) ** 2).sum() / 2, {"mean": Param(-9, 9)}, np.arange(5))
    >>> round(result.params["mean"], 1)
    2.0
    """
    plan, columns = Plan.of(params, method, n_starts, n_repeats, n_obs, options), by_columns(by)
    problems = make_problems(log_likelihood, plan.space, data, columns)
    guesses = guesses_for(start, problems, columns)
    settings = settings_of(plan.space, plan.options)
    with open_study("fit", seed, n_jobs, executor, progress, checkpoint, settings, verify) as study:
        problems = study.prepare(problems, noisy, allow_missing)
        fits = plan.run(study, problems, columns, guesses)
    deliver(fits, problems)
    return Fits({one.label: one for one in fits}) if columns else fits[0]


@record("pybads.study.Winner")
@dataclass(frozen=True, eq=False)
class Winner:
    """The best start of a group, with a fresh value, and the values by which all starts were ranked."""

    index: int
    landmark: Evaluations
    ranked_by: list[Evaluations]
    error: str | None
    idle: tuple[str, ...] = ()
    """The free parameters that have no effect on the log-likelihood there."""
    on_bound: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """How each group is fitted."""

    space: Space
    n_starts: int | None
    n_repeats: int
    n_obs: NumberOfObservations
    options: dict[str, object]

    @classmethod
    def of(
        cls,
        params: Mapping[str, Param],
        method: str,
        n_starts: int | None,
        n_repeats: int,
        n_obs: NumberOfObservations,
        options: Mapping[str, object] | None,
    ) -> Plan:
        """Return a plan from the user's arguments."""
        if str(method).lower() not in ("ml", "map"):
            raise ValueError(f"method must be 'ml' or 'map', got {method!r}.")
        space = Space(params, use_priors=method.lower() == "map")
        n_starts = None if n_starts is None else whole_number("n_starts", n_starts)
        n_repeats = whole_number("n_repeats", n_repeats, least=4)
        return cls(space, n_starts if space.names else 1, n_repeats, n_obs, solver_options(options))

    def run(
        self,
        study: Study,
        problems: Sequence[Problem],
        by: tuple[Label, ...],
        guesses: Mapping[Label, Sequence[Guess]] | None = None,
    ) -> list[Fit]:
        """Return the fit of each prepared problem. Its first starts begin at its ``guesses``, by label."""
        counts = count_scored(study, problems, self.n_obs)
        given = {p: (guesses or {}).get(p.label, ()) for p in problems}
        starts: dict[Problem, list[Start]] = {p: [] for p in problems}
        # A round's starts depend only on the rounds before, so the workers cannot change them.
        while jobs := {p: own for p in problems if (own := self._next_round(study, p, starts[p], given[p]))}:
            for problem, results in study.run_each(jobs, count=True).items():
                starts[problem] = with_shared_optima(starts[problem] + results)
        finished = [p for p in problems if not all(start.error for start in starts[p])]
        winners = dict(zip(finished, study.run([self._final(p, starts[p]) for p in finished]), strict=True))
        return [
            self._assemble(study, p, by, n_obs, starts[p], winners.get(p), given[p])
            for p, n_obs in zip(problems, counts, strict=True)
        ]

    def _next_round(
        self, study: Study, problem: Problem, done: list[Start], guesses: Sequence[Guess]
    ) -> list[Job]:
        """Return a group's next starts, or none if it has had enough."""
        given = {f"given-{digest(dict(guess.values))[:16]}": guess.values for guess in guesses}
        if problem.error or (done and (self.n_starts or not problem.space.names)):
            return []
        if not done:
            n_own = 1 if self.n_starts is None else self.n_starts - len(given)
            points = given | {f"start-{i}": None if i else problem.x0 for i in range(n_own)}
            earlier = None if self.n_starts else ()
            return [self._start(problem, name, x0, earlier) for name, x0 in points.items()]
        first = len(done) - len(given)
        last = first + n_starts_due(done)
        while study.holds(problem, f"start-{last}"):  # A checkpoint's starts cost nothing, and may be better.
            last += 1
        names = [f"start-{i}" for i in range(first, last)]
        if not knows_basins(done):
            return [self._start(problem, name, None, ()) for name in names]
        known, seeds = endings_of(done), [study.seed_for(problem.label, name) for name in names]
        origins = restart_points(known, problem.space, seeds)
        return [self._start(problem, name, x0, known) for name, x0 in zip(names, origins, strict=True)]

    def _start(
        self,
        problem: Problem,
        name: str,
        x0: Array | Mapping[str, float] | None,
        earlier: Sequence[Ending] | None,
    ) -> Job:
        return Job(problem, name, partial(run_start, self.options, x0, earlier=earlier), keep=True)

    def _final(self, problem: Problem, starts: list[Start]) -> Job:
        """The name holds all that the choice depends on, so that more starts lead to a new choice."""
        ends = [(start.landmark, start.score, start.log_prior) for start in starts]
        name = f"winner-{digest([self.n_repeats, [start.score for start in starts]])[:16]}"
        return Job(problem, name, partial(_choose, ends, self.n_repeats), keep=problem.noise != "exact")

    def _assemble(
        self,
        study: Study,
        problem: Problem,
        by: tuple[Label, ...],
        n_obs: int | None,
        starts: list[Start],
        winner: Winner | None,
        guesses: Sequence[Guess],
    ) -> Fit:
        options = {name: value for name, value in self.options.items() if not callable(value)}
        if winner is None or winner.error:
            error = problem.error or (winner or starts[0]).error
            nowhere = origin(study, problem, by, Evaluations.unknown(len(problem.space.names)))
            return Fit(**nowhere, n_obs=n_obs, options=options, starts=starts, error=error)
        warnings = _warnings(problem, starts, winner) + _shortfalls(problem, winner.landmark, guesses)
        starts = [replace(s, landmark=end) for s, end in zip(starts, winner.ranked_by, strict=True)]
        best = replace(starts.pop(winner.index), landmark=winner.landmark)
        return Fit(
            **origin(study, problem, by, winner.landmark),
            n_obs=n_obs,
            options=options,
            starts=[best, *sorted(starts, key=lambda start: -start.score)],
            on_bound=winner.on_bound,
            warnings=tuple(warnings),
        )


def _choose(ends: list[tuple[Evaluations, float, float]], n_repeats: int, job: Job) -> Winner:
    """Rank the contenders on fresh values, and then value the winner afresh, since it won partly by luck."""
    objective, points = job.objective(), [end[0] for end in ends]
    scores, sds = np.array([end[1] for end in ends]), np.nan_to_num([point.sd[0] for point in points])
    best = int(scores.argmax())
    contenders = np.flatnonzero(scores >= scores[best] - CONTENDER_SDS * np.hypot(sds, sds[best]))
    if job.problem.noise != "exact" and len(contenders) > 1:
        for i in contenders:
            again = objective.estimate(points[i].X[0], n_repeats // 2)
            if np.isfinite(again.y[0]):
                points[i], scores[i] = again, again.y[0] + ends[i][2]
        best = int(contenders[scores[contenders].argmax()])
    final = objective.estimate(points[best].X[0], n_repeats)
    if not np.isfinite(final.y[0]):
        error = f"When evaluated again, the best point gave {objective.faults.describe() or '-inf'}"
        return Winner(best, final, points, error)
    idle, on_bound = idle_parameters(job, final), bounds_reached(job, final)
    return Winner(best, final, points, None, idle, on_bound, tuple(sign_warning(job, final)))


def _shortfalls(problem: Problem, best: Evaluations, guesses: Sequence[Guess]) -> list[str]:
    """Return a warning if a maximum-likelihood fit lies below one, of the same data, that it started from."""
    for source in (guess.source for guess in guesses if guess.source and not problem.space.use_priors):
        is_larger = len(problem.space.names) >= len(source.names)
        allowance = SHORTFALL + CONTENDER_SDS * np.hypot(best.sd[0], source.landmark.sd[0])
        is_below = best.y[0] < source.landmark.y[0] - allowance
        if is_larger and is_below and source.fingerprint.matches(problem.fingerprint):
            return [
                "The log-likelihood is below that of the fit given as start. If that model is nested in this "
                "one, add to its params, as Param(fixed=...), the values at which the two are the same."
            ]
    return []


def _warnings(problem: Problem, starts: list[Start], winner: Winner) -> list[str]:
    """Return the reasons to doubt a fit. ``starts`` are as they ended, before any fresh evaluation."""
    best, seen = starts[winner.index], np.concatenate([start.evaluations.y for start in starts])
    lines = fault_warnings(starts, "starts") + list(winner.warnings)
    if problem.noise == "exact" and not same_values(winner.landmark.y, best.landmark.y):
        lines.append(
            "The best point gave another value when evaluated again. If that is noise, pass noisy=True."
        )
    if not best.converged:
        lines.append("The best start did not converge. Raise options['max_fun_evals'], or any max_time.")
    if winner.idle:
        lines.append(
            f"At the estimate, the log-likelihood does not change with {listing(winner.idle)}, which AIC and "
            "BIC count all the same. If the model never uses a parameter, check its spelling or leave it out."
        )
    if len(seen) and 0 <= seen.min() < seen.max() / 100 and seen.max() <= 1:
        lines.append(
            "Every value lay between 0 and 1. If the function returns a likelihood, return its logarithm."
        )
    return lines
