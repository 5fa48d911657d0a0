import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.spatial.distance import pdist

from pybads.tuning import Observation, OptimizationProblem, ParzenEstimator, minimize, optimizers
from pybads.tuning.acquisition import log_expected_improvement
from pybads.tuning.optimizer import SearchHistory
from pybads.tuning.parzen import ParzenDensity
from pybads.tuning.surrogate import Trainer


def bowl(x, y):
    return (x - 0.3) ** 2 + (y - 0.6) ** 2


def observed(f, parameters, n):
    problem = OptimizationProblem.from_list(parameters)
    minimize(f, problem, "random", n, seed=0)
    return problem


def median_loss(f, parameters, optimizer, n, seeds=3):
    return np.median([f(**minimize(f, parameters, optimizer, n, seed=seed)) for seed in range(seeds)])


@pytest.mark.parametrize("z", [-30, -3, 0, 0.5, 8])
def test_log_expected_improvement_matches_quadrature(z):
    # E[max(z - f, 0)] for a standard normal f, with the density at z factored out.
    scaled = integrate.quad(lambda gain: gain * math.exp(z * gain - gain**2 / 2), 0, max(z, 0) + 10)[0]
    expected = math.log(2 * scaled) + stats.norm.logpdf(z)
    assert log_expected_improvement(np.array([1.0]), np.array([2.0]), 1 + 2 * z) == pytest.approx(expected)


def test_a_parzen_density_is_normalised_and_matches_its_draws(parameter):
    parameters = [parameter("x", "uniform", low=0, high=1), parameter("c", "categorical", values=[0, 1])]
    space = OptimizationProblem.from_list(parameters).space
    centres = np.array([[0.05, 0], [0.7, 1]])
    density = ParzenDensity(space, centres, np.array([0.7, 0.3]), np.array([0.2, 0.4]), 0.1)
    x = (np.arange(1000) + 0.5) / 1000
    masses = (
        np.array([np.exp(density.log_pdf(np.column_stack([x, np.full(1000, c)]))) for c in (0, 1)]) / 1000
    )
    draws = density.draw(20_000, np.random.default_rng(0))
    counts = np.histogram2d(draws[:, 1], draws[:, 0], bins=(2, 4), range=[(0, 1), (0, 1)])[0]
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    assert counts / 20_000 == pytest.approx(masses.reshape(2, 4, -1).sum(axis=2), abs=0.015)


def test_the_parzen_estimator_follows_a_diagonal_valley(square):
    def valley(x, y):
        return 30 * (x - y) ** 2 + (x + y - 1.2) ** 2

    assert (
        median_loss(valley, square, "parzen_estimator", 80, 7)
        < median_loss(valley, square, "random", 80, 7) / 3
    )


def test_gp_converges_like_a_local_method(parameter):
    def tilted(a, b, c):
        return 100 * (a - b) ** 2 + (a + b - 0.5) ** 2 + 10 * (c + a) ** 2

    assert median_loss(tilted, [parameter(n, "uniform", low=-2, high=2) for n in "abc"], "gp", 80) < 1e-3


def test_gp_leaves_a_basin_that_it_has_exhausted(square):
    def two_wells(x, y):
        return -max(math.exp(-15 * bowl(x, y)), 1.5 * math.exp(-40 * ((x - 0.8) ** 2 + (y - 0.2) ** 2)))

    problem = OptimizationProblem.from_list(square)
    for x, y in np.random.default_rng(0).normal([0.3, 0.6], 0.05, (20, 2)):
        problem.add_observation(Observation({"x": x, "y": y}, two_wells(x, y)))
    assert two_wells(**minimize(two_wells, problem, number_of_evaluation=60, seed=0)) < -1.49


def test_gp_solves_a_mixed_space(parameter):
    def loss(rate, depth, kind):
        return (
            (math.log10(rate) + {"a": 1, "b": 3, "c": 2}[kind]) ** 2 + 0.1 * (depth - 6) ** 2 + (kind != "b")
        )

    parameters = [
        parameter("rate", "loguniform", low=1e-5, high=1),
        parameter("depth", "uniform", low=1, high=12, step=1),
        parameter("kind", "categorical", values=list("abc")),
    ]
    assert median_loss(loss, parameters, "gp", 60) < 0.01


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e6)])
def test_gp_ignores_the_units_of_the_loss(square, scale, offset):
    best = minimize(lambda x, y: scale * bowl(x, y) + offset, square, number_of_evaluation=30, seed=0)
    assert bowl(**best) < 1e-4


@pytest.mark.parametrize("penalty", [1e10, np.finfo(float).max, math.inf, None])
def test_gp_works_beside_a_penalty(square, penalty):
    best = minimize(lambda x, y: penalty if x > 0.5 else bowl(x, y), square, number_of_evaluation=45, seed=0)
    assert bowl(**best) < 1e-3


def test_gp_reaches_far_into_a_normal_tail(parameter):
    best = minimize(lambda x: (x - 6) ** 2, [parameter("x", "normal", mu=0, sigma=1)], "gp", 30, seed=0)
    assert best["x"] == pytest.approx(6, abs=0.01)


