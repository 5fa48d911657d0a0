"""The classifier of walls and cliffs, and the pooling of supplied variances."""

import numpy as np
import pytest

from gpcore.noise import pooled_variances
from gpcore.walls import Wall, behind_wall

POINTS = np.random.default_rng(0).uniform(-2, 2, (80, 2))
BOWL, BEYOND = (POINTS**2).sum(axis=1), POINTS[:, 0] > 0.5


@pytest.mark.parametrize("penalty", [np.nan, np.inf, 1e3, 1e10, np.finfo(float).max])
def test_failures_and_penalties_of_any_size(penalty):
    assert behind_wall(POINTS, np.where(BEYOND, penalty, BOWL)).tolist() == BEYOND.tolist()


@pytest.mark.parametrize("noise_sd", [0, 1])
def test_a_cliff_whose_far_side_slopes(noise_sd):
    values = BOWL + 300 * BEYOND + noise_sd * np.random.default_rng(1).standard_normal(80)
    assert behind_wall(POINTS, values, noise_sd).tolist() == BEYOND.tolist()


@pytest.mark.parametrize("values", [1e-9 * BOWL, 1e20 * BOWL, 1e4 * BOWL**2, np.exp(BOWL), np.zeros(80)])
def test_smooth_functions_have_no_walls_in_any_units(values):
    assert not behind_wall(POINTS, values).any()


def test_a_wall_is_placed_midway_between_the_two_kinds():
    wall = Wall.between(np.array([[-1.0, 0], [1, 0], [-1, 1], [1, 1]]), np.array([False, True, False, True]))
    assert wall.is_open(np.array([[-0.05, 0.5], [0.05, 0.5]])).tolist() == [True, False]


def test_pooled_variances_take_the_bias_out_of_a_weighted_mean():
    rng = np.random.default_rng(2)
    points, errors = rng.standard_normal((2000, 2)), rng.standard_normal(2000)
    variances = np.exp(-0.3 * errors)  # Weighing by these gives a mean of 0.3.
    assert np.average(errors, weights=1 / variances) == pytest.approx(0.3, abs=0.07)
    assert np.average(errors, weights=1 / pooled_variances(points, variances)) == pytest.approx(0, abs=0.07)
