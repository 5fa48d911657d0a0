"""The model of a noisy target and the phases that use it, a step at a time; then awkward noise, whole."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from gpcore import Data
from gpcore.blackbox import Evaluations
from pybads import BADS
from pybads.engine import noisy
from pybads.engine.noise_test import NoiseTest
from pybads.engine.progress import State
from pybads.engine.regret import choose_batch
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context, Settings
from pybads.engine.trend import Trend, knee_of, robust_posterior, warp, warped_loss
from pybads.engine.valley import Valley
from pybads.search import Domain

SETTINGS = Settings(
    max_iter=np.inf,
    search_n_try=4,
    complete_poll=False,
    accelerate_mesh=True,
    tol_mesh=1e-6,
    tol_fun=None,
    tol_stall_iters=None,
    noisy=True,
    noise_size=None,
    noise_size_log_sd=None,
    noise_final_samples=10,
)
DOMAIN = Domain(np.full(2, -50.0), np.full(2, 50.0))
PRIOR = Trend.guess(np.zeros(2), np.eye(2), floor=0.0, noise_sd=1.0)


def quadratic(U):
    return 8 * np.sum((U - 0.3) ** 2, axis=-1)


def context_of(U, y, sd=np.nan, **settings):
    data = Evaluations(np.array(U, float), np.array(y, float), np.broadcast_to(sd, len(y)).astype(float))
    return Context(data, DOMAIN, replace(SETTINGS, **settings), np.random.default_rng(0), [], 1e-3, 1)


def sampled(fun, n=80, **more):
    rng = np.random.default_rng(1)
    U = rng.uniform(-1, 1.5, (n, 2))
    return context_of(U, fun(U) + rng.normal(size=n), **more)


def with_values(context, U, y):
    old = context.data
    return replace(context, data=context_of(np.vstack([old.U, U]), np.r_[old.y, y]).data)


def new_state(noise_sd=None):
    state = State.start(np.zeros(2), NoiseTest(True))
    state.noise.noise_sd = noise_sd
    return state


def test_the_loss_is_the_density_of_the_unwarped_heights():
    """For one point it is a Gaussian's, by the change of variables."""
    X, height, model = np.array([[3.0, 4.0]]), 200.0, PRIOR.model
    knee = knee_of(model)
    warped = stats.norm(warp(12.5, knee), np.sqrt(model.signal_var + model.noise_var))
    density = (warped.cdf(warp(height + 1e-3, knee)) - warped.cdf(warp(height - 1e-3, knee))) / 2e-3
    assert warped_loss(model, Data(X, np.array([height])))[0] == pytest.approx(-np.log(density), rel=1e-6)


@pytest.mark.parametrize("name", ["knee_excess", "level", "centre", "curvature"])
def test_the_gradients_of_the_loss_match_differences(name):
    rng = np.random.default_rng(0)
    data, start = (
        Data(rng.normal(0, 8, (15, 2)), rng.uniform(0, 300, 15)),
        PRIOR.model.hyperparameters()[name],
    )

    def loss(flat):
        return warped_loss(PRIOR.model.with_hyperparameters(**{name: flat.reshape(np.shape(start))}), data)[0]

    expected = optimize.approx_fprime(np.ravel(start), loss, 1e-6)
    np.testing.assert_allclose(np.ravel(warped_loss(PRIOR.model, data)[1][name]), expected, rtol=1e-3)


def test_an_outlier_hardly_moves_the_posterior():
    """Among 20 replicates, a plain mean would move by 1.5."""
    data = Data(np.zeros((20, 2)), np.r_[np.zeros(19), -30.0])
    assert abs(robust_posterior(PRIOR.model, data).mean(data.X[:1])[0]) < 0.05


def test_supplied_sds_that_err_with_their_values_do_not_bias_the_trend():
    """Weighing by these SDs would shift the mean by twice their coupling, to -0.4."""
    rng = np.random.default_rng(0)
    U, errors = rng.normal(0, 0.01, (400, 2)), rng.normal(size=400)
    data, _ = PRIOR.split(Evaluations(U, errors, np.exp(0.2 * errors)), np.zeros(2), DOMAIN)
    posterior = robust_posterior(replace(PRIOR.model, noise_var=0.01), data)
    assert posterior.mean(np.zeros((1, 2)))[0] == pytest.approx(errors.mean(), abs=0.08)


