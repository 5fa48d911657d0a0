"""Leave-one-out cross-validation by importance sampling (Vehtari, Gelman & Gabry, 2017).

With draws ``x_s`` from the approximate posterior ``q``, and ``l_si`` the log-likelihood term of row ``i``,
the posterior without that row has the log ratios ``log joint(x_s) - l_si - log q(x_s)``. These also undo
the error of ``q`` (Magnusson, Andersen, Jonasson & Vehtari, 2019). The row's score is the log of the mean
of ``exp(l_si)`` under the Pareto-smoothed ratios.
"""

import math
from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import is_fatal
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import Problem, plots
from gpcore.study.batches import run_batches
from gpcore.study.diagnostics import diagnostics, warn
from gpcore.study.groups import listing, of_group
from gpcore.study.held_out import HeldOut, HeldOutByGroup
from gpcore.study.results import Result, as_groups, confirmed_problems, succeeded
from gpcore.study.runner import Job, open_study
from gpcore.types import Array, Seed
from pyvbmc.arviz_export import to_data_tree
from pyvbmc.mixture import log_sum_exp
from pyvbmc.study import psis, slices

MIN_DRAWS = 100
MIN_EFFECTIVE_SHARE = 0.1  # A smaller effective sample size, as a share of the draws, gets a warning.
DRAWS_PER_JOB = 50
DEGREES_OF_FREEDOM = 10
"""Draws come from ``q`` with tails this heavy, since a posterior without one row is wider than ``q``."""


@record("pyvbmc.study.LeaveOneOut")
@dataclass(eq=False, repr=False, kw_only=True)
class LeaveOneOut(HeldOut):
    """One group's leave-one-out score, as ``Posterior.loo`` returns it."""

    _kind: ClassVar[str] = "leave-one-out scores"
    criterion: ClassVar[str] = "elpd"

    pareto_k: Array
    """For each row, the tail shape of its importance ratios. Above ``k_limit`` its score is unreliable."""
    p_loo: float
    """The effective number of parameters: how much better the rows score when they are not left out."""
    draws: Array
    """The points that were evaluated, shape (n, D)."""
    draw_weights: Array
    """Their importance weights under the whole posterior, which add up to 1."""
    draw_terms: Array
    """The log-likelihood of each row at each point, shape (n, rows)."""

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the sum of each row's score given all the others."""
        return self.total

    @property
    def elpd_sd(self) -> float:
        """Its Monte Carlo error. ``se`` is the error that new data would show."""
        return self.total_sd

    @property
    def k_limit(self) -> float:
        """The largest ``pareto_k`` at which this many draws are reliable."""
        return _k_limit(self.draws)

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each row's Pareto k. The rows above the line sway the posterior too much to be scored.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        figure, (ax,) = plots.panels(ax, 1)
        ax.plot(self.pareto_k, "o", markersize=3)
        ax.axhline(self.k_limit, **plots.GUIDE)
        ax.set(xlabel="Row", ylabel="Pareto k")
        return figure

    def to_arviz(self) -> Any:
        """Return posterior draws with their terms, in the group ``log_likelihood``, as ``arviz.loo`` needs.

        The draws are resampled by their weights, so some of them recur.
        """
        self.require_success()
        rows = np.random.default_rng(self.entropy).permutation(_resampled(self.draw_weights))
        return to_data_tree(self.draws[rows], self.names, log_likelihood=self.draw_terms[rows])

    def _row(self) -> list[tuple[Hashable, object]]:
        n_high = int(np.sum(self.pareto_k > self.k_limit))
        largest = np.fmax.reduce(self.pareto_k)
        return [*super()._row(), ("p_loo", self.p_loo), ("max_k", largest), ("n_high_k", n_high)]


@record("pyvbmc.study.LeaveOneOuts")
@dataclass(eq=False, repr=False)
class LeaveOneOuts(HeldOutByGroup[LeaveOneOut]):
    """A mapping from each group's label to its :class:`LeaveOneOut`."""

    _kind: ClassVar[str] = LeaveOneOut._kind

    @property
    def elpd(self) -> float:
        """The score of all groups together."""
        return self.total


