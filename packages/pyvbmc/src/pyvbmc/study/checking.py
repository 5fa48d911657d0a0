"""An independent test of a posterior ``q`` and its evidence ``Z``, on fresh evaluations.

Points come from ``g``, which is ``q`` with heavier tails. If ``q`` and ``Z`` are right, the log joint
there is ``log Z + log q`` plus the log-likelihood's noise. So importance sampling is done twice, on the
true values and on that prediction with simulated noise. The difference estimates the error of ``q``
and ``Z``; the biases of noise, smoothing and few draws, being the same in both, cancel.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
lazy import pandas as pd

from gpcore.blackbox import Evaluations
from gpcore.checks import whole_number
from gpcore.study import Problem, Study
from gpcore.study.groups import Label, of_group
from gpcore.study.results import Shown, report
from gpcore.study.runner import Job, open_study
from gpcore.types import Array, Seed
from pyvbmc.mixture import log_sum_exp
from pyvbmc.study import psis, slices

DEGREES_OF_FREEDOM = 5  # The draws have Student's t tails, to reach mass that the posterior lacks.
N_RESAMPLES = 300  # Of the bootstrap.
BATCH = 10  # The evaluations in one job.
MIN_EVALUATIONS = 30
TOLERANCE = 0.15
"""An error matters beyond this, in log units for the evidence and the SDs, and in SDs for the means,"""
N_ERRORS = 2.5
"""and is believed beyond that and this many of the test's own standard errors."""
MIN_ESS = 15


class Claim(Protocol):
    """What a posterior says of itself, and the way to the model that it is about."""

    entropy: int
    log_evidence: float
    log_evidence_sd: float

    @property
    def names(self) -> list[str]: ...
    def density(self) -> Sequence[slices.Slice]: ...
    def confirmed_problem(self, study: Study) -> Problem: ...
    def _statistics(self, level: float) -> Array: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Shown):
    """The outcome of ``Posterior.check``. It is true if the test was passed."""

    label: Label
    names: list[str]
    n: int
    """The evaluations spent."""
    pareto_k: float
    """The tail shape of the importance ratios. Noise raises it."""
    ess: float
    """Their effective sample size."""
    claimed: Array
    """The posterior's log evidence, then its means, then its SDs."""
    found: Array
    """The same by importance sampling."""
    errors: Array
    """The standard errors of ``found``."""
    problems: tuple[str, ...]
    """Why the test was not passed, if it was not."""

    @property
    def passed(self) -> bool:
        """Whether the test had the power to find an error, and found none."""
        return not self.problems

    @property
    def log_evidence(self) -> float:
        """The log evidence by importance sampling."""
        return float(self.found[0])

    @property
    def log_evidence_sd(self) -> float:
        """Its standard error."""
        return float(self.errors[0])

    def __bool__(self) -> bool:
        return self.passed

    def summary(self) -> pd.DataFrame:
        """Return the posterior's figures beside the test's."""
        columns = {"posterior": self.claimed, "check": self.found, "check_sd": self.errors}
        title = f"Check{of_group(self.label)} on {self.n} evaluations: {'passed' if self else 'NOT passed'}"
        notes = [
            f"Pareto k is {self.pareto_k:.2f}, and the effective sample size {self.ess:.0f}.",
            *self.problems,
        ]
        return report(columns, title, notes, _quantities(self.names))


def check(posterior: Claim, n: int, seed: Seed, n_jobs: int | None, executor: Executor | None) -> Check:
    """Spend ``n`` evaluations on a test of ``posterior``."""
    n, q = whole_number("n", n, least=MIN_EVALUATIONS), posterior.density()
    seed = posterior.entropy if seed is None else seed
    with open_study("check", seed, n_jobs, executor, progress=False) as study:
        problem = posterior.confirmed_problem(study)
        rng = np.random.default_rng(study.seed_for(problem.label, "draws"))
        n_repeats = n // 5 if problem.noise == "inferred" else 0  # These measure the noise.
        X = slices.sample(q, n - n_repeats, rng, df=DEGREES_OF_FREEDOM)
        values = _evaluate(study, problem, np.vstack([X, X[:n_repeats]]))
    values, n_faults = _with_noise_sd(values, n_repeats), int(np.isnan(values.y).sum())
    log_g, integer = slices.log_pdf(q, X, DEGREES_OF_FREEDOM), problem.space.integer
    X = np.where(integer, np.rint(X), X)
    with np.errstate(invalid="ignore"):  # An infinite prior density on a bound, or a fault, has no weight.
        observed = values.y + problem.space.log_prior(X) - log_g
    observed = np.where(np.isfinite(observed), observed, -np.inf)
    predicted = posterior.log_evidence + slices.log_pdf(q, X) - log_g

    mean, sd = posterior._statistics(0.95)[:, :2].T
    claimed = np.r_[posterior.log_evidence, mean, sd]
    # An integer is spread evenly over its unit interval, so that it has an SD even if it is certain.
    X = X + integer * rng.uniform(-0.5, 0.5, X.shape)
    sd = np.hypot(sd, integer / math.sqrt(12))
    shift, error, heavy_tail = _discrepancy((X - mean) / sd, observed, predicted, values.sd, rng)
    (k, ess), D = _diagnostics(observed), len(mean)
    problems = _errors_found(posterior, shift, error, ess)
    if heavy_tail:
        problems.append("The importance ratios have a heavy tail: the posterior misses some mass.")
    if n_faults:
        problems.append(f"{n_faults} calls of the log-likelihood failed.")
    units = np.r_[1, sd, claimed[1 + D :]]
    found = np.r_[(claimed + units * shift)[: 1 + D], claimed[1 + D :] * np.exp(shift[1 + D :])]
    return Check(
        label=problem.label,
        names=posterior.names,
        n=n,
        pareto_k=k,
        ess=ess,
        claimed=claimed,
        found=found,
        errors=units * error,
        problems=tuple(problems),
    )


