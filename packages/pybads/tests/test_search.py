"""The trust-region search, and the bounds that it is given."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, lsq_linear

from gpcore.blackbox.bounds import latin_hypercube, make_box
from gpcore.particles import evolve
from pybads.search import Domain, LocalModel, LocalShape, TrustRegion
from pybads.search.shape import ShapeObjective
from pybads.search.walls import behind_wall

V = np.random.default_rng(0).normal(size=(25, 3))
GAPS = np.sum(V**2 + V**4, axis=1)
SHAPE = LocalShape(np.array([[1, 0.2, 0], [0.1, 0.7, 0], [0, -0.3, 0.5]]), log_noise=-5.0)


def test_shape_gradient_equals_finite_differences():
    objective = ShapeObjective(SHAPE, V, GAPS)
    w = 0.3 * np.random.default_rng(1).normal(size=objective.size)
    np.testing.assert_allclose(objective(w)[1], approx_fprime(w, lambda w: objective(w)[0]), atol=1e-4)


def test_derivatives_of_the_mean_equal_finite_differences():
    model, to_offset = LocalModel(SHAPE, V, GAPS), np.linalg.inv(SHAPE.metric)
    z = np.array([0.1, 0.2, -0.3])
    gradient, hessian = model.gradient_and_hessian(to_offset @ z)
    np.testing.assert_allclose(
        gradient, approx_fprime(z, lambda z: model.posterior.mean((to_offset @ z)[None])[0]), atol=1e-5
    )
    np.testing.assert_allclose(
        hessian, approx_fprime(z, lambda z: model.gradient_and_hessian(to_offset @ z)[0]), atol=1e-5
    )


@pytest.mark.parametrize("batch", [1, 3])
def test_search_solves_a_bounded_least_squares_problem(batch):
    rng = np.random.default_rng(2)
    A, b = 5 * rng.normal(size=(6, 4)), 10 * rng.normal(size=6)
    region, domain = TrustRegion.start(4), Domain(-np.ones(4), np.ones(4))

    def cost(U):
        return 0.5 * np.sum((U @ A.T - b) ** 2, axis=1)

    U = latin_hypercube(6, 4, rng)
    for _ in range(60):
        points = region.propose(region.fit(U, cost(U), domain), rng, batch).points
        region.tell(cost(points))
        U = np.vstack([U, points])
    exact = lsq_linear(A, b, bounds=(-1, 1))
    assert exact.active_mask.any()
    assert cost(U).min() == pytest.approx(exact.cost, abs=1e-3)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([1, np.nan, 3, np.inf], [1, 3]),
        ([1, 1e10, 1e10], [1, 2]),
        ([1, 2, 30, 1e9, 2e9], [3, 4]),
        ([1e12, 3e12, 8e12, 9e13], []),
        ([0, 1e-9, 1e-8, 5, 300], []),
    ],
)
def test_walls_are_failures_and_penalties(y, expected):
    assert np.flatnonzero(behind_wall(np.array(y))).tolist() == expected


def test_particles_reach_a_gaussian():
    rng, covariance = np.random.default_rng(3), np.array([[4, 1.8], [1.8, 1]])

    def log_density(X):
        return -0.5 * np.sum(X @ np.linalg.inv(covariance) * X, axis=1)

    start = rng.uniform(-1, 1, (4000, 2))
    np.testing.assert_allclose(
        np.cov(evolve(log_density, start, log_density(start), 100, rng)[0].T), covariance, rtol=0.1
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from([-np.inf, -1e300, -1.0, 0.0, 1e-300, 2.0, np.inf, np.nan]), min_size=4, max_size=4
    )
)
def test_a_box_is_accepted_exactly_when_it_is_in_order(ends):
    lb, plb, pub, ub = ends
    if lb <= plb < pub <= ub and np.isfinite([plb, pub]).all():
        box = make_box(2, lb, ub, plb, pub)
        np.testing.assert_array_equal([box.lb, box.plb, box.pub, box.ub], np.outer(ends, [1, 1]))
    else:
        with pytest.raises(ValueError, match="bound"):
            make_box(2, lb, ub, plb, pub)
