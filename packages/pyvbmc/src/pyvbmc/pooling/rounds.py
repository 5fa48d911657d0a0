"""Pooling: sample the population, run again the subjects that need it, and repeat until none does."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.linalg import single_blas_thread
from gpcore.study import tables
from gpcore.study.arguments import solver_options
from gpcore.study.diagnostics import diagnostics, warn
from gpcore.study.groups import Label, listing
from gpcore.study.runner import open_study
from gpcore.types import Array, Seed
from pyvbmc.mixture import GaussianMixture
from pyvbmc.pooling import sampling
from pyvbmc.pooling.covariates import read_covariates
from pyvbmc.pooling.likelihoods import JointLikelihood
from pyvbmc.pooling.model import Hyperprior, Names, PopulationModel, make_model
from pyvbmc.pooling.population import Population
from pyvbmc.pooling.reruns import Reruns
from pyvbmc.pooling.subjects import Subject, checked_posteriors, shrunk_posterior
from pyvbmc.study.results import Posterior, Posteriors

N_CANDIDATES, N_NARROW_STARTS, NARROW_SPREAD = 40, 5, 0.2
"""Further climbs start at a few of the subjects' draws, with this share of the subjects' spread."""
PLAUSIBLE_SPREAD = 0.95
"""Reruns must serve a population whose spread is at this quantile of its posterior."""
NOTABLE_SHARE = 0.02
"""A second mode of the population is worth a warning from this share of the draws on."""


def pool(
    posteriors: Mapping[Any, Posterior],
    *,
    covariates: tables.Table = None,
    effects: Names | Mapping[str, Names] | None = None,
    shared: Names = (),
    correlated: bool = False,
    hyperpriors: Mapping[str, object] | None = None,
    max_reruns: int = 4,
    options: Mapping[str, object] | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    verify: bool = True,
    progress: bool | None = None,
) -> Population:
    """Infer the population that the subjects come from, and shrink each subject towards it.

    In ``z = Phi^-1(prior cdf)``, the subjects' parameters are ``Normal(mu + effects, sigma)``. A subject
    whose run says too little about where the population lies is run again there.

    Parameters
    ----------
    posteriors : Posteriors or dict of Posterior
        What ``infer`` returned with ``by``. If it was loaded, ``attach`` the model first.
    covariates : table, optional
        Numbers and categories, indexed by subject or with the column that ``by`` named.
    effects : list of str, or dict of those by covariate, optional
        The parameters that the covariates move. The default is all that are not shared.
    shared : list of str
        Parameters that have one value for all subjects.
    correlated : bool
        Whether to infer correlations between the parameters across subjects.
    hyperpriors : dict, optional
        SciPy distributions on the ``z`` scale, for a kind (``"mu"``, ``"sigma"``, ``"effect"``) or for one
        column of ``Population.sample``, and an LKJ shape for ``"correlation"``. The defaults are N(0, 1),
        HalfNormal(1), N(0, 1) for one level or one SD of a covariate, and 2.
    max_reruns : int
        The most rounds of further runs. With 0, the log-likelihood is never called.
    options : dict, optional
        Options for each further run of VBMC.
    seed, n_jobs, executor, checkpoint, verify, progress : optional
        As in ``infer``. The checkpoint may be the same folder.

    Returns
    -------
    Population

    Examples
    --------
    >>> import pandas as pd, pyvbmc
    >>> trials = pd.DataFrame({"subject": list("abcd"), "y": [0.8, 1.1, 0.9, 1.2]})
    >>> params = {"mean": pyvbmc.Param(-3, 3)}
    >>> def log_likelihood(p, data):
    ...     return -50 * (data["y"] - p["mean"]) ** 2
    >>> posteriors = pyvbmc.infer(log_likelihood, params, trials, by="subject", seed=0)
    >>> population = pyvbmc.pool(posteriors, seed=0)
    >>> print(population.summary().loc["typical[mean]", "median"].round(1))
    1.0
    """
    everyone, options = checked_posteriors(posteriors), solver_options(options)
    max_reruns = whole_number("max_reruns", max_reruns, least=0)
    usable = Posteriors({label: one for label, one in everyone.items() if not one.error})
    by = next(iter(usable.values())).by
    described, design = read_covariates(covariates, by, list(usable), everyone)
    model = make_model(usable.names, described, effects, shared, correlated)
    hierarchy = Hierarchy(model, Hyperprior(model, hyperpriors or {}), design)
    with open_study("pool", seed, n_jobs, executor, progress, checkpoint, {}, verify) as study:
        rng = np.random.default_rng(study.seed_for(None, "population"))
        with single_blas_thread():  # Threads would change the rounding, and with it the draws.
            subjects = [Subject(one, model.names, rng) for one in usable.values()]
            reruns = Reruns(study, options, rng, may_evaluate=max_reruns > 0)
            sample, unsettled = _settle(hierarchy, subjects, reruns, max_reruns, rng)
            population = _population(everyone, hierarchy, subjects, sample, unsettled, rng)
    _deliver(population)
    return population


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The model of a population, with its prior and its design (S, 1 + terms)."""

    model: PopulationModel
    prior: Hyperprior
    design: Array

    def sample(
        self, subjects: Sequence[Subject], last: sampling.Sample | None, rng: np.random.Generator
    ) -> sampling.Sample:
        """Sample the population's posterior. After the first round, look only where its modes were."""
        n_dims = len(self.model.names)
        bumps = [one.likelihood.embedded(one.columns, n_dims) for one in subjects]
        likelihood = JointLikelihood(bumps, self.design)

        def target(coordinates: Array) -> Array:
            coefficients, sigma, correlations = self.model.unpack(self.prior.values(coordinates))
            covs = sigma[:, :, None] * correlations * sigma[:, None]
            return likelihood(coefficients, covs) + self.prior.log_density(coordinates)

        starts, widths = self._starts(subjects, rng)
        modes = sampling.laplace_mixture(target, last.modes if last else starts, widths, self.prior.lower)
        return sampling.sample(target, modes, rng)

    def _starts(self, subjects: Sequence[Subject], rng: np.random.Generator) -> tuple[Array, Array]:
        """Return coordinates to climb from, and the rough width of the posterior in each.

        One population covers all subjects. The others are narrow, and each lies at a draw of one subject,
        which finds the modes that subjects have in common.
        """
        model, n_draws = self.model, 10
        Z = np.full((len(subjects), n_draws, len(model.names)), np.nan)
        for draws, one in zip(Z, subjects, strict=True):
            draws[:, one.columns] = one.latest.sample(n_draws, rng)[0]
        mean, sd = np.nanmean(Z, axis=(0, 1)), np.nanstd(Z, axis=(0, 1))
        candidates = rng.choice(np.where(np.isnan(Z), mean, Z).reshape(-1, len(mean)), N_CANDIDATES)
        centres = sd * _far_apart(candidates / sd, N_NARROW_STARTS)
        values = np.zeros((1 + N_NARROW_STARTS, len(model.column_names)))
        values[:, model.parts["mu"]] = np.vstack([mean, centres])
        values[:, model.parts["sigma"]] = sd[model.varying]
        values[1:, model.parts["sigma"]] *= NARROW_SPREAD
        starts = self.prior.coordinates(values)

        slopes = sd / self.design[:, 1:].std(axis=0)[:, None]
        sizes = np.r_[
            sd, slopes[model.affected], sd[model.varying], np.ones(len(model.columns["correlation"]))
        ]
        widths = self.prior.coordinates(values[:1] + sizes / math.sqrt(len(subjects)))[0] - starts[0]
        # A start that had to be moved into a user's hyperprior gives no width. That of the prior is 1.
        return starts, np.where(widths > 0, widths, 1).clip(max=1)

    def rerun_priors(
        self, subjects: Sequence[Subject], sample: sampling.Sample
    ) -> dict[Subject, GaussianMixture]:
        """Return the prior that a further run of each subject would have."""
        coefficients, sigma, correlations = self.model.unpack(self.prior.values(sample.points))
        between = np.mean(sigma[:, :, None] * correlations * sigma[:, None], axis=0)
        widest, priors = np.quantile(sigma, PLAUSIBLE_SPREAD, axis=0) ** 2, {}
        for subject, row in zip(subjects, self.design, strict=True):
            means = row @ coefficients
            cov = between + np.cov(means.T)
            priors[subject] = subject.rerun_prior(means.mean(axis=0), cov, widest + means.var(axis=0))
        return priors


