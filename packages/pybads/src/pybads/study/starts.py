"""The starts of one group's fit. BADS minimises, so the sign changes here and nowhere else."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.study.params import Space
from gpcore.study.problem import Objective
from gpcore.study.runner import Job, SolverRun
from gpcore.types import Array
from pybads.bads import BADS
from pybads.engine.basins import SAME_VALUE, Ending, Patience, n_restarts_due, restart_point
from pybads.search import Domain
from pybads.study.guesses import completed

N_REPEATS_WITHOUT_SEARCH = 10
PATIENCE = Patience(if_sure=10, if_slow=16, if_wide=24, most_restarts=45, margin=10)
FULL_RUN_PATIENCE = Patience(if_sure=3, if_slow=4, if_wide=4, most_restarts=9, margin=10)
"""For starts that cannot be ended early, since the log-likelihood is noisy or no basin is known."""
NOISY_SAME_VALUE = 0.5
"""Noisy starts that end within this, and two errors, of each other have found equally good optima."""


@record("pybads.study.Start")
@dataclass(frozen=True, eq=False, kw_only=True)
class Start(SolverRun):
    """One run of BADS, from one starting point."""

    log_prior: float = 0.0
    """The log prior where it ended; 0 for maximum likelihood."""
    evaluations: Evaluations
    """The log-likelihood wherever it was evaluated and finite."""
    trace: Array = field(default_factory=lambda: np.empty((0, 2)))
    """Shape (iterations, 2): the number of evaluations so far, and the best score by then."""
    ending: Ending | None = None
    """What later starts need to know of its descent, in BADS's own coordinates and sign."""

    @property
    def joined(self) -> bool:
        """Whether it was ended on entering an earlier start's basin. It then shares that one's optimum."""
        return self.ending is not None and self.ending.joined

    @property
    def score(self) -> float:
        """What was maximised: the log-likelihood plus ``log_prior``. It is ``-inf`` if the run failed."""
        return -math.inf if self.error else float(self.landmark.y[0]) + self.log_prior

    @property
    def score_sd(self) -> float:
        """The standard error of ``score``."""
        return float(self.landmark.sd[0])


class _Maximiser(BADS):
    """Its log holds the log-likelihood itself. Only its engine sees the sign changed and the prior added."""

    def __init__(
        self, target: Objective, x0: Array, options: Mapping[str, object], earlier: Sequence[Ending] | None
    ) -> None:
        self._earlier = earlier
        self._space = space = target.problem.space
        self._log_vars = np.flatnonzero(space.logarithmic).tolist()
        super().__init__(
            target, x0, space.box.lb, space.box.ub, space.box.plb, space.box.pub, options=options
        )

    @property
    def ending(self) -> Ending | None:
        """How its best descent ended, if any has."""
        own = self._run.engine.state.endings[len(self._earlier or ()) :]
        return min(own, key=lambda ending: ending.value, default=None)

    def _evaluations(self) -> Evaluations:
        log = self._run.log
        loss = -(log.y + self._space.log_prior(log.X)) if self._space.use_priors else -log.y
        return Evaluations(log.U, np.where(np.isfinite(loss), loss, np.nan), log.sd)