def _evaluate(study: Study, problem: Problem, X: Array) -> Evaluations:
    jobs = [Job(problem, f"batch-{i}", partial(_batch, X[i : i + BATCH])) for i in range(0, len(X), BATCH)]
    return Evaluations.joined(study.run(jobs))


def _batch(X: Array, job: Job) -> Evaluations:
    return job.objective().evaluate_all(X)


def _with_noise_sd(values: Evaluations, n_repeats: int) -> Evaluations:
    """Return the distinct points, each with its noise: as supplied, from the repeats, or else 0."""
    first, again, sd = values[: len(values) - n_repeats], values[len(values) - n_repeats :], 0.0
    if (both := np.isfinite(first.y[:n_repeats]) & np.isfinite(again.y)).any():
        sd = math.sqrt(np.mean((first.y[:n_repeats][both] - again.y[both]) ** 2) / 2)
    return Evaluations(first.X, first.y, np.where(np.isfinite(first.sd), first.sd, sd))


def _estimates(Z: Array, log_ratios: Array) -> Array:
    """Return the log evidence, the means and log SDs of standardised points ``Z``, and Pareto ``k``."""
    if np.isneginf(log_ratios).all():
        return np.full(2 + 2 * Z.shape[1], np.nan)
    smoothed, k = psis.smooth(log_ratios)
    total = log_sum_exp(smoothed)
    weights = np.exp(smoothed - total)
    mean = weights @ Z
    return np.r_[total - math.log(len(Z)), mean, np.log(weights @ (Z - mean) ** 2 + 1e-12) / 2, k]


def _discrepancy(
    Z: Array, observed: Array, predicted: Array, noise_sd: Array, rng: np.random.Generator
) -> tuple[Array, Array, bool]:
    """Return the errors of ``q``, their bootstrap SDs, and whether the tail is too heavy for noise."""
    n, actual = len(Z), _estimates(Z, observed)
    n_draws = N_RESAMPLES if noise_sd.any() else 1
    expected = np.array(
        [_estimates(Z, predicted + noise_sd * rng.standard_normal(n)) for _ in range(n_draws)]
    )
    resampled = np.array(
        [
            _estimates(Z[rows], observed[rows]) - _estimates(Z[rows], predicted[rows])
            for rows in rng.integers(n, size=(N_RESAMPLES, n))
        ]
    )
    error = np.fmax(
        np.sqrt(np.mean(np.nan_to_num(resampled - resampled.mean(axis=0)) ** 2, axis=0)), expected.std(axis=0)
    )
    k_limit = np.fmax(psis.k_limit(n), np.quantile(expected[:, -1], 0.99))
    # The shape ignores scale: it can be large for ratios that hardly differ, and then does no harm.
    heavy = actual[-1] > k_limit and _diagnostics(observed)[1] < _diagnostics(predicted)[1] / 2
    return (actual - expected.mean(axis=0))[:-1], error[:-1], bool(heavy)


def _diagnostics(log_ratios: Array) -> tuple[float, float]:
    """Return Pareto ``k`` and the effective sample size."""
    if np.isneginf(log_ratios).all():
        return math.nan, 0.0
    smoothed, k = psis.smooth(log_ratios)
    return k, float(np.exp(2 * log_sum_exp(smoothed) - log_sum_exp(2 * smoothed)))


def _errors_found(posterior: Claim, shift: Array, error: Array, ess: float) -> list[str]:
    error = np.r_[math.hypot(error[0], posterior.log_evidence_sd), error[1:]]
    wrong = np.flatnonzero(np.abs(shift) > TOLERANCE + N_ERRORS * error)
    problems = [f"The fresh evaluations contradict the {_quantities(posterior.names)[i]}." for i in wrong]
    if ess < MIN_ESS:
        problems.append(
            "Too few evaluations carry weight: the posterior is off, or n is too small for the noise."
        )
    return problems


def _quantities(names: list[str]) -> list[str]:
    return ["log evidence", *(f"mean of {name}" for name in names), *(f"SD of {name}" for name in names)]
