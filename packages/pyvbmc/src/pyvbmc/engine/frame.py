"""The coordinates in which the surrogate sees the posterior.

Internal coordinates stretch a bound to infinity, which bends a likelihood that is smooth up to it.
So the surrogate undoes a learned part of the stretch. With ``a`` and ``b`` a variable's distances
from its lower and upper bounds, it uses::

    w = (a**power - b**power) / power

without the term of a missing bound. Power 1 gives the user's own scale, and power 0 the log or the
logit. Then ``s`` is ``w`` standardised, and ``z`` is ``s`` whitened, both under the current posterior.

A variable that is warped by its prior counts as that prior's cdf, between 0 and 1, if the prior fills its
bounds. Otherwise it counts as unbounded, and standard normal beforehand.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from gpcore.records import record
from gpcore.types import Array
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.warps import Log, Probit, Quantile, Warp

_NODE_LEVELS = (np.arange(16) + 0.5) / 16
_MAX_EXPONENT = 40.0  # Far beyond any mass, and far short of overflow.


def _is_probit(warp: Warp) -> bool:
    return isinstance(warp, Probit) or (isinstance(warp, Quantile) and warp.fills_bounds)


def log_distances(transformer: ParameterTransformer, points: Array) -> Array:
    """Return ``log a`` and ``log b``, up to constants, as (2, N, D). They are 0 for a missing bound."""
    logs = np.zeros((2, *points.shape))
    for d, axis in enumerate(transformer.axes):
        if isinstance(axis.warp, Log):
            logs[int(axis.warp.side < 0), :, d] = axis.warp.side * axis.scale * points[:, d]
        elif _is_probit(axis.warp):
            t = axis.centre + axis.scale * points[:, d]
            nearer = np.maximum(ndtr(-np.abs(t)), 1e-308)
            pair = np.array([np.log(nearer), np.log1p(-nearer)])
            logs[:, :, d] = np.where(t < 0, pair, pair[::-1])
    return logs


@record("pyvbmc.Frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """The map from internal points to ``z``, for any choice of the powers."""

    transformer: ParameterTransformer
    nodes: Array
    """(16, D): quantiles of each marginal, which give its mean and SD under any power."""
    offset: Array
    """(D,): the mean of ``s``."""
    whitener: Array
    """(D, D), symmetric, so that each ``z`` stays as close as it can to its own variable."""

    @classmethod
    def around(cls, particles: Array, transformer: ParameterTransformer, power: Array) -> Frame:
        """Return the frame in which the particles have mean 0 and unit covariance."""
        n_dims = particles.shape[1]
        nodes = np.sort(particles, axis=0)[(_NODE_LEVELS * len(particles)).astype(int)]
        marginal = cls(transformer, nodes, np.zeros(n_dims), np.eye(n_dims))
        s = marginal.standardise(particles, marginal.logs(particles), power)
        s = np.clip(s, -10, 10)  # One stray particle must not set the scale.
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(s.T)))
        return cls(transformer, nodes, s.mean(axis=0), axes / np.sqrt(np.maximum(variances, 1e-12)) @ axes.T)

    def logs(self, points: Array) -> Array:
        """Return the log distances from the bounds (2, N, D), less those of the posterior's middle."""
        return log_distances(self.transformer, points) - self._middle_logs

    def standardise(self, points: Array, logs: Array, power: Array) -> Array:
        """Return ``s`` (N, D), given the points' ``logs``."""
        nodes = self._unstretch(self.nodes, self._node_logs, power)
        centre = nodes.sum(axis=0) / len(nodes)
        spread = np.sqrt(((nodes - centre) ** 2).sum(axis=0) / len(nodes)) + 1e-100
        return (self._unstretch(points, logs, power) - centre) / spread - self.offset

    def whiten(self, points: Array, power: Array) -> Array:
        """Return ``z`` (N, D)."""
        return self.standardise(points, self.logs(points), power) @ self.whitener

    def log_jacobian(self, points: Array) -> Array:
        """Return the log Jacobian of the stretch, less that at the posterior's middle."""
        linear, quadratic = self._jacobian_terms
        return (points - self._middle) @ linear + (points**2 - self._middle**2) @ quadratic

    @cached_property
    def bounded(self) -> Array:
        """(2, D): whether each variable has a lower bound, and an upper one."""
        return np.ptp(self._node_logs, axis=1) > 0

    def _unstretch(self, points: Array, logs: Array, power: Array) -> Array:
        """Return ``w``, less its value in the middle so that narrow posteriors keep their digits."""
        linear = (points - self._middle) * ~self.bounded.any(axis=0)
        if not self.bounded.any():
            return linear
        slopes = self.bounded[:, None] * np.exp(power * self._middle_logs) / power
        terms = slopes * np.expm1(np.minimum(power * logs, _MAX_EXPONENT))
        return linear + terms[0] - terms[1]

    @cached_property
    def _middle(self) -> Array:
        return self.nodes[None, len(self.nodes) // 2]

    @cached_property
    def _middle_logs(self) -> Array:
        return log_distances(self.transformer, self._middle)

    @cached_property
    def _jacobian_terms(self) -> Array:
        """(2, D): the coefficients of each internal coordinate, and of its square, in the log Jacobian."""
        terms = np.zeros((2, len(self.offset)))
        for d, axis in enumerate(self.transformer.axes):
            if isinstance(axis.warp, Log):
                terms[0, d] = axis.warp.side * axis.scale
            elif _is_probit(axis.warp):
                terms[:, d] = -axis.centre * axis.scale, -(axis.scale**2) / 2
        return terms

    @cached_property
    def _node_logs(self) -> Array:
        return self.logs(self.nodes)
