"""A regression with two all but equal predictors, against a solver that is given its gradient."""

import numpy as np
import pytest
from scipy import optimize, special

from pybads import BADS


@pytest.mark.parametrize("seed", [0, 1, 8, 13, 36, 52])
def test_no_success_on_the_slope_of_a_ridge(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (8000, 6))
    X[:, 5] = X[:, 4] + 0.001 * rng.normal(size=len(X))
    signed = X * np.where(rng.logistic(size=len(X)) < X @ rng.normal(size=6), 1, -1)[:, None]

    def loss(w):
        return -special.log_expit(signed @ w).sum()

    def gradient(w):
        return -special.expit(-signed @ w) @ signed

    limits = {"ftol": 1e-16, "gtol": 1e-9}
    exact = optimize.minimize(loss, np.zeros(6), jac=gradient, bounds=[(-5, 5)] * 6, options=limits)
    result = BADS(loss, np.zeros(6), -5, 5, -1, 1, options={"display": "off", "random_seed": seed}).optimize()
    assert result.fval - exact.fun < 0.02
