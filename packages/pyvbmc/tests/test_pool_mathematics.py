"""The steps of pooling, each against a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from pyvbmc.mixture import GaussianMixture
from pyvbmc.pooling import sampling
from pyvbmc.pooling.compaction import compact_mixture
from pyvbmc.pooling.likelihoods import Bumps, JointLikelihood
from pyvbmc.pooling.model import Hyperprior, make_model

normal = stats.multivariate_normal.logpdf


def random_covs(rng, n, D, size=1.0):
    roots = rng.normal(size=(n, D, D + 2))
    return size * roots @ roots.transpose(0, 2, 1) / (D + 2)


def random_bumps(rng, K, D):
    return Bumps(rng.normal(size=K), rng.normal(size=(K, D)), random_covs(rng, K, D, 0.2))


def test_bumps_are_the_posterior_times_the_evidence_over_the_prior():
    rng = np.random.default_rng(0)
    mean, cov = rng.normal(size=3), random_covs(rng, 1, 3)[0] + np.eye(3)
    chols = np.linalg.cholesky(random_covs(rng, 2, 3, 0.1))
    posterior = GaussianMixture(np.array([0.3, 0.7]), rng.normal(size=(2, 3)), chols)
    bumps, Z = Bumps.of_run(posterior, -7.0, mean, np.linalg.cholesky(cov)), rng.normal(size=(20, 3))
    np.testing.assert_allclose(bumps.log_value(Z), -7 + posterior.log_pdf(Z) - normal(Z, mean, cov))
    np.testing.assert_allclose(bumps.posterior(mean, cov).log_pdf(Z), posterior.log_pdf(Z))


def test_a_posterior_that_is_wider_than_its_prior_gives_a_bounded_likelihood():
    posterior = GaussianMixture.single(np.array([0.1]), np.array([[1.05]]))
    values = Bumps.of_run(posterior, 0.0, np.zeros(1), np.eye(1)).log_value(np.arange(-99.0, 99)[:, None])
    assert values.max() < 0.5
    assert abs(values[99]) < 0.02


def test_an_evaluation_in_a_missed_mode_gets_a_bump():
    def exact(z):
        return np.logaddexp(stats.norm.logpdf(z, 0, 0.1), stats.norm.logpdf(z, 2, 0.1) - 7)

    major, z = Bumps(np.zeros(1), np.zeros((1, 1)), np.full((1, 1, 1), 0.01)), np.linspace(-1, 3, 41)
    bumps = major.anchored(z[:, None], exact(z), np.array([[0.01]]))
    assert len(bumps.peaks) == 2
    np.testing.assert_allclose(bumps.log_value(z[:, None] + 0.03), exact(z + 0.03))


def test_joint_likelihood_integrates_each_subject_out_even_if_it_lacks_a_parameter():
    rng = np.random.default_rng(1)
    subjects, columns = [random_bumps(rng, 3, 3), random_bumps(rng, 1, 2)], [[0, 1, 2], [0, 2]]
    design, coefficients, covs = (
        np.array([[1, 0.5], [1, -2]]),
        rng.normal(size=(5, 2, 3)),
        random_covs(rng, 5, 3),
    )
    covs[:, 2] = covs[:, :, 2] = 0  # A shared parameter.
    expected = np.zeros(5)
    for bumps, own, row in zip(subjects, columns, design, strict=True):
        for b in range(5):
            mean, cov = (row @ coefficients[b])[own], covs[b][np.ix_(own, own)]
            terms = [normal(peak, mean, V + cov) for peak, V in zip(bumps.peaks, bumps.covs, strict=True)]
            expected[b] += logsumexp(bumps.log_scales + terms)
    embedded = [bumps.embedded(np.array(own), 3) for bumps, own in zip(subjects, columns, strict=True)]
    np.testing.assert_allclose(JointLikelihood(embedded, design)(coefficients, covs), expected, atol=1e-4)


def test_a_subject_is_drawn_from_its_conditional_posterior():
    rng, n = np.random.default_rng(2), 20_000
    bumps, mean, cov = random_bumps(rng, 3, 2), np.array([0.3, -0.2]), np.array([[1.0, 0.4], [0.4, 0.5]])
    prior = rng.multivariate_normal(mean, cov, 10 * n)
    weights = np.exp(bumps.log_value(prior))
    draws = bumps.draw(np.tile(mean, (n, 1)), np.tile(np.linalg.cholesky(cov), (n, 1, 1)), rng)
    np.testing.assert_allclose(draws.mean(axis=0), np.average(prior, 0, weights), atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(prior.T, aweights=weights), atol=0.02)


def test_a_mixture_has_as_many_components_as_its_draws_call_for():
    rng = np.random.default_rng(3)
    draws = rng.normal(size=(8000, 6))
    guide = GaussianMixture(np.full(24, 1 / 24), 0.6 * draws[:24], np.tile(0.8 * np.eye(6), (24, 1, 1)))
    assert compact_mixture(draws, guide, rng).n_components == 1
    draws[::4, 0] += 40
    guide = replace(guide, means=guide.means + np.outer(np.arange(24) < 6, 40 * np.eye(6)[0]))
    exact = GaussianMixture(
        np.array([0.25, 0.75]), np.outer([40, 0], np.eye(6)[0]), np.array([np.eye(6)] * 2)
    )
    compact = compact_mixture(draws, guide, rng)
    assert compact.n_components == 3
    assert np.mean(exact.log_pdf(draws) - compact.log_pdf(draws)) < 0.01


def test_the_hyperprior_is_normalised_and_has_the_stated_marginals():
    model, rng = make_model(["a", "b", "c"], [], None, (), True), np.random.default_rng(4)
    given = {"mu[a]": stats.t(4, 1, 2), "sigma[b]": stats.uniform(0.1, 0.4), "correlation": 3}
    prior = Hyperprior(model, given)
    start = np.r_[np.zeros(3), np.ones(3), np.zeros(3)]
    modes = sampling.laplace_mixture(prior.log_density, start[None], np.ones(9), prior.lower)
    sample = sampling.sample(prior.log_density, modes, rng)
    assert sample.converged
    assert sample.log_evidence == pytest.approx(0, abs=0.05)
    pair = stats.beta(3.5, 3.5, -1, 2)  # Under LKJ, each correlation has the shape eta - 1 + D / 2.
    marginals = [given["mu[a]"], *[stats.norm] * 2, stats.halfnorm, given["sigma[b]"], stats.halfnorm]
    for values, marginal in zip(prior.values(sample.points).T, marginals + [pair] * 3, strict=True):
        assert stats.kstest(values, marginal.cdf).statistic < 0.05


def test_the_sampler_weighs_separate_modes_and_finds_their_evidence():
    rng, D = np.random.default_rng(5), 12
    chols = np.linalg.cholesky(random_covs(rng, 2, D, 0.01) + 0.003 * np.eye(D))
    exact = GaussianMixture(np.array([0.2, 0.8]), np.outer([-1, 1], np.ones(D)), chols)

    def target(points):
        return exact.log_pdf(points) - 100

    starts = np.outer([-0.8, 0.7, 1.2], np.ones(D))
    sample = sampling.sample(target, sampling.laplace_mixture(target, starts, np.full(D, 0.1), -np.inf), rng)
    assert sample.converged
    np.testing.assert_allclose(np.sort(sample.mode_shares), exact.weights, atol=0.04)
    assert abs(sample.log_evidence + 100) < 3 * sample.log_evidence_sd < 0.1


def test_diagnostics_see_slow_and_drifting_chains():
    rng = np.random.default_rng(6)
    independent = rng.normal(size=(128, 32, 1))
    ess, r_hat = sampling.diagnose(independent)
    assert ess == pytest.approx(4096, rel=0.3)
    assert r_hat < 1.005
    assert sampling.diagnose(np.repeat(independent[:, :4], 8, axis=1))[0] == pytest.approx(512, rel=0.3)
    assert sampling.diagnose(independent + np.linspace(0, 1, 32)[:, None])[1] > 1.02
