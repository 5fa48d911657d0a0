"""GP regression in the user's units: checked input, standard priors, and results scaled back."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gpcore.kernels import Kernel, Matern
from gpcore.linalg import single_blas_thread
from gpcore.means import Constant, NegativeQuadratic
from gpcore.metric import Metric, feature_axes
from gpcore.model import Data, Model
from gpcore.posterior import Posterior, condition
from gpcore.priors import HyperPrior, LogNormal, MatrixPrior, Normal, PointPrior
from gpcore.quadrature import integrate_components
from gpcore.residuals import finer_metrics
from gpcore.training import TrainingObjective, train
from gpcore.types import Array

MAX_POINTS = 20_000
"""Exact GPs take cubic time and quadratic memory: about 16 GB at this size."""

_MIN_POINTS_FOR_THREADS = 1500  # Below this, waking BLAS's threads takes longer than the work.
_COLD_STARTS = ((1, 0.3), (1, 1e-2), (4, 1e-2), (16, 1e-2))  # A factor on the metric, and a noise variance.
_MAX_RESTARTS = 3  # Each may find the short length scale of another axis.
_RESTART_NOISE_SHARES = (0.02, 0.5)  # A restart supposes that this share of the fitted noise is real.

# Per-axis scales may differ by orders of magnitude, so that an irrelevant axis can drop out.
_AXIS_AND_SHEAR_SD = {"isotropic": (0.0, 0.0), "per_axis": (4.0, 0.0), "full": (1.5, 0.7)}


@dataclass(frozen=True, eq=False)
class Units:
    """The shifts and scales that standardise the data."""

    x_shift: Array
    x_scale: Array
    y_shift: float
    y_scale: float


class GP:
    """Gaussian process regression whose results do not depend on the units of ``X`` or ``y``.

    Parameters
    ----------
    kernel
        :class:`SquaredExponential`, :class:`Matern` (the default, ``nu=2.5``) or :class:`RationalQuadratic`.
    metric
        Learn one length scale (``"isotropic"``), one for each axis (``"per_axis"``), or a ``"full"`` matrix.
    mean
        ``"constant"`` or ``"negative_quadratic"``.
    learn_noise
        Whether to learn a noise variance, in addition to any given to :meth:`fit`.
    periods
        The period of each axis; ``inf`` where it has none.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)
    >>> mean, variance = GP().fit(x, np.sin(x)).predict([np.pi / 2])
    >>> mean.round(2).tolist()
    [1.0]
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        metric: Literal["isotropic", "per_axis", "full"] = "per_axis",
        mean: Literal["constant", "negative_quadratic"] = "constant",
        learn_noise: bool = True,
        periods: ArrayLike | None = None,
    ) -> None:
        if metric not in _AXIS_AND_SHEAR_SD:
            raise ValueError(f"metric must be one of {list(_AXIS_AND_SHEAR_SD)}, got {metric!r}.")
        if mean not in ("constant", "negative_quadratic"):
            raise ValueError(f"mean must be 'constant' or 'negative_quadratic', got {mean!r}.")
        self.kernel = kernel or Matern()
        self.metric, self.mean, self.learn_noise = metric, mean, learn_noise
        self.periods = None if periods is None else np.array(periods, dtype=float, ndmin=1)
        self._fit: tuple[Units, Posterior] | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        s2: ArrayLike = 0.0,
        *,
        warm_start: bool = False,
        max_steps: int = 100,
    ) -> GP:
        """Learn the hyperparameters from data.

        Parameters
        ----------
        X, y : array_like
            The points, (n, D) or (n,), and their values, (n,).
        s2 : float or array_like
            The known noise variance of all values, or of each.
        warm_start : bool
            Whether training goes on from the last fit, whose units are kept.
        max_steps : int
            The most steps of one descent.

        Returns
        -------
        GP
            This object.
        """
        raw = _checked_data(X, y, s2)
        previous = self._fit if warm_start else None
        units = previous[0] if previous else self._choose_units(raw)
        data = _standardised(raw, units)
        model, priors = self._model_and_priors(units)
        tolerance = max(1e-3, 1e-4 * len(data.y))  # What matters to predictions is the fit per point.

        def trained(first: Model, *others: Model) -> Posterior:
            best = train(first, data, priors, max_steps=max_steps, tolerance=tolerance, other_starts=others)
            return condition(best, data)

        def loss(fitted: Posterior) -> float:
            objective = TrainingObjective(model, data, priors)
            return objective(objective.coordinates(fitted.model))[0]

        with _threads_for(len(data.y)):
            posterior = trained(previous[1].model) if previous else trained(*self._cold_starts(model))
            for _ in range(0 if previous else _MAX_RESTARTS):
                starts = self._finer_starts(posterior)
                if not starts or loss(finer := trained(*starts)) > loss(posterior) - tolerance:
                    break
                posterior = finer
        self._fit = units, posterior
        return self

    def update(self, X: ArrayLike, y: ArrayLike, s2: ArrayLike = 0.0) -> GP:
        """Add observations by rank-one updates, keeping the hyperparameters.

        Parameters
        ----------
        X, y, s2 : array_like
            As in :meth:`fit`.

        Returns
        -------
        GP
            This object.
        """
        units, posterior = self._fitted()
        data = _standardised(_checked_data(_checked_points(X, len(units.x_shift)), y, s2), units)
        for x, value, noise_var in zip(data.X, data.y, np.asarray(data.noise_var), strict=True):
            posterior = posterior.with_observation(x, value, noise_var)
        self._fit = units, posterior
        return self

    def predict(self, X: ArrayLike) -> tuple[Array, Array]:
        """Return the mean and the variance of the noiseless function.

        Parameters
        ----------
        X : array_like
            Points, shape (m, D), or (m,) if D is 1.

        Returns
        -------
        mean, variance : ndarray, shape (m,)
        """
        units, posterior = self._fitted()
        with _threads_for(len(posterior.Z)):
            mean, variance = posterior.predict(self._standard_points(X))
        return units.y_shift + units.y_scale * mean, units.y_scale**2 * variance

    def covariance(self, X: ArrayLike) -> Array:
        """Return the covariance of the noiseless function.

        Parameters
        ----------
        X : array_like
            Points, shape (m, D), or (m,) if D is 1.

        Returns
        -------
        ndarray, shape (m, m)
        """
        units, posterior = self._fitted()
        return units.y_scale**2 * posterior.covariance(self._standard_points(X))

    def gradients(self, X: ArrayLike) -> tuple[Array, Array]:
        """Return the gradients of the predicted mean and variance.

        Parameters
        ----------
        X : array_like
            Points, shape (m, D), or (m,) if D is 1.

        Returns
        -------
        mean_gradient, variance_gradient : ndarray, shape (m, D)
        """
        units, posterior = self._fitted()
        *_, wrt_mean, wrt_variance = posterior.predict_with_gradients(self._standard_points(X))
        return wrt_mean * units.y_scale / units.x_scale, wrt_variance * units.y_scale**2 / units.x_scale

    def integrate(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> tuple[float, float]:
        """Estimate the function's expectation under a Gaussian mixture, by Bayesian quadrature.

        Parameters
        ----------
        weights, means, covariances : array_like
            The K components, of shapes (K,), (K, D) and (K, D, D).

        Returns
        -------
        mean, variance : float
            The estimate, and the GP's uncertainty about it.
        """
        units, posterior = self._fitted()
        w, centres = np.array(weights, dtype=float, ndmin=1), self._standard_points(means)
        spreads = np.reshape(covariances, (*centres.shape, -1)) / np.outer(units.x_scale, units.x_scale)
        mean, covariance = integrate_components(posterior, centres, spreads)
        variance = max(float(w @ covariance @ w), 0.0)
        return float(w @ (units.y_shift + units.y_scale * mean)), units.y_scale**2 * variance

    @property
    def noise_var(self) -> float:
        """The learned noise variance."""
        units, posterior = self._fitted()
        return units.y_scale**2 * posterior.model.noise_var

    @property
    def length_scales(self) -> Array:
        """The learned length scale along each axis, shape (D,)."""
        units, posterior = self._fitted()
        return units.x_scale / np.linalg.norm(posterior.model.metric.matrix, axis=0)[: len(units.x_scale)]

    def _fitted(self) -> tuple[Units, Posterior]:
        if self._fit is None:
            raise RuntimeError("The GP has no data yet. Call fit(X, y) first.")
        return self._fit

    def _standard_points(self, X: ArrayLike) -> Array:
        units = self._fitted()[0]
        return (_checked_points(X, len(units.x_shift)) - units.x_shift) / units.x_scale

    def _choose_units(self, data: Data) -> Units:
        x_scale = _spread(data.X)
        if self.periods is not None:
            if self.periods.shape != x_scale.shape or not np.all(self.periods > 0):
                raise ValueError(f"periods must hold {len(x_scale)} positive numbers, got {self.periods}.")
            x_scale = np.where(np.isfinite(self.periods), self.periods / (2 * np.pi), x_scale)
        elif self.metric == "isotropic":
            x_scale = np.full_like(x_scale, np.sqrt(np.mean(data.X.var(axis=0))) or 1.0)
        return Units(data.X.mean(axis=0), x_scale, float(data.y.mean()), float(_spread(data.y)))

    def _model_and_priors(self, units: Units) -> tuple[Model, dict[str, HyperPrior]]:
        """Return a first guess and weak priors, both for standardised data."""
        D = len(units.x_scale)
        periods = None if self.periods is None else self.periods / units.x_scale
        axes = np.arange(D) if periods is None else feature_axes(periods)
        matrix = np.eye(len(axes)) / np.sqrt(D)
        axis_sd, shear_sd = _AXIS_AND_SHEAR_SD[self.metric]
        priors: dict[str, HyperPrior] = {
            "metric": MatrixPrior(
                matrix, size_sd=3.0, axis_sd=axis_sd, shear_sd=shear_sd, groups=axes, step=0.4
            ),
            "signal_var": LogNormal(median=1.0, sd=5.0),
            "level": Normal(mean=0.0, sd=3.0),
        }
        if self.learn_noise:
            priors["noise_var"] = LogNormal(median=1e-2, sd=4.0)
        if self.mean == "constant":
            return Model(self.kernel, Metric(matrix, periods), Constant()), priors
        mean = NegativeQuadratic(0.0, np.zeros(D), np.eye(D) / np.sqrt(D))
        priors["centre"] = PointPrior(mean.centre, np.eye(D), sd=2.0)
        priors["curvature"] = MatrixPrior(mean.curvature, size_sd=1.0, axis_sd=1.0, shear_sd=shear_sd)
        return Model(self.kernel, Metric(matrix, periods), mean), priors

    def _cold_starts(self, model: Model) -> list[Model]:
        """A smooth guess may take the wiggles for noise and stay there, so offer finer ones too."""
        return [
            model.with_hyperparameters(
                metric=fineness * model.metric.matrix, noise_var=noise if self.learn_noise else 0.0
            )
            for fineness, noise in _COLD_STARTS
        ]

    def _finer_starts(self, posterior: Posterior) -> list[Model]:
        """Return starts with shorter length scales, if what the fit leaves over is not noise."""
        model = posterior.model
        axes = model.metric.axes()
        metrics = finer_metrics(posterior, np.zeros_like(axes) if self.metric == "isotropic" else axes)
        return [
            model.with_hyperparameters(metric=metric, signal_var=1.0, noise_var=share * model.noise_var)
            for metric in metrics
            for share in _RESTART_NOISE_SHARES
        ]


def _threads_for(n_points: int) -> AbstractContextManager[None]:
    return single_blas_thread() if n_points < _MIN_POINTS_FOR_THREADS else nullcontext()


def _spread(values: Array) -> Array:
    """The SD down each column. A constant column takes its magnitude, or else 1."""
    size = np.abs(values).max(axis=0)
    size = np.where(size > 0, size, 1.0)
    return size * np.where(np.ptp(values, axis=0) > 0, ((values - values[0]) / size).std(axis=0), 1.0)


def _standardised(data: Data, units: Units) -> Data:
    X, y = (data.X - units.x_shift) / units.x_scale, (data.y - units.y_shift) / units.y_scale
    return Data(X, y, data.noise_var / units.y_scale / units.y_scale)


def _checked_points(X: ArrayLike, D: int | None = None) -> Array:
    points = np.array(X, dtype=float, ndmin=1)
    if points.ndim == 1:  # A flat array is one point if there are several axes, else a column.
        points = points[None] if D not in (None, 1) else points[:, None]
    if points.ndim != 2 or points.shape[1] != (D or max(points.shape[1], 1)):
        raise ValueError(f"X must have shape (n, {D or 'D'}), got {np.shape(X)}.")
    _refuse_rows("X", ~np.isfinite(points).all(axis=1), points, "finite")
    return points


def _checked_data(X: ArrayLike, y: ArrayLike, s2: ArrayLike) -> Data:
    points = _checked_points(X)
    n = len(points)
    if not 0 < n <= MAX_POINTS:
        raise ValueError(f"X has {n} rows. An exact GP takes from 1 to {MAX_POINTS}.")
    values, noise_var = np.array(y, dtype=float, ndmin=1), np.array(s2, dtype=float, ndmin=1)
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"y must hold one value for each of the {n} rows of X, got shape {values.shape}.")
    if noise_var.shape not in ((1,), (n,), (n, 1)):
        raise ValueError(f"s2 must be one variance or {n} of them, got shape {noise_var.shape}.")
    values, noise_var = values.ravel(), np.broadcast_to(noise_var.ravel(), n)
    _refuse_rows("y", ~np.isfinite(values), values, "finite")
    _refuse_rows("s2", ~(np.isfinite(noise_var) & (noise_var >= 0)), noise_var, "finite and at least 0")
    return Data(points, values, noise_var)


def _refuse_rows(name: str, bad: Array, values: Array, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        shown = str(values[row]).replace("nan", "NaN")  # The spelling that scikit-learn's checks look for.
        raise ValueError(f"{name} must be {rule}, but row {row} is {shown}. Correct or drop that row.")
