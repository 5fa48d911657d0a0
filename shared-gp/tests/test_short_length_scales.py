"""A signal that varies quickly is not put down to noise."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize

from gpcore import GP
from gpcore.likelihood import MarginalLikelihood
from gpcore.linalg import whitener

RNG = np.random.default_rng(5)
DAYS = np.arange(280.0)[:, None]


def week(X):
    return np.sin(2 * np.pi * X[:, 0] / 7)


CASES = {
    "a weekly cycle": (DAYS, week, {}),
    "with one length scale": (DAYS, week, {"metric": "isotropic"}),
    "on a steep trend": (DAYS, lambda X: week(X) + X[:, 0] / 10, {}),
    "with one remote point": (np.r_[DAYS[:60], [[1e5]]], week, {}),
    "beside idle axes": (np.c_[DAYS, RNG.random((280, 4))], week, {}),
    "beside a smooth axis": (np.c_[DAYS, RNG.random(280)], lambda X: week(X) + 3 * X[:, 1], {}),
    "in two axes of five": (18 * RNG.random((300, 5)), lambda X: 2 * week(X) * week(X[:, 3:]), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_signal_is_found(case):
    X, signal, settings = CASES[case]
    gp = GP(**settings).fit(X, signal(X) + np.random.default_rng(0).normal(0, 0.05, len(X)))
    between = X[1:50] + 0.5 * np.eye(X.shape[1])[0]
    assert np.std(gp.predict(between)[0] - signal(between)) < 0.25  # Calling it noise leaves 0.7 or more.


def test_noise_is_still_called_noise():
    y = np.random.default_rng(0).normal(0, 2, len(DAYS))
    assert GP().fit(DAYS, y).noise_var == pytest.approx(4, rel=0.2)


def test_the_profiled_likelihood_is_the_highest_over_level_and_variance():
    K, y = np.exp(-np.abs(DAYS[:6] - DAYS[:6].T)), np.array([3.0, 1, 4, 1, 5, 9])
    best = minimize(
        lambda p: -stats.multivariate_normal.logpdf(y, np.full(6, p[0]), np.exp(p[1]) * K), [0, 0]
    )
    profiled = MarginalLikelihood.profiled(whitener(K), y)
    assert (profiled.value, profiled.level, np.log(profiled.variance)) == pytest.approx(
        (best.fun, *best.x), 1e-4
    )
    nudged = MarginalLikelihood.profiled(whitener(K + 1e-7 * np.eye(6)), y)
    assert profiled.twice_gradient().trace() / 2 == pytest.approx(
        (nudged.value - profiled.value) / 1e-7, 1e-4
    )
