"""The search on targets that mislead it: ripples, walls, wide boxes, and noise that hides."""

import numpy as np
import pytest
from scipy.optimize import rosen

from pybads import BADS

SEEDS = pytest.mark.parametrize("seed", range(2))


def bowl(x):
    return 5 * np.sum((x - 0.3) ** 2)


def solve(fun, x0, seed, sd=0.0, box=(-5, 5, -2, 2), cons=None, **options):
    rng = np.random.default_rng(seed)
    options = {"display": "off", "random_seed": seed, **options}
    return BADS(lambda x: fun(x) + sd * rng.normal(), x0, *box, cons, options).optimize()


@SEEDS
def test_the_lowest_of_many_ripples_is_found(seed):
    """The next ripples' floors lie at 5 (2 pi / 30)**2 = 0.22."""
    result = solve(lambda x: bowl(x) + 0.3 * np.sum(1 - np.cos(30 * (x - 0.3))), [-1, 1.5, 1], seed)
    assert result.fval < 0.01


@SEEDS
def test_a_noisy_curved_valley_is_followed(seed):
    assert rosen(solve(rosen, [-1.2, 1], seed, sd=0.3).x) < 0.15


@SEEDS
@pytest.mark.parametrize("declared", [None, True])
def test_a_noisy_start_far_better_than_the_rest_of_a_wide_box_is_left(seed, declared):
    result = solve(bowl, [3, 3], seed, sd=1, box=(-1e4, 1e4, -1e4, 1e4), uncertainty_handling=declared)
    assert bowl(result.x) < 0.3


@SEEDS
def test_a_noisy_minimum_on_several_bounds(seed):
    result = solve(lambda x: 30 * x[:3].sum() + bowl(x[3:]), np.full(5, 0.5), seed, sd=0.3, box=(0, 1, 0, 1))
    assert 30 * result.x[:3].sum() + bowl(result.x[3:]) < 0.15


@SEEDS
@pytest.mark.parametrize("beyond", [1e3, 1e10, np.nan])
def test_a_noisy_minimum_at_a_wall_is_on_its_open_side(seed, beyond):
    result = solve(lambda x: beyond if x.sum() > 0 else bowl(x), [-1, -1], seed, sd=0.3, on_failure="skip")
    assert result.x.sum() <= 0
    assert bowl(result.x) < bowl(np.zeros(2)) + 0.3


@pytest.mark.parametrize("seed", range(6))
def test_coin_flips_are_recognised_as_noise(seed):
    rng = np.random.default_rng(100 + seed)

    def flip(x):
        return float(rng.random() < min(0.95, 0.1 + 0.06 * bowl(x)))

    assert solve(flip, [1, 1], seed).target_type == "stochastic"


def test_max_iter_ends_a_noisy_run_after_one_set_of_final_samples():
    result = solve(bowl, [1, 1], 0, sd=0.3, max_iter=1)
    assert (result.status, len(result.yval_vec)) == (0, 10)
    assert result.func_count < 50


def test_a_noisy_run_that_cannot_leave_its_start_is_no_success():
    assert not solve(bowl, [1, 1], 0, sd=0.3, cons=lambda X: X[:, 0] + np.pi * X[:, 1] != 1 + np.pi).success


def test_steps_grow_towards_a_minimum_far_outside_the_plausible_box():
    result = solve(lambda x: np.sum(np.abs(x - 1e4)), [1, 1], 0, box=(None, None, -2, 2))
    np.testing.assert_allclose(result.x, 1e4, atol=0.1)


@SEEDS
def test_a_noisy_slope_too_gentle_to_show_in_a_narrow_plausible_box_is_found(seed):
    assert bowl(solve(bowl, [1.5, 1.5], seed, sd=1, box=(-5, 5, 1.45, 1.55)).x) < 0.5


@SEEDS
def test_a_cluster_of_known_noisy_values_does_not_replace_the_design(seed):
    rng = np.random.default_rng(seed)
    X = 1.5 + 0.01 * rng.normal(size=(15, 2))
    known = X, [bowl(x) + rng.normal() for x in X]
    options = {"display": "off", "random_seed": seed, "uncertainty_handling": True}
    bads = BADS(
        lambda x: bowl(x) + rng.normal(), X[0], -5, 5, -2, 2, None, options, precomputed_evaluations=known
    )
    assert bowl(bads.optimize().x) < 0.3


@SEEDS
def test_a_long_shallow_ridge_is_followed_to_its_end(seed):
    """Across the ridge the curvature is 1000. Along it, the whole way from the plausible box gains 0.2."""
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(5, 5)))[0]

    def ridge(x):
        along, *across = rotation @ x
        return 0.0125 * (along - 4) ** 2 + 500 * np.sum(np.square(across))

    assert solve(ridge, np.full(5, 0.5), seed, box=(-5, 5, -1, 1)).fval < 0.02


@SEEDS
def test_a_wide_minimum_is_left_for_a_lower_one_beyond_the_plausible_box(seed):
    def two_wells(x):
        return min(0.5 * x[0] ** 2 + 3 * x[1] ** 2, 2 * np.sum((np.abs(x) - 2) ** 2) - 3)

    assert solve(two_wells, [0.1, 0.1], seed, box=(-5, 5, -1, 1)).fval < -2.99
