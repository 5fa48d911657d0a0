"""One BADS run on one group. BADS minimises, so the sign changes here and nowhere else."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.study.problem import Objective
from gpcore.study.runner import Job, SolverRun
from gpcore.types import Array
from pybads.bads import BADS
from pybads.study.guesses import completed

N_REPEATS_WITHOUT_SEARCH = 10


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

    def __init__(self, target: Objective, x0: Array, options: Mapping[str, object]) -> None:
        self._space = space = target.problem.space
        self._log_vars = np.flatnonzero(space.logarithmic).tolist()
        super().__init__(
            target, x0, space.box.lb, space.box.ub, space.box.plb, space.box.pub, options=options
        )

    def _evaluations(self) -> Evaluations:
        log = self._run.log
        loss = -(log.y + self._space.log_prior(log.X)) if self._space.use_priors else -log.y
        return Evaluations(log.U, np.where(np.isfinite(loss), loss, np.nan), log.sd)


def run_start(options: Mapping[str, object], x0: Array | Mapping[str, float] | None, job: Job) -> Start:
    """Maximise from ``x0``, or from a random point. Faults in the options raise; others are recorded."""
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
    bads = _Maximiser(target, completed(x0, job) if isinstance(x0, Mapping) else x0, options)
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
        n_faults=target.faults.count,
        fault=target.faults.describe(),
    )
