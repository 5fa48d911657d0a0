"""Inference in the coordinates where every prior is standard normal."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import pyvbmc
from gpcore.study.params import Space
from pyvbmc import VBMC, Param, Posterior
from pyvbmc.priors import SmoothBox
from pyvbmc.study.latent import PriorScale

PRIORS = [
    stats.norm(3, 0.01),
    stats.loguniform(1e-10, 100),
    stats.cauchy(0, 5),
    stats.beta(0.5, 0.5),
    stats.gamma(0.1),
    stats.halfcauchy(),
    stats.lognorm(4),
    stats.triang(0.3),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.dist.name)
def test_the_scale_is_the_normal_score_of_the_cdf(prior):
    scale, z = PriorScale.of(Space({"a": Param(prior=prior)}, True)), np.linspace(-4, 4, 81)[:, None]
    x = prior.ppf(special.ndtr(z))
    assert scale.to_z(x) == pytest.approx(z, abs=2e-3)
    assert scale.to_z(scale.from_z(z)) == pytest.approx(z, abs=1e-6)
    log_density = prior.logpdf(scale.from_z(z)[:, 0]) + scale.transformer.log_abs_det_jacobian(z)
    assert log_density == pytest.approx(stats.norm.logpdf(z[:, 0]), abs=0.01)


def test_a_prior_without_a_cdf_has_a_scale_too():
    prior = SmoothBox(-1, 1, 0.5)
    below = integrate.quad(lambda x: prior.pdf(x).item(), -np.inf, 0.7)[0]
    scale = PriorScale.of(Space({"a": Param(prior=prior)}, True))
    assert scale.to_z([0.7]) == pytest.approx(special.ndtri(below), abs=1e-3)


@pytest.mark.parametrize("prior", PRIORS[1:6], ids=lambda prior: prior.dist.name)
def test_decades_poles_and_tails_are_easy(prior, tmp_path):
    x = prior.ppf((np.arange(100_000) + 0.5) / 100_000)
    likelihood = np.exp(-0.5 * x**2)
    pyvbmc.infer(lambda p, _: -0.5 * p["a"] ** 2, {"a": Param(prior=prior)}, seed=0).save(tmp_path / "a")
    posterior = Posterior.load(tmp_path / "a")
    assert posterior.log_evidence == pytest.approx(np.log(likelihood.mean()), abs=0.05)
    median = x[np.searchsorted(np.cumsum(likelihood), likelihood.sum() / 2)]
    assert np.mean(posterior.runs[0].vp.sample(4000)[0] < median) == pytest.approx(0.5, abs=0.05)


def test_data_far_in_the_priors_tail():
    params = {"a": Param(prior=stats.norm())}
    posterior = pyvbmc.infer(lambda p, _: stats.norm.logpdf(60, p["a"], 0.1), params, seed=0)
    assert posterior.log_evidence == pytest.approx(stats.norm.logpdf(60, 0, np.sqrt(1.01)), abs=0.05)


def test_vbmc_warps_by_a_list_of_priors():
    prior, u = stats.loguniform(1e-10, 100), np.linspace(np.log(1e-10), np.log(100), 10_001)
    bounds = 1e-10, 100, 1e-9, 10
    vbmc = VBMC(lambda x: -0.5 * x @ x, [1e-4], *bounds, {"display": "off"}, prior=[prior], seed=0)
    exact = np.log(np.mean(np.exp(-0.5 * np.exp(2 * u))))
    assert vbmc.optimize()[1]["log_evidence"] == pytest.approx(exact, abs=0.05)
