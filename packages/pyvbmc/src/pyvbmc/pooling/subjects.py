"""What is known of each subject's likelihood, from its first run to its shrunk posterior."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.study.diagnostics import fault_warnings
from gpcore.study.groups import Label, of_group, plain_label
from gpcore.study.params import study_names
from gpcore.study.problem import same_values
from gpcore.study.results import Result
from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture
from pyvbmc.pooling.compaction import compact_mixture, mixture_in_z
from pyvbmc.pooling.likelihoods import Bumps
from pyvbmc.pooling.population import ShrunkPosterior
from pyvbmc.study.latent import PriorScale
from pyvbmc.study.results import Posterior
from pyvbmc.study.runs import Run
from pyvbmc.svbmc import StackedPosterior

INHERITED_PER_PARAMETER = 40
"""More evaluations, far from the population, would mostly slow a rerun down."""
MIXTURE_ERROR = 0.015
"""The typical error in the log of a mixture's mean density where its run looked. It grows away from there."""
WIDENING = 1.5
"""A rerun's prior is up to this much wider than the widest plausible population."""
WIDEST_PRIOR = 2.0
"""In ``z``. Under a wider prior, a bounded parameter would have mass within rounding error of its bounds."""
BLUR = 0.25
"""It is also widened by this share of the subject's own covariance. Under a much narrower prior, the
posterior would be the prior, and dividing the one by the other would leave only their errors."""


