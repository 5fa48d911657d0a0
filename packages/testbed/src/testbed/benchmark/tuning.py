"""The suites of `pybads.tuning`, and of `gpcore.GPRegressor` against scikit-learn's regressor."""

import time
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from testbed.benchmark import searching
from testbed.benchmark.protocol import OURS, Attempt, Kind, Run, Suite, experiment, median
from testbed.problems import spaces, tasks
from testbed.problems.types import Array


def long_history(optimizer_type: str, attempt: Attempt) -> Run:
    """The time of the first suggestion after 1,000 observations, and of those that follow."""
    from pybads import tuning

    task = spaces.network()
    problem = tuning.OptimizationProblem.from_list(task.parameters)
    tuning.minimize(task.loss, problem, "random", 1000, seed=attempt.seed)
    optimizer, times = tuning.optimizers[optimizer_type](problem, seed=attempt.seed), []
    for _ in range(41):
        start = time.process_time()
        sample = optimizer.suggest()
        times.append(1000 * (time.process_time() - start))
        problem.add_observation(tuning.Observation(sample, task.loss(**sample)))
    return {"ms_first": times[0], "ms_late": float(np.mean(times[1:]))}


def cross_validated_search(n_iter: int, attempt: Attempt) -> Run:
    """`SearchCV` or `RandomizedSearchCV` on a model so cheap that the search's own time shows."""
    from scipy.stats import loguniform
    from sklearn.datasets import load_digits
    from sklearn.model_selection import RandomizedSearchCV
    from sklearn.svm import SVC

    search = RandomizedSearchCV
    if attempt.solver == OURS:
        from pybads.tuning import SearchCV

        search = SearchCV
    X, y = load_digits(return_X_y=True)
    space = {"C": loguniform(1e-3, 1e3), "gamma": loguniform(1e-7, 1), "kernel": ["rbf", "sigmoid"]}
    start = time.process_time()
    fitted = search(SVC(), space, n_iter=n_iter, cv=3, random_state=attempt.seed).fit(X[:200], y[:200])
    return {"error": 1 - fitted.best_score_, "cpu": time.process_time() - start}


def _smooth(X: Array) -> Array:
    bump = np.exp(-4 * (X[:, 4] - 0.5) ** 2)
    return np.sin(3 * X[:, 0] + X[:, 1]) + X[:, 2] * X[:, 3] + bump + 0.3 * X[:, 5:].sum(axis=1)


def _friedman(X: Array) -> Array:
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def _kinked(X: Array) -> Array:
    return np.abs(X[:, 0] - X[:, 1]) + np.maximum(X[:, 2], X[:, 3]) + 0.2 * X[:, 4]


def _regressor(solver: str) -> Any:
    if solver == OURS:
        from gpcore import GPRegressor

        return GPRegressor()
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    scales = np.ones(8)
    shape = kernels.RBF(scales) if solver == "sklearn-RBF" else kernels.Matern(scales, nu=2.5)
    kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel()
    return GaussianProcessRegressor(kernel, normalize_y=True)


def regression(problem: tuple[Any, float], attempt: Attempt) -> Run:
    """Fit 500 noisy points in 8 dimensions. The error is the RMSE on new points, in noise SDs."""
    (function, noise_sd), rng = problem, np.random.default_rng(attempt.seed)
    X, X_test = rng.random((500, 8)), rng.random((2000, 8))
    y = function(X) + noise_sd * rng.standard_normal(500)
    model, start = _regressor(attempt.solver), time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # An unused feature's scale ends at its bound.
        model.fit(X, y)
    cpu = time.process_time() - start
    return {
        "cpu": cpu,
        "error": float(np.sqrt(np.mean((model.predict(X_test) - function(X_test)) ** 2)) / noise_sd),
    }


_HELD_OUT = {build.__name__: build for build in (tasks.support_vectors, tasks.controller, tasks.coating)}
_TUNED_ON = {build.__name__: build for build in (spaces.cosines, spaces.wells, spaces.network)}
_GP = searching.SEARCH
_PARZEN = replace(_GP, measure=partial(searching.measure, optimizer_type="parzen_estimator"))
_PEERS = ("benderopt", "TPESampler", "GPSampler")  # The last needs Torch, and greenlet to be at its fastest.

SUITES = {
    "tuning": Suite("Tuning: mixed search spaces", _GP, _TUNED_ON, 10, _PEERS),
    "tuning_held_out": Suite("Tuning: held-out tasks", _GP, _HELD_OUT, 10, _PEERS),
    "parzen": Suite("The Parzen estimator: mixed search spaces", _PARZEN, _TUNED_ON, 10, ("TPESampler",)),
    "parzen_held_out": Suite("The Parzen estimator: held-out tasks", _PARZEN, _HELD_OUT, 10, ("TPESampler",)),
    "tuning_growth": Suite(
        "Tuning: the time a suggestion after 1,000 observations",
        experiment("ms_first", "ms_late", succeeded=lambda run: run["ms_late"] < 20),
        {name: partial(partial, long_history, name) for name in ("gp", "parzen_estimator")},
        3,
        peers=(),
    ),
    "search_cv": Suite(
        "SearchCV: a support vector classifier of 200 digits",
        experiment("error", "cpu", succeeded=lambda run: run["error"] < 0.1),
        {f"{n}_candidates": partial(partial, cross_validated_search, n) for n in (10, 100)},
        5,
        ("RandomizedSearchCV",),
    ),
    "regression": Suite(
        "GPRegressor: 500 points in 8 dimensions",
        Kind(regression, {"error": median("error"), "cpu": median("cpu")}, lambda run: run["error"] < 2),
        {
            "smooth": lambda: (_smooth, 0.1),
            "friedman": lambda: (_friedman, 1.0),
            "kinked": lambda: (_kinked, 0.02),
        },
        5,
        ("sklearn-RBF", "sklearn-Matern"),
    ),
}
