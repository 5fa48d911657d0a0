"""Maximum a posteriori hyperparameters, from the marginal likelihood of the linearised surrogate.

With ``a = inv(K) @ residuals``, the gradient of the negative log marginal likelihood in the covariance
``K`` is ``Q / 2``, where ``Q = inv(K) - outer(a, a)``.
"""

from dataclasses import replace

import numpy as np

from gpcore.likelihood import MarginalLikelihood
from gpcore.linalg import whitener
from gpcore.metric import distance_gradient
from gpcore.model import self_distances
from gpcore.training import descend
from gpcore.types import Array
from pyvbmc.engine.hyperparameters import Hyperparameters, stacked
from pyvbmc.engine.model import KERNEL, Linearisation, affine_sd
from pyvbmc.engine.surrogate import Surrogate

_MAX_STEPS = 9  # The next iteration carries on from here.
_TOLERANCE = 0.02  # A step that gains less log posterior density than this ends the descent.
_POWER_STEP = 1e-6  # For the finite difference of each coordinate in its own power.


class TrainingLoss:
    """The negative log posterior of the hyperparameters, with ``r`` held at a surrogate's estimate."""

    def __init__(self, surrogate: Surrogate) -> None:
        self._surrogate, self._n_dims = surrogate, surrogate.hyper.n_dims
        self._logs = surrogate.frame.logs(surrogate.X)
        self._precisions = (stacked(self._n_dims, "step") / stacked(self._n_dims, "sd")) ** 2

    def __call__(self, offsets: Array) -> tuple[float, Array]:
        value, gradient = self._neg_log_marginal_likelihood(Hyperparameters(self._n_dims, offsets))
        pull = self._precisions * offsets
        return value + 0.5 * float(offsets @ pull), gradient + pull

    def _z(self, power: Array) -> tuple[Array, Array]:
        """Return ``z``, and the derivative of each standardised coordinate in its own power."""
        frame, points = self._surrogate.frame, self._surrogate.X
        if not frame.bounded.any():
            return self._surrogate.linearisation.inputs.z, np.zeros(points.shape)
        s, nudged = (frame.standardise(points, self._logs, p) for p in (power, power + _POWER_STEP))
        return s @ frame.whitener, (nudged - s) / _POWER_STEP

    def _neg_log_marginal_likelihood(self, hyper: Hyperparameters) -> tuple[float, Array]:
        data, frame, held = self._surrogate.data, self._surrogate.frame, self._surrogate.linearisation
        z, s_wrt_power = self._z(hyper.power)
        at = Linearisation(replace(held.inputs, z=z), held.r, frame, hyper)
        correlations, slopes = KERNEL.with_slope(self_distances(at.embedded))
        W = whitener(
            at.observed_covariance(correlations, data.noise_var(data.values, data.supplied_var, hyper))
        )
        likelihood = MarginalLikelihood.of_residuals(W, self._surrogate.values - at.prior_mean())
        a, Q = likelihood.weights, likelihood.twice_gradient()

        correlations *= Q
        wrt_amplitudes, wrt_features = correlations @ at.amplitudes, Q @ at.features
        slopes *= Q
        slopes *= at.amplitudes @ at.amplitudes.T.copy()
        wrt_embedded = distance_gradient(slopes, at.embedded, at.embedded)
        wrt_log_slides = at.split(np.einsum("np,np->p", wrt_features, at.features))[1]
        n_dims = self._n_dims
        wrt_affine = wrt_features[:, n_dims : n_dims * (n_dims + 1)].reshape(-1, n_dims, n_dims)
        wrt_z = wrt_embedded @ hyper.metric + a[:, None] * at.r
        wrt_z += affine_sd(n_dims) * np.einsum("nij,nj->ni", wrt_affine, at.r)
        return likelihood.value, hyper.pull_back(
            bend=at.r.T @ wrt_amplitudes[:, :-1],
            metric=wrt_embedded.T @ z,
            log_slides=wrt_log_slides.sum(axis=0),
            log_ripple=wrt_amplitudes[:, -1].sum() * hyper.scale("ripple"),
            power=(wrt_z @ frame.whitener * s_wrt_power).sum(axis=0),
            log_noise=Q.trace() * data.common_var(hyper),
            log_tail=Q.diagonal() @ data.tail_var(data.values, hyper),
        )


def train(surrogate: Surrogate) -> Hyperparameters:
    """Return the hyperparameters after a short descent from the surrogate's own."""
    n_dims, objective = surrogate.hyper.n_dims, TrainingLoss(surrogate)
    limits = stacked(n_dims, "reach") / stacked(n_dims, "step")
    offsets = descend(objective, surrogate.hyper.offsets, limits, _MAX_STEPS, _TOLERANCE)
    return Hyperparameters(n_dims, offsets)