class Subject:
    """One subject's runs, in ``z``."""

    def __init__(self, first: Posterior, names: list[str], rng: np.random.Generator) -> None:
        assert first.stack is not None
        self.first, self.scale = first, prior_scale(first)
        self.columns = np.array([names.index(name) for name in first.names])  # It may lack some levels.
        self.own = self.latest = mixture_in_z(first.stack.parts, first.stack.run_weights, self.scale, rng)
        self._run_sd = first.log_evidence_sd
        self.novelty = 0.0  # How far its posterior under the population lies from ``latest``.
        self.trusted: GaussianMixture | None = None  # Where the likelihood was last found to be good.
        self.known = _distinct(
            [first.landmark[:0], *(run.evaluations for run in first.runs if run.evaluations)]
        )
        self.reruns: list[Run] = []
        self.func_count = 0
        standard = GaussianMixture.single(np.zeros(self.own.n_dims), np.eye(self.own.n_dims))
        self.likelihood = self._likelihood(first.log_evidence, standard)

    def _likelihood(self, log_evidence: float, prior: GaussianMixture) -> Bumps:
        bumps = Bumps.of_run(self.latest, log_evidence, prior.means[0], prior.chols[0])
        if self.first.noise != "exact" or not len(self.known):  # Noise would pass for peaks.
            return bumps
        shape = self.latest.covariances[self.latest.weights.argmax()]
        return bumps.anchored(self.scale.to_z(self.known.X), self.known.y, shape)

    @property
    def log_evidence_sd(self) -> float:
        """Its share of the error in the population's evidence: that of its run, and that of the mixture."""
        return float(np.hypot(self._run_sd, MIXTURE_ERROR * (1 + self.novelty)))

    @property
    def testable(self) -> bool:
        """Whether a few evaluations can test its likelihood. Noise would hide all but gross errors."""
        return self.first.noise == "exact" and self.first._problem is not None

    @property
    def failed(self) -> bool:
        """Whether its last rerun failed, so that it keeps the likelihood of the run before."""
        return bool(self.reruns and self.reruns[-1].error)

    def known_under(self, prior: GaussianMixture) -> Evaluations:
        """Return the evaluations that are, or were expected to be, the highest under ``prior``.

        Noisy ones are all kept, since choosing among them by their values would bias the run.
        """
        if self.first.noise != "exact" or not len(self.known):
            return self.known
        Z = self.scale.to_z(self.known.X)
        heights = np.fmax(self.known.y, self.likelihood.log_value(Z)) + prior.log_pdf(Z)
        return self.known[np.argsort(-heights)[: INHERITED_PER_PARAMETER * (prior.n_dims + 1)]]

    def learn_from_test(self, fresh: Evaluations) -> None:
        """Keep these evaluations for a rerun."""
        self.known = _distinct([self.known, fresh])
        self.func_count += len(fresh)

    def learn_from_run(self, run: Run, prior: GaussianMixture, rng: np.random.Generator) -> None:
        """Take the likelihood from a further run, which was under ``prior``."""
        self.reruns.append(run)
        self.func_count += run.func_count
        if run.vp is None or run.evaluations is None:
            return
        self.latest = self.trusted = mixture_in_z([run.vp], np.ones(1), self.scale, rng)
        self._run_sd, self.known = run.log_evidence_sd, _distinct([self.known, run.evaluations])
        self.likelihood = self._likelihood(run.log_evidence, prior)

    def rerun_prior(self, mean: Array, cov: Array, widest_variances: Array) -> GaussianMixture:
        """Return the prior for a further run, given the distribution of a new subject like this one.

        ``widest_variances`` are those of a new subject in the widest population that is plausible.
        """
        mean, cov = mean[self.columns], cov[np.ix_(self.columns, self.columns)]
        own_mean, own_cov = self.own.moments()
        shrunk_mean, shrunk_cov = self.likelihood.posterior(mean, cov).moments()
        # Where the data say little, the run must cover the population's tails. Elsewhere, widening would
        # only let the run slip back from where the population pulls it.
        weakness = np.minimum(shrunk_cov.diagonal() / cov.diagonal(), 1)
        stretch = 1 + weakness**2 * (WIDENING * np.sqrt(widest_variances[self.columns] / cov.diagonal()) - 1)
        # The farther the population pulls, the less blur there may be if the run is to get there.
        shift = shrunk_mean - own_mean
        blur = 1 / max(1 / BLUR, shift @ np.linalg.solve(own_cov, shift))
        cov = cov * np.outer(stretch, stretch) + blur * own_cov
        narrowing = np.minimum(WIDEST_PRIOR / np.sqrt(cov.diagonal()), 1)
        return GaussianMixture.single(mean, cov * np.outer(narrowing, narrowing))

    def shrunk(self, means: Array, roots: Array, rng: np.random.Generator) -> ShrunkPosterior:
        """Return its posterior, given draws of the population's mean (n, D) and Cholesky factor."""
        Z = self.likelihood.draw(means[:, self.columns], roots[:, self.columns], rng)
        own_rng = np.random.default_rng(rng.integers(2**63))
        guide = self.likelihood.posterior(Z.mean(axis=0), 4 * np.atleast_2d(np.cov(Z.T)))
        vp = self.scale.posterior(compact_mixture(Z, guide, rng), self.first.names, own_rng)
        quantiles = np.quantile(self.own.sample(len(Z), rng, balanced=True)[0], [0.5, 0.025, 0.975], axis=0)
        finished = [run for run in self.reruns if not run.error]
        converged = finished[-1].converged if finished else self.first.converged
        warnings = [*self.first.warnings, *fault_warnings(self.reruns, "further runs")]
        if finished:
            warnings += finished[-1].warnings
        if finished and not converged:
            warnings.append("The run under the population did not converge. Raise options['max_fun_evals'].")
        return shrunk_posterior(
            self.first,
            stack=StackedPosterior([vp], np.ones(1), own_rng),
            scale=self.scale,
            unpooled=self.scale.from_z(quantiles).T,
            n_reruns=len(self.reruns),
            func_count=self.func_count,
            converged=converged,
            runs_agree=self.first.runs_agree,
            warnings=tuple(dict.fromkeys(warnings)),
        )


