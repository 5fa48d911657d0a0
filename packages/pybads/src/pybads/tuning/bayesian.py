"""``BayesianOptimizer``: maximisation of a function of an array, as a thin layer on the GP optimizer."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from gpcore.blackbox.seeds import make_rng
from gpcore.types import Array, Seed
from pybads.tuning.gp import GPOptimizer
from pybads.tuning.parameter import Parameter
from pybads.tuning.problem import Observation, OptimizationProblem, read_loss
from pybads.tuning.space import Sample
from pybads.tuning.validation import ValidationError, check_count, check_number
lazy from gpcore.regressor import GPRegressor

MAX_FITTED = 1000  # The final model sees at most this many of the latest evaluations.
MIN_JUDGED = 10  # Fewer evaluations cannot tell noise, or a slope at the edge, from the function's shape.
LEAST_NOISE = 1e-3  # As a share of the values' SD. A GP fits less than this to exact values too.


class BayesianOptimizer:
    """**Maximizes** a costly function, which may be noisy.

    Parameters
    ----------
    target_func : callable
        Maps points (n, D) to values (n,). It is called with one row at a time.
    x_init, y_init : array_like
        Existing evaluations, (n0, D) and (n0,). As attributes, they grow with each new one.
    n_iter : int
        The number of calls that :meth:`optimize` makes.
    scale : float
        The search starts within ``[0, scale)`` on each axis, widened to hold ``x_init``. That is no bound:
        the box grows wherever the function is still rising at its edge.
    batch_size : int
        Sets the number of random starts in each maximization of the expected improvement.
    seed : int, Generator or None
        None follows ``numpy.random.seed``.

    Attributes
    ----------
    distances_ : list of float
        Between successive proposals.

    Examples
    --------
    >>> def peak(X):
    ...     return -((X[:, 0] - 3) ** 2)
    >>> x, y = BayesianOptimizer(peak, [[0.0]], [-9.0], n_iter=20, scale=5, seed=0).optimize()
    >>> x.round(1).tolist()
    [3.0]
    """

    def __init__(
        self,
        target_func: Callable[[Array], object],
        x_init: ArrayLike,
        y_init: ArrayLike,
        n_iter: int,
        scale: float,
        batch_size: int = 30,
        *,
        seed: Seed = None,
    ) -> None:
        self.target_func = target_func
        self.x_init, self.y_init = _checked_evaluations(x_init, y_init)
        self.n_iter, self.batch_size = check_count("n_iter", n_iter), check_count("batch_size", batch_size, 1)
        self.scale = check_number("scale", scale, positive=True)
        self.distances_: list[float] = []
        self._rows: list[tuple[Array, float, float]] = []
        self._rng = make_rng(seed)
        self._search_within(self.x_init.min(axis=0, initial=0), self.x_init.max(axis=0, initial=self.scale))

    def optimize(self) -> tuple[Array, float]:
        """Return the best point (D,) and its value.

        For a noisy function these are the model's choice among the evaluated points and its estimate
        there, since the largest value seen is mostly luck. A second call goes on from the first.
        """
        for n_left in range(self.n_iter, 0, -1):
            if n_left == 1 and len(self._rows) >= MIN_JUDGED and self._looks_noisy(self.gauss_pr):
                self._evaluate(self._best_seen()[0])  # Only a repeat tells noise from roughness.
            else:
                self._evaluate(self._get_next_probable_point()[0])
        if not np.isfinite(self.y_init).any():
            raise RuntimeError("target_func has not returned a finite value at any point.")
        model, (x, y) = self.gauss_pr, self._best_seen()
        repeats = self.y_init[(self.x_init == x).all(axis=1)]
        if not self._looks_noisy(model) or (len(repeats) > 1 and np.all(repeats == y)):
            return x, y
        X = self.x_init[np.isfinite(self.y_init)]
        means = np.asarray(model.predict(X))
        return X[means.argmax()], float(means.max())

    @property
    def best_samples_(self) -> pd.DataFrame:
        """A DataFrame with a row an iteration.

        ``x`` and ``y`` are the best observed so far, and ``ei`` is that iteration's expected improvement.
        """
        return pd.DataFrame(self._rows, columns=["x", "y", "ei"])

    @property
    def gauss_pr(self) -> GPRegressor:
        """A :class:`gpcore.GPRegressor`, fitted to the evaluations so far."""
        rows = np.flatnonzero(np.isfinite(self.y_init))[-MAX_FITTED:]
        return GPRegressor().fit(self.x_init[rows], self.y_init[rows]) if len(rows) else GPRegressor()

    def _looks_noisy(self, model: GPRegressor) -> bool:
        values = self.y_init[np.isfinite(self.y_init)]
        return len(values) >= MIN_JUDGED and math.sqrt(model.noise_var_) > LEAST_NOISE * float(values.std())

    def _best_seen(self) -> tuple[Array, float]:
        row = np.where(np.isfinite(self.y_init), self.y_init, -np.inf).argmax()
        return self.x_init[row].copy(), float(self.y_init[row])

    def _get_expected_improvement(self, x_new: ArrayLike) -> float:
        if np.isfinite(self.y_init).sum() < 2:
            return math.nan
        return self._optimizer.expected_improvement(self._sample(np.clip(np.ravel(x_new), *self._box)))

    def _get_next_probable_point(self) -> tuple[Array, float]:
        self._optimizer.forget_pending()
        x = np.array(list(self._optimizer.suggest().values()))
        return x, self._get_expected_improvement(x)

    def _evaluate(self, x: Array) -> None:
        improvement = self._get_expected_improvement(x)
        y = read_loss(self.target_func(x[None].copy()))
        if self._rows:
            self.distances_.append(math.dist(x, self.x_init[-1]))
        self.x_init, self.y_init = np.vstack([self.x_init, x]), np.append(self.y_init, y)
        self._optimizer.optimization_problem.add_observation(Observation(self._sample(x), -y))
        self._rows.append((*self._best_seen(), improvement))
        if len(self._rows) >= max(MIN_JUDGED, self.n_iter // 4) and np.isfinite(self.y_init).any():
            self._widen_where_rising()

    def _widen_where_rising(self) -> None:
        rising = self._optimizer.edges_downhill()
        if rising.any():
            low, high = self._box
            growth = rising * self.scale / 2  # Negative where the low end is to move.
            self._search_within(low + np.minimum(growth, 0), high + np.maximum(growth, 0))

    def _search_within(self, low: Array, high: Array) -> None:
        self._box = low, high
        bounds = zip(low, np.nextafter(high, np.inf), strict=True)
        parameters = [Parameter(f"x{j}", "uniform", {"low": a, "high": b}) for j, (a, b) in enumerate(bounds)]
        problem = OptimizationProblem(parameters)
        for x, y in zip(self.x_init, self.y_init, strict=True):
            problem.add_observation(Observation(self._sample(x), -y))
        # The budget is known here, and under heavy noise a wide first look pays.
        n_design = self.n_iter // 5 if self.n_iter > 50 else None
        self._optimizer = GPOptimizer(problem, 4 * self.batch_size, n_design, seed=self._rng)

    @staticmethod
    def _sample(x: Array) -> Sample:
        return {f"x{j}": value for j, value in enumerate(x)}


def _checked_evaluations(x_init: ArrayLike, y_init: ArrayLike) -> tuple[Array, Array]:
    X, y = np.array(x_init, dtype=float, ndmin=1), np.array(y_init, dtype=float).ravel()
    if X.ndim == 1:
        X = X[None] if len(y) == 1 else X[:, None]
    if X.ndim != 2 or len(X) != len(y):
        raise ValidationError(f"x_init must have a row for each of the {len(y)} y_init, got shape {X.shape}.")
    if not np.isfinite(X).all():
        raise ValidationError(f"x_init must be finite, but row {np.isfinite(X).all(axis=1).argmin()} is not.")
    return X, y
