"""Gaussian priors on hyperparameters, each in the unconstrained coordinates in which it is trained.

The coordinates are offsets ``v`` from a reference value, at which the prior has its mode. For a prior
on the *change* of a hyperparameter, pass its last value as the reference.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from gpcore.types import Array


class HyperPrior(Protocol):
    """The prior of one hyperparameter, with the map between its value and its P offsets."""

    def value(self, v: Array) -> Any:
        """Return the hyperparameter at offsets ``v``.

        Parameters
        ----------
        v : ndarray, shape (P,)

        Returns
        -------
        float or ndarray
        """

    def offsets(self, value: Any) -> Array:
        """Return the offsets nearest to ``value``.

        Parameters
        ----------
        value : float or ndarray
            The hyperparameter.

        Returns
        -------
        ndarray, shape (P,)
        """

    def pull_back(self, v: Array, gradient: Array) -> Array:
        """Turn a gradient in the value into one in the offsets.

        Parameters
        ----------
        v : ndarray, shape (P,)
            The offsets at which the gradient was taken.
        gradient : ndarray
            Of the hyperparameter's shape.

        Returns
        -------
        ndarray, shape (P,)
        """

    def covariance(self) -> Array:
        """Return the prior covariance of the offsets, shape (P, P)."""

    def steps(self) -> Array:
        """Return changes of the offsets that matter about equally to a fit, shape (P,)."""


Prior = HyperPrior


@dataclass(frozen=True)
class LogNormal(HyperPrior):
    """A positive number whose logarithm has standard deviation ``sd``."""

    median: float
    sd: float
    step: float = 0.6

    def value(self, v: Array) -> float:
        return self.median * float(np.exp(v[0]))

    def offsets(self, value: float) -> Array:
        return np.log([max(value / self.median, 1e-300)])

    def pull_back(self, v: Array, gradient: Array) -> Array:
        return gradient * self.median * np.exp(v)

    def covariance(self) -> Array:
        return np.array([[self.sd**2]])

    def steps(self) -> Array:
        return np.array([min(self.step, self.sd)])


@dataclass(frozen=True)
class Normal(HyperPrior):
    """A number. ``step`` is in its units."""

    mean: float
    sd: float
    step: float = 1.0

    def value(self, v: Array) -> float:
        return self.mean + float(v[0])

    def offsets(self, value: float) -> Array:
        return np.array([value - self.mean])

    def pull_back(self, v: Array, gradient: Array) -> Array:
        return np.atleast_1d(gradient)

    def covariance(self) -> Array:
        return np.array([[self.sd**2]])

    def steps(self) -> Array:
        return np.array([min(self.step, self.sd)])


@dataclass(frozen=True, eq=False)
class PointPrior(HyperPrior):
    """A point ``mean + basis @ v``, where each offset has standard deviation ``sd``."""

    mean: Array
    basis: Array
    sd: float
    step: float = 0.2

    def value(self, v: Array) -> Array:
        return self.mean + self.basis @ v

    def offsets(self, value: Array) -> Array:
        return np.linalg.solve(self.basis, value - self.mean)

    def pull_back(self, v: Array, gradient: Array) -> Array:
        return gradient @ self.basis

    def covariance(self) -> Array:
        return self.sd**2 * np.eye(len(self.mean))

    def steps(self) -> Array:
        return np.full(len(self.mean), min(self.step, self.sd))


@dataclass(frozen=True, eq=False)
class MatrixPrior(HyperPrior):
    """A metric or a curvature ``diag(scales) @ shear @ reference``, with ``shear`` unit lower triangular.

    The logs of the scales share a term of SD ``size_sd``, and each has its own of SD ``axis_sd``. The
    entries of ``shear`` below the diagonal have SD ``shear_sd``. With ``shear_sd=0`` only the scale of
    each axis is learned, and with ``axis_sd=0`` as well only one scale for all.
    """

    reference: Array
    size_sd: float = 1.0
    axis_sd: float = 0.0
    shear_sd: float = 0.0
    groups: Array | None = None
    """For each row, a label counting from 0. Rows with equal labels share their scale."""
    step: float = 0.2

    @cached_property
    def _labels(self) -> Array:
        if self.axis_sd == 0:
            return np.zeros(len(self.reference), dtype=int)
        return np.arange(len(self.reference)) if self.groups is None else self.groups

    @cached_property
    def _n_scales(self) -> int:
        return int(self._labels.max()) + 1

    @cached_property
    def _below(self) -> Array:
        return np.tri(len(self.reference), k=-1, dtype=bool) & (self.shear_sd > 0)

    def value(self, v: Array) -> Array:
        shear = np.eye(len(self.reference))
        shear[self._below] = v[self._n_scales :]
        return np.exp(v[self._labels])[:, None] * (shear @ self.reference)

    def offsets(self, value: Array) -> Array:
        # Only value.T @ value matters, so rotate the ratio to the reference until it is triangular.
        ratio = np.linalg.solve(self.reference.T, value.T).T
        T = np.linalg.qr(ratio[:, ::-1]).R[::-1, ::-1]
        scales = np.where(T.diagonal() == 0, 1e-100, T.diagonal())
        log_scales = np.bincount(self._labels, np.log(np.abs(scales))) / np.bincount(self._labels)
        return np.concatenate([log_scales, (T / scales[:, None])[self._below]])

    def pull_back(self, v: Array, gradient: Array) -> Array:
        wrt_scales = np.bincount(self._labels, (gradient * self.value(v)).sum(axis=1))
        wrt_shear = np.exp(v[self._labels])[:, None] * (gradient @ self.reference.T)
        return np.concatenate([wrt_scales, wrt_shear[self._below]])

    def covariance(self) -> Array:
        covariance = np.diag(self._own_sds() ** 2)
        covariance[: self._n_scales, : self._n_scales] += self.size_sd**2
        return covariance

    def steps(self) -> Array:
        sds = self._own_sds()
        return np.minimum(self.step, np.where(sds > 0, sds, self.size_sd))

    def _own_sds(self) -> Array:
        return np.repeat(np.array([self.axis_sd, self.shear_sd], float), [self._n_scales, self._below.sum()])
