"""A GP prior, and the marginal likelihood of data under it (Rasmussen & Williams, 2006, section 5.4).

``y = f(X) + noise``, where ``f`` has mean ``mean(x)`` and covariance ``signal_var * kernel(s)`` at
squared distance ``s``. The noise of row ``i`` has variance ``model.noise_var + data.noise_var[i]``:
the first part can be learned, the second is supplied.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcore.kernels import Kernel
from gpcore.likelihood import MarginalLikelihood
from gpcore.linalg import add_to_diagonal, whitener
from gpcore.means import Mean
from gpcore.metric import Metric, distance_gradient, squared_distances
from gpcore.records import record
from gpcore.types import Array

NUGGET = 1e-11
"""Noise variance that every row gets, relative to the signal's, so that duplicates are harmless."""


@record("gpcore.Data")
@dataclass(frozen=True, eq=False)
class Data:
    """Training points (n, D), their values (n,), and the known noise variance of each or all."""

    X: Array
    y: Array
    noise_var: Array | float = 0.0


@record("gpcore.Model")
@dataclass(frozen=True, eq=False)
class Model:
    """A GP prior with all its hyperparameters.

    They are named ``metric``, ``signal_var``, ``noise_var``, and as the fields of the mean.
    """

    kernel: Kernel
    metric: Metric
    mean: Mean
    signal_var: float = 1.0
    noise_var: float = 0.0

    def hyperparameters(self) -> dict[str, Any]:
        """Return the hyperparameters by name."""
        own = {"metric": self.metric.matrix, "signal_var": self.signal_var, "noise_var": self.noise_var}
        return own | vars(self.mean)

    def with_hyperparameters(self, **changes: Any) -> Model:
        """Return a copy with the named hyperparameters changed.

        Parameters
        ----------
        **changes
            New values, by the names in :meth:`hyperparameters`.

        Returns
        -------
        Model
        """
        values = self.hyperparameters() | changes
        metric = replace(self.metric, matrix=values.pop("metric"))
        signal_var, noise_var = values.pop("signal_var"), values.pop("noise_var")
        return Model(self.kernel, metric, replace(self.mean, **values), signal_var, noise_var)

    def total_noise_var(self, known: Array | float) -> Array | float:
        """Return the noise variance of some rows: the supplied part, the learned part and the nugget.

        Parameters
        ----------
        known : float or ndarray
            The supplied part.

        Returns
        -------
        float or ndarray
        """
        return known + (self.noise_var + NUGGET * self.signal_var)


def neg_log_marginal_likelihood(model: Model, data: Data) -> tuple[float, dict[str, Array]]:
    """Return ``-log p(y | X)`` and its gradient in each hyperparameter, and in ``y``.

    With residuals ``r`` and ``a = inv(K) r``, the value is ``(r @ a + log det(2 pi K)) / 2``, and its
    gradient in ``K`` is ``(inv(K) - outer(a, a)) / 2``.

    Parameters
    ----------
    model : Model
    data : Data

    Returns
    -------
    value : float
    gradients : dict
        By the hyperparameters' names, and ``"y"``.
    """
    features = model.metric.features(data.X)
    features = features - features.mean(axis=0)
    Z = features @ model.metric.matrix.T
    correlation, slope = model.kernel.with_slope(self_distances(Z))
    K = model.signal_var * correlation
    add_to_diagonal(K, model.total_noise_var(data.noise_var))
    likelihood = MarginalLikelihood.of_residuals(whitener(K), data.y - model.mean(data.X))

    twice_wrt_K = likelihood.twice_gradient()
    wrt_noise = 0.5 * twice_wrt_K.trace()
    slope *= twice_wrt_K
    return likelihood.value, {
        "signal_var": 0.5 * np.vdot(twice_wrt_K, correlation) + NUGGET * wrt_noise,
        "noise_var": wrt_noise,
        "y": likelihood.weights,
        "metric": model.signal_var * distance_gradient(slope, Z, Z).T @ features,
        **model.mean.parameter_gradients(data.X, -likelihood.weights),
    }


def self_distances(Z: Array) -> Array:
    """Return the squared distances among the rows of ``Z``, with an exactly zero diagonal."""
    s = squared_distances(Z, Z)
    s.flat[:: len(Z) + 1] = 0
    return s