class LeavesOneOut:
    """Gives ``loo`` to a posterior, or to a mapping of posteriors."""

    def loo(
        self,
        n: int = 1000,
        *,
        seed: Seed = None,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> LeaveOneOut | LeaveOneOuts:
        """Estimate how well each row is predicted from the others, by Pareto-smoothed importance sampling.

        The log-likelihood must be exact, and return a term for each row.

        Parameters
        ----------
        n : int
            The number of evaluations for each group, at least 100.
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the study's.
        n_jobs, executor, checkpoint, progress : optional
            As in ``infer``.

        Returns
        -------
        LeaveOneOut or LeaveOneOuts
            The score as ``elpd``, with its diagnostics; by label, for several groups. ``compare`` takes it.
        """
        posteriors = succeeded(self)
        first, n = next(iter(posteriors.values())), whole_number("n", n, least=MIN_DRAWS)
        if any(posterior.noise != "exact" for posterior in posteriors.values()):
            raise ValueError(
                "loo needs exact terms, since noise in them would bias its importance ratios. "
                "For a noisy log-likelihood or a simulator, use pybads.cross_validate."
            )
        seed = first.entropy if seed is None else seed
        with open_study("loo", seed, n_jobs, executor, progress, checkpoint) as study:
            problems = confirmed_problems(list(posteriors.values()), study)
            proposals = {
                p: _proposal(posteriors[p.label], n, study.seed_for(p.label, "draws")) for p in problems
            }
            batches = run_batches(study, _terms, {p: X for p, (X, _) in proposals.items()}, DRAWS_PER_JOB)
        scored = {p.label: _scored(posteriors[p.label], p, *proposals[p], batches[p]) for p in problems}
        results = {label: scored.get(label) or _failed(one) for label, one in as_groups(self).items()}
        warn(diagnostics(results.values()), stacklevel=3)
        return LeaveOneOuts(results) if isinstance(self, Mapping) else results[first.label]


def _inherited(posterior: Result, **changed: object) -> dict[str, Any]:
    """Return the fields that say what a posterior is a result of."""
    return {field.name: getattr(posterior, field.name) for field in fields(Result) if field.init} | changed


def _failed(posterior: Result) -> LeaveOneOut:
    """Return the score of a group that has no posterior."""
    nothing = np.empty((0, 0))
    return LeaveOneOut(
        **_inherited(posterior),
        terms=np.empty(0),
        term_of_row=np.empty(0, int),
        pareto_k=np.full(1, math.nan),
        p_loo=math.nan,
        draws=nothing,
        draw_weights=np.empty(0),
        draw_terms=nothing,
    )


def _k_limit(draws: Array) -> float:
    """A model without free parameters has one draw, and its scores are exact."""
    return psis.k_limit(len(draws)) if draws.shape[1] else math.inf


def _proposal(posterior: Any, n: int, seed: int) -> tuple[Array, Array]:
    """Return draws from the posterior with heavier tails, and their log density."""
    if not posterior.names:
        return np.empty((1, 0)), np.zeros(1)
    q = posterior.density()
    X = slices.sample(q, n, np.random.default_rng(seed), df=DEGREES_OF_FREEDOM)
    return X, slices.log_pdf(q, X, DEGREES_OF_FREEDOM)


def _terms(X: Array, _seed: int, job: Job) -> list[Array | None]:
    """Return the terms at each point, or ``None`` where the prior or the model rules the point out."""
    objective, outputs = job.objective(), []
    for x, log_prior in zip(X, job.problem.space.log_prior(X), strict=True):
        try:
            outputs.append(objective.terms(x) if np.isfinite(log_prior) else None)
        except Exception as error:
            if is_fatal(error):
                raise
            outputs.append(None)  # As in the run itself, a point that fails counts as impossible.
    return outputs


def _scored(
    posterior: Result, problem: Problem, X: Array, log_q: Array, batches: list[list[Array | None]]
) -> LeaveOneOut:
    outputs = [terms for batch in batches for terms in batch]
    possible = [i for i, terms in enumerate(outputs) if terms is not None and np.isfinite(terms).all()]
    if len(possible) < min(len(X), MIN_DRAWS) / 2:
        raise RuntimeError(
            f"Only {len(possible)} of {len(X)} draws{of_group(problem.label)} gave finite terms."
        )
    terms, X = np.array([outputs[i] for i in possible]), problem.space.wrap(X[possible])
    log_ratios = terms.sum(axis=1) + problem.space.log_prior(X) - log_q[possible]
    weights = special.softmax(psis.smooth(log_ratios)[0])
    scores, sd = _row_scores(terms, log_ratios)
    # Ratios that hardly differ can have any shape, so k is read from draws of the posterior itself.
    pareto_k = np.array([psis.smooth(-row_terms)[1] for row_terms in terms[_resampled(weights)].T])
    for impossible in (np.isneginf(own) for own in outputs if own is not None):
        if impossible.sum() == 1:  # Without this row the posterior would reach where no draw has weight.
            pareto_k[impossible] = math.inf
    warnings = list(posterior.warnings)
    if high := np.flatnonzero(pareto_k > _k_limit(X)).tolist():
        warnings.append(
            f"Pareto k is too high for the rows at positions {listing(high)}, so their scores may be too "
            "good. Raise n, or use pybads.cross_validate."
        )
    if (ess := 1 / (weights @ weights)) < MIN_EFFECTIVE_SHARE * len(outputs):
        warnings.append(f"Only about {ess:.0f} draws carry weight, so the posterior is off. See its check().")
    return LeaveOneOut(
        **_inherited(posterior, warnings=tuple(warnings)),
        terms=scores,
        term_of_row=np.arange(len(scores)),
        total_sd=sd,
        pareto_k=pareto_k,
        p_loo=float(np.sum(special.logsumexp(terms, axis=0, b=weights[:, None]) - scores)),
        draws=X,
        draw_weights=weights,
        draw_terms=terms.astype(np.float32),
    )


def _resampled(weights: Array) -> Array:
    """Return as many indices as weights, each in proportion to its weight (systematic resampling)."""
    return np.searchsorted(np.cumsum(weights), (np.arange(len(weights)) + 0.5) / len(weights))


def _row_scores(terms: Array, log_ratios: Array) -> tuple[Array, float]:
    """Return each row's score, and the Monte Carlo error of the scores' sum.

    ``terms`` has shape (draws, rows). ``log_ratios`` are the draws' under the whole posterior.
    """
    scores, influence = [], np.zeros(len(terms))
    for row_terms in terms.T:
        smoothed, _ = psis.smooth(log_ratios - row_terms)
        log_weights = smoothed - log_sum_exp(smoothed)
        score = log_sum_exp(log_weights + row_terms)
        # All rows share the draws, so a draw's influences on their scores add up before they are squared.
        influence += np.exp(log_weights + row_terms - score) - np.exp(log_weights)
        scores.append(score)
    return np.array(scores), math.sqrt(influence @ influence)
