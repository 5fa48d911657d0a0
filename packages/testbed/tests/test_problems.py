"""The problems' answers are right, and still belong to the models as they are now written."""

import numpy as np
import pytest
from scipy import integrate, stats

from pyibs.examples.psycho_model import psycho_neg_logl
from testbed.benchmark.inferring import score_draws
from testbed.problems import behaviour, densities, dynamics, models, psychometric, references
from testbed.problems.types import QUANTILES, Inference, ProblemBox, ReferenceModel


def name_of(build):
    return build.__name__


@pytest.mark.parametrize("build", models.FITTED + models.FITTED_HELD_OUT, ids=name_of)
def test_stored_minimum_is_attained_and_was_found_twice(build):
    problem, stored = models.minimization(build), models.answer(build, "minimum")
    assert problem.fun(np.array(stored["x"])) == pytest.approx(problem.minimum, abs=1e-6)
    assert stored["values_found"][1] < problem.minimum + 0.01
    assert problem.minimum < problem.fun(build().truth)


@pytest.mark.parametrize("build", models.INFERRED + models.INFERRED_HELD_OUT, ids=name_of)
def test_stored_posterior_is_this_models_and_is_precise(build):
    problem, stored = models.inference(build), models.answer(build, "posterior")
    assert problem.log_joint(problem.mean) == pytest.approx(stored["log_density_at_mean"], abs=1e-6)
    assert stored["log_evidence_sd"] < 0.005
    assert problem.log_evidence == pytest.approx(stored["log_evidence_by_tempering"], abs=0.5)


@pytest.mark.parametrize("build", models.FITTED + models.FITTED_HELD_OUT, ids=name_of)
def test_models_are_finite_up_to_their_hard_bounds_and_vectorize(build):
    model, rng = build(), np.random.default_rng(0)
    lb, ub, _, _ = model.box
    x = np.clip(rng.uniform(1.3 * lb - 0.3 * ub, 1.3 * ub - 0.3 * lb, (50, len(lb))), lb, ub)
    values = [model.log_density(point) for point in x]
    assert np.isfinite(values).all()
    np.testing.assert_allclose(model.log_density(x), values, rtol=1e-6)


def test_reference_sampler_recovers_a_funnel():
    funnel = densities.funnel(3)
    found = references.find_posterior(
        ReferenceModel(funnel.log_joint, funnel.box, np.zeros(3)), n_draws=40_000
    )
    assert found["log_evidence"] == pytest.approx(0, abs=0.02)
    np.testing.assert_allclose(found["quantiles"][0], stats.norm(0, 0.75).ppf(QUANTILES), atol=0.05)


def test_reference_sampler_accounts_for_bounds():
    marginals = stats.beta([2, 5], [6, 1], scale=[1, 3])
    box = ProblemBox.of((0, 0.1, 0.9, 1), (0, 1, 2.9, 3))
    model = ReferenceModel(lambda x: marginals.logpdf(x).sum(-1) + 7, box, np.ones(2))
    found = references.find_posterior(model, n_draws=40_000)
    assert found["log_evidence"] == pytest.approx(7, abs=0.02)
    np.testing.assert_allclose(found["mean"], marginals.mean(), atol=0.02)


def test_first_passage_density_integrates_to_the_chance_of_absorption():
    drift, separation, start = 0.8, 1.5, 0.4
    times = np.linspace(0, 30, 300_001)
    density = behaviour.first_passage_density(times, drift, separation, start)
    p_upper = np.expm1(-2 * drift * separation * start) / np.expm1(-2 * drift * separation)
    assert integrate.trapezoid(density, times) == pytest.approx(1 - p_upper, abs=1e-4)


def test_integrator_follows_a_harmonic_oscillator():
    path = dynamics.integrate(lambda u, v: (v, -u), 1.0, 0.0, 0.1, 100)
    np.testing.assert_allclose(path, np.cos(0.1 * np.arange(1, 101)), atol=1e-4)


def test_psychometric_answers_agree_with_importance_sampling():
    data = psychometric.experiment()
    exact = data.exact_posterior()
    assert data.log_likelihood(exact.mean) == pytest.approx(
        -psycho_neg_logl(exact.mean, data.stimuli, data.responses)
    )
    found = references.find_posterior(ReferenceModel(exact.log_joint, exact.box, exact.mean), n_draws=40_000)
    assert found["log_evidence"] == pytest.approx(exact.log_evidence, abs=0.02)
    np.testing.assert_allclose(found["quantiles"], exact.quantiles, atol=0.015)


def test_scores_of_a_shifted_gaussian():
    """Between unit Gaussians d apart, the total variation is 2 Phi(d / 2) - 1 and each KL is d**2 / 2."""
    quantiles = np.tile(stats.norm.ppf(QUANTILES), (2, 1))
    problem = Inference(None, ProblemBox.cube(2, np.inf, 1), 0.0, np.zeros(2), np.eye(2), quantiles)
    scores = score_draws(problem, np.random.default_rng(0).normal([1, 0], 1, (200_000, 2)))
    assert scores["mmtv"] == pytest.approx(stats.norm.cdf(0.5) - 0.5, abs=0.01)
    assert scores["gskl"] == pytest.approx(0.5, abs=0.02)
