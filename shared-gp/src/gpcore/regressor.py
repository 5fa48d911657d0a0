"""The GP as a scikit-learn estimator."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from gpcore.gp import GP
from gpcore.kernels import Kernel
from gpcore.types import Array

type RandomState = int | np.random.RandomState | np.random.Generator | None


class GPRegressor(RegressorMixin, BaseEstimator):
    """Gaussian process regression that needs no scaling of ``X`` or ``y``, and learns the noise.

    Parameters
    ----------
    kernel
        :class:`SquaredExponential`, :class:`Matern` (the default, ``nu=2.5``) or :class:`RationalQuadratic`.
    metric
        Learn one length scale (``"isotropic"``), one for each feature (``"per_axis"``), or a matrix
        (``"full"``).
    learn_noise
        Whether to learn a noise variance, in addition to any given to :meth:`fit`.
    random_state
        Seeds :meth:`sample_y`. Fitting is deterministic.

    Attributes
    ----------
    gp_ : GP
        The fitted model, which also gives gradients and integrals.
    length_scales_ : ndarray of shape (n_features,)
        In the units of ``X``.
    noise_var_ : float
        The learned noise variance, in the squared units of ``y``.

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> GPRegressor().fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(2).tolist()
    [1.0]
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        metric: Literal["isotropic", "per_axis", "full"] = "per_axis",
        learn_noise: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.kernel = kernel
        self.metric = metric
        self.learn_noise = learn_noise
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, s2: ArrayLike = 0.0) -> GPRegressor:
        """Learn the hyperparameters from data.

        Parameters
        ----------
        X : array_like, shape (n, n_features)
        y : array_like, shape (n,)
        s2 : float or array_like
            The known noise variance of all values, or of each.

        Returns
        -------
        GPRegressor
            This object.
        """
        if self.kernel is not None and not hasattr(self.kernel, "with_slope"):
            raise ValueError(f"kernel must be one of gpcore's, such as gpcore.Matern(), got {self.kernel!r}.")
        if y is None:
            raise ValueError("GPRegressor requires y to be passed, but the target y is None.")
        X = validate_data(self, X, dtype=float, ensure_all_finite=False)  # The GP names the row at fault.
        y = column_or_1d(np.asarray(y), warn=True)
        self.gp_ = GP(self.kernel, metric=self.metric, learn_noise=self.learn_noise).fit(X, y, s2)
        self.length_scales_, self.noise_var_ = self.gp_.length_scales, self.gp_.noise_var
        return self

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_cov: bool = False, *, include_noise: bool = True
    ) -> Array | tuple[Array, Array]:
        """Predict the values at new points.

        Parameters
        ----------
        X : array_like, shape (m, n_features)
        return_std, return_cov : bool
            Whether to return the SDs too, or the covariance.
        include_noise : bool
            Whether those describe new observations, as with scikit-learn's ``WhiteKernel``, rather than the
            underlying function.

        Returns
        -------
        mean : ndarray, shape (m,)
        std or cov : ndarray, shape (m,) or (m, m)
            Only on request.
        """
        check_is_fitted(self, "gp_")
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both: the SDs are sqrt(diag(cov)).")
        points = validate_data(self, X, dtype=float, reset=False)
        mean, variance = self.gp_.predict(points)
        noise_var = self.noise_var_ if include_noise else 0.0
        if return_cov:
            return mean, self.gp_.covariance(points) + noise_var * np.eye(len(mean))
        return (mean, np.sqrt(variance + noise_var)) if return_std else mean

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: RandomState = None,
        *,
        include_noise: bool = True,
    ) -> Array:
        """Draw values jointly at new points.

        Parameters
        ----------
        X : array_like, shape (m, n_features)
        n_samples : int
            The number of draws.
        random_state : int, RandomState or Generator, optional
            The default is the estimator's.
        include_noise : bool
            As in :meth:`predict`.

        Returns
        -------
        ndarray, shape (m, n_samples)
        """
        mean, covariance = self.predict(X, return_cov=True, include_noise=include_noise)
        seed = self.random_state if random_state is None else random_state
        rng = seed if isinstance(seed, np.random.Generator) else check_random_state(seed)
        variances, directions = np.linalg.eigh(covariance)  # Often singular, so Cholesky would fail.
        root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
        return mean[:, None] + root @ rng.standard_normal((len(mean), n_samples))
