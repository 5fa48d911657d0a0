"""The surrogate's mathematics, against closed forms and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from gpcore.blackbox.log import Evaluations
from gpcore.model import self_distances
from pyvbmc.engine.density import SurrogateDensity, cautious
from pyvbmc.engine.evidence import elbo_terms
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.gauss_newton import ResidualEstimate
from pyvbmc.engine.hyperparameters import Hyperparameters
from pyvbmc.engine.model import KERNEL, Weights
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.training import TrainingLoss, train
from pyvbmc.engine.training_set import select
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer

INF = np.inf
FREE = ParameterTransformer(2, [-INF, -INF], [INF, INF], [-1, -1], [1, 1])
BOUNDED = ParameterTransformer(2, [0, 0], [1, INF], [0.2, 1], [0.7, 3])
GAUSSIAN = stats.multivariate_normal([0.2, -0.1], [[1.0, 0.5], [0.5, 0.8]])
PROBES = np.random.default_rng(9).standard_normal((200, 2))


def banana(U):
    return -0.5 * U[:, 0] ** 2 - 2 * (U[:, 1] - 0.4 * U[:, 0] ** 2) ** 2


def log_of(fun, n=40, sd=np.nan):
    U = 1.5 * np.random.default_rng(0).standard_normal((n, 2))
    return Evaluations(U, fun(U), np.full(n, sd))


def surrogate_for(log, transformer=FREE, n_trainings=3, noise_size=0.0):
    hyper = Hyperparameters.default(2)
    frame = Frame.around(np.random.default_rng(1).standard_normal((2000, 2)), transformer, hyper.power)
    data = select(log, frame, hyper.power, 1.0, noise_size)
    for _ in range(n_trainings):
        hyper = train(Surrogate(data, frame, hyper))
    return Surrogate(data, frame, hyper)


@pytest.mark.parametrize("transformer", [FREE, BOUNDED])
def test_frame_whitens_its_particles(transformer):
    particles, power = 0.5 * GAUSSIAN.rvs(3000, random_state=0), np.array([0.3, 0.8])
    frame = Frame.around(particles, transformer, power)
    z = frame.standardise(particles, frame.logs(particles), power) @ frame.whitener
    assert z.mean(axis=0) == pytest.approx([0, 0], abs=1e-9)
    assert np.cov(z.T) == pytest.approx(np.eye(2), abs=1e-9)


def test_power_one_gives_back_the_users_scale():
    frame = Frame.around(PROBES, BOUNDED, np.ones(2))
    s, X = frame.standardise(PROBES, frame.logs(PROBES), np.ones(2)), BOUNDED.inverse(PROBES)
    assert stats.zscore(s) == pytest.approx(stats.zscore(X), abs=1e-9)


@pytest.mark.parametrize("transformer", [FREE, BOUNDED])
def test_training_gradient_equals_finite_differences(transformer):
    objective = TrainingLoss(surrogate_for(log_of(banana, 25), transformer, n_trainings=0, noise_size=0.3))
    offsets = 0.5 * np.random.default_rng(2).standard_normal(Hyperparameters.default(2).offsets.shape)
    steps = 1e-4 * np.eye(len(offsets))
    expected = [(objective(offsets + step)[0] - objective(offsets - step)[0]) / 2e-4 for step in steps]
    assert objective(offsets)[1] == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_linearised_covariance_is_that_of_the_models_own_derivative():
    """With ``K = J P J.T``, a step of the weights along ``P J.T a`` must change the values by ``K a``."""
    surrogate = surrogate_for(log_of(banana, 12), BOUNDED, n_trainings=0)
    inputs, a = surrogate.linearisation.inputs, np.random.default_rng(3).standard_normal(len(surrogate.X))
    at = replace(surrogate.linearisation, r=inputs.z)
    correlations = KERNEL(self_distances(at.embedded))

    def values(t):
        r, h = at.r_and_h(Weights(t * a[:, None] * at.amplitudes, t * a @ at.features), inputs, correlations)
        return h - (r**2).sum(axis=1) / 2

    derivative = optimize.approx_fprime(np.zeros(1), lambda t: values(t[0]), 1e-9)[:, 0]
    assert derivative == pytest.approx(at.observed_covariance(correlations, 0.0) @ a, rel=1e-4)


@pytest.mark.parametrize(("fun", "tolerance"), [(GAUSSIAN.logpdf, 0.01), (banana, 0.05)])
def test_surrogate_passes_through_exact_values_and_predicts_others(fun, tolerance):
    surrogate = surrogate_for(log_of(fun))
    bulk = surrogate.y > surrogate.y.max() - 10
    assert surrogate.predict(surrogate.X[bulk])[0] == pytest.approx(surrogate.y[bulk], abs=0.005)
    probes = PROBES[fun(PROBES) > -4]
    assert np.std(surrogate.predict(probes)[0] - fun(probes)) < tolerance
    assert surrogate.gap < 0.01


def test_surrogate_passes_through_exact_values_when_gauss_newton_has_not_converged(monkeypatch):
    def stalled(start, *_):
        weights = Weights(np.zeros(start.amplitudes.shape), np.zeros(start.features.shape[1]))
        return ResidualEstimate(weights, start.inputs.z, np.zeros(len(start.r)))

    monkeypatch.setattr("pyvbmc.engine.surrogate.most_probable", stalled)
    surrogate = surrogate_for(log_of(lambda U: 30 * banana(U)), n_trainings=0)
    bulk = surrogate.y > surrogate.y.max() - 7
    assert surrogate.gap > 2
    assert surrogate.predict(surrogate.X[bulk])[0] == pytest.approx(surrogate.y[bulk], abs=0.01)


def test_covariance_is_consistent_with_the_variance():
    """The diagonal is the variance, and no combination of values has a negative variance."""
    belief = surrogate_for(log_of(banana, 15), n_trainings=0).belief(PROBES[:30])
    assert belief.covariance().diagonal() == pytest.approx(belief.variance, rel=1e-5)
    assert np.linalg.eigvalsh(belief.covariance()).min() > -1e-8


def test_noise_is_inferred():
    log = log_of(lambda U: GAUSSIAN.logpdf(U) + 0.4 * np.random.default_rng(4).standard_normal(len(U)), 150)
    assert surrogate_for(log, noise_size=1.0).noise_sd == pytest.approx(0.4, rel=0.2)


def test_training_set_drops_failures_cliffs_and_clusters():
    U = np.array([[0, 0], [1e-5, 0], [1, 0], [0, 1], [1, 1]])
    log = Evaluations(U, np.array([5, 4.9, 3, np.nan, -np.finfo(float).max]), np.full(5, np.nan))
    data = surrogate_for(log, n_trainings=0).data
    assert (data.top, data.values.tolist(), data.points.tolist()) == (5, [0, -2], [[0, 0], [1, 0]])


def test_uncertain_mass_counts_as_a_lognormal_until_it_is_doubted():
    values = cautious(np.array([-1.0, -1.0, 40.0]), np.array([0.0, 0.5, 100.0]), n_dims=2, noisy=False)
    assert values[:2] == pytest.approx([-1, np.log(stats.lognorm(np.sqrt(0.5), scale=np.exp(-1)).mean())])
    assert values[2] < -10


def test_failures_make_a_wall():
    log = log_of(lambda U: np.where(U[:, 0] < 0.5, GAUSSIAN.logpdf(U), np.nan), 60)
    density, points = SurrogateDensity(surrogate_for(log), log), np.array([[-0.3, 0.0], [1.3, 0.5]])
    assert density.chance_open(points) == pytest.approx([1, 0], abs=0.05)
    assert np.exp(density(points) + density.surrogate.data.top) == pytest.approx(
        [GAUSSIAN.pdf(points[0]), 0], abs=0.005
    )


def test_elbo_terms_of_a_gaussian_have_their_closed_forms():
    log = log_of(GAUSSIAN.logpdf)
    density, q = (
        SurrogateDensity(surrogate_for(log), log),
        GaussianMixture.single(GAUSSIAN.mean, GAUSSIAN.cov),
    )
    top = density.surrogate.data.top
    terms = elbo_terms(density, q, q, -top, np.random.default_rng(5))
    assert -terms.log_qs[0] == pytest.approx(GAUSSIAN.entropy(), abs=1e-9)
    assert top + terms.log_joints[0] == pytest.approx(-GAUSSIAN.entropy(), abs=0.005)