def _distinct(parts: list[Evaluations]) -> Evaluations:
    """Return the finite evaluations, each once. A run's log repeats those that it inherited."""
    known = Evaluations.joined(parts)
    known = known[np.isfinite(known.y)]
    return known[np.unique(np.column_stack([known.X, known.y]), axis=0, return_index=True)[1]]


def prior_scale(posterior: Posterior) -> PriorScale:
    """Return the map to ``z``. Runs hold their priors, but for those in files of version 1."""
    assert posterior.stack is not None
    used, x = posterior.stack.parts[0].parameter_transformer, posterior.landmark.X
    lb, ub = used.lb_orig.ravel(), used.ub_orig.ravel()
    if any(used.prior_warps) or same_values(-np.log(ub - lb).sum(), posterior.log_prior):
        return PriorScale.between(lb, ub, used.prior_warps or [None] * len(lb))
    if posterior._problem is None or not same_values(
        posterior._problem.space.log_prior(x), posterior.log_prior
    ):
        raise RuntimeError(
            "These posteriors were saved without their priors. First call "
            "posteriors.attach(log_likelihood, params, data), with the priors that infer got."
        )
    return PriorScale.of(posterior._problem.space)


def shrunk_posterior(first: Posterior, **found: Any) -> ShrunkPosterior:
    """Return a pooled result for the same model and data as ``first``."""
    origin = {field.name: getattr(first, field.name) for field in fields(Result) if field.init}
    shrunk = ShrunkPosterior(**origin | found)
    shrunk._problem = first._problem
    return shrunk


def checked_posteriors(posteriors: object) -> dict[Label, Posterior]:
    """Return the posteriors by label, once sure that they are of one model that can be pooled."""
    if not isinstance(posteriors, Mapping) or any(type(one) is not Posterior for one in posteriors.values()):
        raise TypeError(
            "posteriors must be what pyvbmc.infer(..., by='subject') returned, or a dict of its posteriors "
            f"by subject, got a {type(posteriors).__name__}."
        )
    everyone = {plain_label(label): _labelled(one, plain_label(label)) for label, one in posteriors.items()}
    usable = [one for one in everyone.values() if not one.error]
    if len(usable) < 2:
        raise ValueError(f"A population needs two or more subjects with a posterior, got {len(usable)}.")
    seen: dict[str, tuple[Label, Array]] = {}
    for one in usable:
        _require_continuous(one)
        quantiles = prior_scale(one).from_z(np.outer([-2, -0.5, 1], np.ones(len(one.names))))
        for name, own in zip(one.names, quantiles.T, strict=True):
            other, theirs = seen.setdefault(name, (one.label, own))
            if not np.allclose(own, theirs, rtol=0, atol=1e-3 * np.ptp(own)):
                raise ValueError(f"{other!r} and {one.label!r} have different bounds or priors for {name!r}.")
        if set(study_names(one.parameters)) != set(study_names(usable[0].parameters)):
            raise ValueError(f"{usable[0].label!r} and {one.label!r} have different parameters.")
    return everyone


def _labelled(posterior: Posterior, label: Label) -> Posterior:
    """Posteriors from separate calls of ``infer`` have no labels of their own."""
    labelled = replace(posterior, label=label)
    labelled._problem = posterior._problem and replace(posterior._problem, label=label)
    return labelled


def _require_continuous(posterior: Posterior) -> None:
    if not posterior.names:
        raise ValueError(f"Every parameter is fixed{of_group(posterior.label)}, so there is nothing to pool.")
    for name in posterior.names:
        if posterior.parameters[name].integer:
            raise ValueError(
                f"{name!r} is an integer, and a Gaussian population cannot describe it. Fix it with "
                "Param(fixed=value), pool for each value, and compare the populations."
            )
        if posterior.parameters[name].periodic:
            raise ValueError(
                f"{name!r} is periodic, and a Gaussian population cannot describe it. If the subjects "
                "cluster on the circle, drop periodic=True and put the bounds opposite them."
            )