def _far_apart(points: Array, n: int) -> Array:
    """Return ``n`` of the points, each as far as can be from those before it."""
    chosen = points[:1]
    while len(chosen) < n:
        distances = np.linalg.norm(points[:, None] - chosen, axis=2).min(axis=1)
        chosen = np.vstack([chosen, points[distances.argmax()]])
    return chosen


def _settle(
    hierarchy: Hierarchy,
    subjects: Sequence[Subject],
    reruns: Reruns,
    max_reruns: int,
    rng: np.random.Generator,
) -> tuple[sampling.Sample, list[Label]]:
    """Return the last round's sample, and the subjects that would still need a run."""
    sample = hierarchy.sample(subjects, None, rng)
    needed = reruns.needed(hierarchy.rerun_priors(subjects, sample))
    for _ in range(max_reruns):
        if not (pending := {subject: prior for subject, prior in needed.items() if not subject.failed}):
            break
        reruns.run(pending)
        sample = hierarchy.sample(subjects, sample, rng)
        needed = reruns.needed(hierarchy.rerun_priors(subjects, sample))
    return sample, [subject.first.label for subject in needed]


def _population(
    everyone: Mapping[Label, Posterior],
    hierarchy: Hierarchy,
    subjects: Sequence[Subject],
    sample: sampling.Sample,
    unsettled: Sequence[Label],
    rng: np.random.Generator,
) -> Population:
    draws = hierarchy.prior.values(sample.points)
    coefficients, roots = hierarchy.model.gaussians(draws)
    shrunk = {
        subject.first.label: subject.shrunk(row @ coefficients, roots, rng)
        for subject, row in zip(subjects, hierarchy.design, strict=True)
    }
    warnings = []
    if failed := [label for label in everyone if label not in shrunk]:
        warnings.append(f"The population and its evidence leave out {listing(failed)}, whose runs failed.")
    if unsettled:
        warnings.append(
            f"The answer is not stable: the runs of {listing(unsettled)} say too little about where the "
            "population lies. Raise max_reruns, and look at those subjects."
        )
    if not sample.converged:
        warnings.append(
            f"The population's sampler did not converge: R-hat is {sample.r_hat:.3f}, and the effective "
            f"sample size {sample.ess:.0f}. Use fewer effects or correlations, or narrower hyperpriors."
        )
    if (n_modes := np.sum(sample.mode_shares > NOTABLE_SHARE)) > 1:
        warnings.append(
            f"The population's posterior has {n_modes} separate modes, which the summary mixes. If "
            "parameters can swap roles or signs, choose bounds that allow only one way."
        )
    return Population(
        {label: shrunk.get(label) or shrunk_posterior(one) for label, one in everyone.items()},
        model=hierarchy.model,
        design=hierarchy.design,
        draws=draws,
        log_evidence=sample.log_evidence,
        log_evidence_sd=math.hypot(sample.log_evidence_sd, *(one.log_evidence_sd for one in subjects)),
        ess=sample.ess,
        r_hat=sample.r_hat,
        converged=sample.converged and not unsettled,
        warnings=tuple(warnings),
        rng=rng,
    )


def _deliver(population: Population) -> None:
    """The warning points at the caller of this function's caller."""
    warn([*population.warnings, *diagnostics(population.values())])