def run_start(
    options: Mapping[str, object],
    x0: Array | Mapping[str, float] | None,
    job: Job,
    earlier: Sequence[Ending] | None = (),
) -> Start:
    """Maximise from ``x0``, or from a random point. Faults in the options raise; others are recorded.

    The run is one descent. Given ``earlier`` ones, it is a restart that knows their basins.
    With ``None`` it is a whole run of BADS, with any restarts of its own.
    """
    problem, target, space = job.problem, job.target(), job.problem.space
    D = len(space.names)
    if not D:
        found = target.estimate(np.empty(0), N_REPEATS_WITHOUT_SEARCH)
        error = None if np.isfinite(found.y[0]) else target.faults.describe() or "The data are impossible."
        return Start(landmark=found, converged=True, error=error, evaluations=Evaluations.none(0))
    if x0 is None:
        x0 = space.from_unit(np.random.default_rng(job.stream(1)).random(D))
    own = {"periodic_vars": np.flatnonzero(space.periodic).tolist(), "random_seed": job.seed}
    options = {**options, **problem.solver_options(), **own}
    bads = _Maximiser(target, completed(x0, job) if isinstance(x0, Mapping) else x0, options, earlier)
    result, error = job.optimize(bads, target, quiet=options["display"] == "off")
    if error:
        return Start(landmark=Evaluations.unknown(D), error=error, evaluations=Evaluations.none(D))
    x, history = space.wrap(result.x), bads.iteration_history
    log_prior = float(space.log_prior(x))
    return Start(
        landmark=Evaluations(x[None], np.array([-result.fval - log_prior]), np.array([result.fsd])),
        log_prior=log_prior,
        converged=bool(result.success),
        func_count=result.func_count,
        evaluations=bads.evaluations,
        trace=np.column_stack([history["func_count"], -history["fval"]]).astype(float),
        ending=bads.ending if problem.noise == "exact" else None,
        n_faults=target.faults.count,
        fault=target.faults.describe(),
    )


def endings_of(starts: Sequence[Start]) -> list[Ending]:
    """Return how each start ended. Of a noisy, failed or unfinished one, only the score is known."""
    return [start.ending or Ending(-start.score, in_doubt=not start.converged) for start in starts]


def knows_basins(starts: Sequence[Start]) -> bool:
    """Return whether further starts can be told of a basin, and so be ended on entering it."""
    return any(start.ending and start.ending.basin for start in starts)


def n_starts_due(starts: Sequence[Start]) -> int:
    """Return how many more starts should follow these, unless one of them finds a new optimum."""
    if knows_basins(starts):
        return n_restarts_due(endings_of(starts), PATIENCE)
    error = max((start.score_sd for start in starts if start.score_sd > 0), default=0.0)
    same_value = NOISY_SAME_VALUE + 2 * math.hypot(error, error) if error else SAME_VALUE
    return n_restarts_due(endings_of(starts), FULL_RUN_PATIENCE, unit=same_value / SAME_VALUE)


def restart_points(known: Sequence[Ending], space: Space, seeds: Sequence[int]) -> list[Array]:
    """Return a start for each seed, away from the known descents and from the starts before it."""
    domain = Domain(2 * space.lower - 1, 2 * space.upper - 1)  # BADS's plausible box is [-1, 1], not [0, 1].
    endings, points = list(known), []
    for seed in seeds:
        (u,) = restart_point(endings, domain, np.random.default_rng([seed, 1]))
        endings.append(Ending(math.inf, start=u))
        points.append(space.unstandardized((u + 1) / 2))
    return points


def with_shared_optima(starts: Sequence[Start]) -> list[Start]:
    """Give each start that joined a basin the optimum of the start that found it."""
    finders = {start.ending.value: start for start in starts if start.ending and not start.joined}
    shared = []
    for start in starts:
        finder = finders.get(start.ending.value, start) if start.ending and start.joined else start
        shared.append(replace(start, landmark=finder.landmark, log_prior=finder.log_prior))
    return shared


def what_starts_show(starts: Sequence[Start], agreeing: Sequence[bool]) -> str:
    """Return a note on the starts of one or more groups. ``agreeing`` marks those at their group's best."""
    n_joined = sum(start.joined for start in starts)
    n_lower = sum(not (agrees or start.error) for start, agrees in zip(starts, agreeing, strict=True))
    parts = [f"{n_lower} reached a lower optimum"] if n_lower else []
    parts += [f"{n_joined} ended early, on entering a known basin"] if n_joined else []
    counts = f"Of the starts, {'; '.join(parts)}. " if parts else ""
    return f"{counts}No number of starts rules out a narrow or distant optimum."