def test_gp_samples_near_the_minimum_of_a_noisy_loss(square):
    rng = np.random.default_rng(0)
    samples = minimize(lambda x, y: bowl(x, y) + rng.normal(0, 0.02), square, "gp", 60, seed=0, debug=True)
    assert np.quantile([bowl(**sample) for sample in samples[30:]], 0.25) < 0.02


def test_a_constant_loss_is_explored(square, model_optimizer):
    samples = minimize(lambda x, y: 1.0, square, model_optimizer, 30, seed=0, debug=True)
    assert np.std([sample["x"] for sample in samples[10:]]) > 0.15


def test_many_categories_are_searched(parameter):
    parameters = [parameter("c", "categorical", values=range(500)), parameter("x", "uniform", low=0, high=1)]
    assert minimize(lambda c, x: (x - 0.3) ** 2, parameters, "gp", 30, seed=0)["x"] == pytest.approx(
        0.3, abs=0.02
    )


@pytest.mark.parametrize("n_observed", [0, 35])
def test_a_batch_of_any_size_is_diverse(square, any_optimizer, n_observed):
    problem = observed(bowl, square, n_observed)
    optimizer = optimizers[any_optimizer](problem, seed=1)
    assert [optimizer.suggest(0), len(optimizer.suggest(1))] == [[], 1]
    points = np.array([list(sample.values()) for sample in optimizer.suggest(40)])
    assert pdist(points).min() > 1e-6
    assert np.median(pdist(points)) > 0.05
    assert problem.number_of_observations == n_observed


def test_suggestions_are_pending_until_observed(square, model_optimizer):
    problem = observed(bowl, square, 15)
    optimizer = optimizers[model_optimizer](problem, seed=1)
    first, second = optimizer.suggest(), optimizer.suggest()
    assert first != second
    problem.add_observation(Observation({name: round(x, 3) for name, x in second.items()}, 1.0))
    assert optimizer.pending == [pytest.approx(first)]
    optimizer.forget_pending()
    assert optimizer.pending == []


def test_an_edited_history_is_read_again(line, model_optimizer):
    problem = observed(lambda x: (x - 2) ** 2, line, 30)
    optimizer = optimizers[model_optimizer](problem, seed=1)
    optimizer.suggest()
    problem.observations[:] = observed(lambda x: (x - 8) ** 2, line, 20).observations
    assert optimizer.suggest()["x"] > 5


def test_a_finite_space_is_exhausted_before_any_repeat(parameter, model_optimizer):
    parameters = [
        parameter("n", "loguniform", low=1, high=8, step=1),
        parameter("c", "categorical", values=["a", "b", "c", "a"]),
    ]
    samples = minimize(lambda n, c: n, parameters, model_optimizer, 25, seed=0, debug=True)
    assert len({tuple(sample.values()) for sample in samples[:21]}) == 21


def test_an_exhausted_space_is_repeated_evenly(parameter, model_optimizer):
    grid = [parameter("n", "uniform", low=0, high=6, step=1)]
    samples = minimize(lambda n: None if n == 4 else n, grid, model_optimizer, 24, seed=0, debug=True)
    assert np.bincount([sample["n"] for sample in samples]).tolist() == [4] * 6


@pytest.mark.filterwarnings("error")
def test_a_category_of_no_probability_may_be_observed(line, parameter, model_optimizer):
    choice = parameter("c", "categorical", values=["a", "b"], probabilities=[1, 0])
    problem = OptimizationProblem.from_list([*line, choice])
    problem.add_observation(Observation({"x": 5, "c": "b"}, -5))
    best = minimize(lambda x, c: x - 10 * (c == "b"), problem, model_optimizer, 25, seed=0)
    assert best["c"] == "b"
    assert best["x"] < 5


def test_weights_steer_the_parzen_estimator(line):
    def share_on_the_left(weight):
        problem = OptimizationProblem.from_list(line)
        for x in np.linspace(0.5, 9.5, 19):
            problem.add_observation(
                Observation({"x": x}, min(abs(x - 2), abs(x - 8)), weight if x == 2 else 1)
            )
        return np.mean([ParzenEstimator(problem, seed=seed).suggest()["x"] < 5 for seed in range(20)])

    assert share_on_the_left(100) > 0.8
    assert share_on_the_left(0.01) < 0.2


def test_the_surrogate_believes_an_outlier_only_if_it_is_heavy(line):
    x = np.append(np.linspace(0, 9.9, 30), 4)
    y = np.append(abs(x[:-1] - 2) + np.random.default_rng(0).normal(0, 0.5, 30), -1)

    def error_at_the_outlier(weight):
        history = SearchHistory(x[:, None] / 10, y, np.append(np.ones(30), weight), np.empty((0, 1)))
        surrogate = Trainer(OptimizationProblem.from_list(line).space).fit(history)
        return (surrogate.predict(history.U[-1:])[0][0] - surrogate.posterior.data.y[-1]) / surrogate.noise_sd

    assert abs(error_at_the_outlier(100)) < 1
    assert error_at_the_outlier(0.01) > 3