def test_the_slope_is_measured_from_both_sides_and_not_at_the_minimum():
    posterior = robust_posterior(PRIOR.model, Data(np.zeros((5, 2)), np.zeros(5)))
    valley = Valley(posterior, DOMAIN, np.zeros(2), np.eye(2), None)
    candidates = np.vstack([np.zeros(2), np.eye(2), -np.eye(2)])
    points, regret = choose_batch(valley, np.zeros(2), candidates, 4, 0.0)
    assert sorted(map(tuple, points)) == sorted(map(tuple, candidates[1:]))

    # With 25 values at each end of a unit span, each of the two slopes has variance 2 / 25.
    measured = robust_posterior(PRIOR.model, Data(np.tile(candidates / 2, (25, 1)), np.zeros(125)))
    after = choose_batch(replace(valley, posterior=measured), np.zeros(2), candidates[:1], 4, 0.0)[1]
    assert after == pytest.approx(2 / 25, rel=0.01)
    assert regret > after


def test_the_smoother_finds_the_minimum_the_curvature_and_the_noise():
    context = sampled(quadratic, n=200)
    smoother = Smoother.start(context, noise_sd=3.0)
    for _ in range(5):
        smoother.step(context, 4)
    np.testing.assert_allclose(smoother.best.u, 0.3, atol=0.05)
    assert smoother.trend.noise_sd == pytest.approx(1, rel=0.2)
    assert smoother.size == pytest.approx(1 / 4, rel=0.3)  # The curvature is 16.


@pytest.mark.parametrize(("given", "expected"), [({"sd": 2.0}, 2.0), ({"noise_size": 0.5}, 0.5)])
def test_a_known_noise_sd_costs_no_evaluations(given, expected):
    state = new_state()
    assert noisy.measure_noise(state, sampled(quadratic, **given)).points is None
    assert state.noise.noise_sd == expected


def test_an_unknown_noise_sd_is_measured_at_the_best_point():
    state, context = new_state(), context_of([[0, 0], [1, 1]], [50, 2])
    step = noisy.measure_noise(state, context)
    assert step.points.tolist() == [[1, 1]] * 3
    noisy.PHASES[step.phase](state, with_values(context, step.points, [4, 6, 8]))
    assert state.noise.noise_sd == pytest.approx(np.std([2, 4, 6, 8], ddof=1))


def test_strides_grow_only_where_the_target_has_not_risen():
    state, context = new_state(1.0), sampled(quadratic)
    noisy.update_estimate(state, context)
    centre, size = state.noise.smoother.best.u, state.noise.smoother.size
    ends = noisy.bracket(state, context).points
    np.testing.assert_allclose(ends[:2] - centre, centre - ends[2:])

    context = with_values(context, ends, [20, 0, np.nan, 20])
    step = noisy.extend_bracket(state, context)
    np.testing.assert_allclose(step.points - centre, 3 * (ends[1:2] - centre))
    assert state.noise.smoother.size > size
    assert noisy.extend_bracket(state, with_values(context, step.points, [20])).phase == "smooth"


def test_a_large_gain_while_smoothing_starts_a_new_descent():
    state, context = new_state(1.0), sampled(quadratic)
    noisy.update_estimate(state, context)
    state.noise.first_value += 50
    assert noisy.smooth(state, context).phase not in noisy.PHASES


def test_the_accepted_regret_grows_with_the_effort_unless_the_user_sets_it():
    default, strict = sampled(quadratic), sampled(quadratic, tol_fun=1e-3)
    assert [noisy.is_small(0.3, 1.0, n, default) for n in (20, 100, 400)] == [False, False, True]
    assert [noisy.is_small(regret, 1.0, 400, strict) for regret in (0.3, 1e-4)] == [False, True]


def median_error(fun, observe, D, n_seeds=3):
    errors = []
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        options = {"display": "off", "random_seed": seed, "uncertainty_handling": True}
        result = BADS(
            lambda x, rng=rng: observe(fun(x), rng), [-1] * D, -5, 5, -2, 2, options=options
        ).optimize()
        assert result.success
        errors.append(fun(result.x))
    return np.median(errors)


def test_noise_with_heavy_tails():
    assert median_error(quadratic, lambda value, rng: value + rng.standard_t(1.5), 3) < 0.15


def test_multiplicative_noise():
    """The errors vary tenfold between seeds, so their median takes more runs to measure."""
    assert (
        median_error(quadratic, lambda value, rng: (value + 1) * rng.lognormal(0, 0.3), 3, n_seeds=15) < 0.1
    )


@pytest.mark.parametrize("height", [30, 300])
def test_a_minimum_at_the_foot_of_a_cliff(height):
    def fun(x):
        return quadratic(x) + height * (x.sum() > 0) - quadratic(np.zeros(2))

    assert median_error(fun, lambda value, rng: value + rng.normal(), 2) < 0.6
