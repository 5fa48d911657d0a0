"""Stationary correlation functions, written in the squared distance ``s = r**2``.

Each has ``k(0) = 1``. Distances come from a :class:`~gpcore.metric.Metric`, and the amplitude from
the :class:`~gpcore.model.Model`. Each kernel is also a mixture of squared exponentials,
``k(s) = E[exp(-rate * s / 2)]``, which gives all of them Bayesian quadrature.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpcore.records import record
from gpcore.types import Array

UNDERFLOW = 200.0  # exp(-200) is as good as 0, and subnormal numbers are slow.


class Kernel(Protocol):
    """What a GP needs of a correlation function."""

    def __call__(self, s: Array) -> Array:
        """Return ``k(s)``.

        Parameters
        ----------
        s : ndarray
            Squared distances, of any shape.

        Returns
        -------
        ndarray
            Of the shape of ``s``.
        """

    def with_slope(self, s: Array) -> tuple[Array, Array]:
        """Return ``k(s)`` and ``dk/ds``.

        Parameters
        ----------
        s : ndarray
            Squared distances, of any shape.

        Returns
        -------
        k, slope : ndarray
            Each of the shape of ``s``.
        """

    def rates(self) -> tuple[Array, Array]:
        """Return the rates and the weights of the squared exponentials that mix to this kernel."""


@record("gpcore.SquaredExponential")
@dataclass(frozen=True)
class SquaredExponential(Kernel):
    """``k = exp(-s / 2)``."""

    def __call__(self, s: Array) -> Array:
        exponent = np.minimum(s, 2 * UNDERFLOW)
        exponent *= -0.5
        return np.exp(exponent, out=exponent)

    def with_slope(self, s: Array) -> tuple[Array, Array]:
        k = self(s)
        return k, -0.5 * k

    def rates(self) -> tuple[Array, Array]:
        return np.ones(1), np.ones(1)


@record("gpcore.RationalQuadratic")
@dataclass(frozen=True)
class RationalQuadratic(Kernel):
    """``k = (1 + s / (2 alpha))**-alpha``. It is fastest for ``alpha`` of 1 or 2."""

    alpha: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.alpha < np.inf:
            raise ValueError(f"alpha must be positive and finite, got {self.alpha!r}.")

    def _base(self, s: Array) -> Array:
        base = s + 2 * self.alpha
        return np.divide(2 * self.alpha, base, out=base)

    def __call__(self, s: Array) -> Array:
        k = self._base(s)
        k **= self.alpha
        return k

    def with_slope(self, s: Array) -> tuple[Array, Array]:
        base = self._base(s)
        k = base**self.alpha
        base *= k
        base *= -0.5
        return k, base

    def second_derivative(self, s: Array) -> Array:
        """Return ``d2k/ds2``.

        Parameters
        ----------
        s : ndarray
            Squared distances, of any shape.

        Returns
        -------
        ndarray
            Of the shape of ``s``.
        """
        return (self.alpha + 1) / (4 * self.alpha) * self._base(s) ** (self.alpha + 2)

    def rates(self) -> tuple[Array, Array]:
        return _gamma_nodes(self.alpha)


@record("gpcore.Matern")
@dataclass(frozen=True)
class Matern(Kernel):
    """``k = p(t) exp(-t)`` with ``t = sqrt(2 nu s)``.

    ``p`` is 1 for ``nu = 0.5``, ``1 + t`` for 1.5, and ``1 + t + t**2 / 3`` for 2.5.
    """

    nu: float = 2.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}.")

    def __call__(self, s: Array) -> Array:
        return self.with_slope(s)[0]

    def with_slope(self, s: Array) -> tuple[Array, Array]:
        t = np.minimum(np.sqrt(2 * self.nu * s), UNDERFLOW)
        decay = np.exp(-t)
        if self.nu == 0.5:  # The cusp at 0 has no slope. It always multiplies a zero distance.
            return decay, np.divide(-0.5 * decay, t, out=np.zeros_like(t), where=t > 1e-7)
        linear = (1 + t) * decay
        if self.nu == 1.5:
            return linear, -1.5 * decay
        return linear + (5 / 3) * s * decay, (-5 / 6) * linear

    def rates(self) -> tuple[Array, Array]:
        nodes, weights = _gamma_nodes(self.nu)
        return 1 / nodes, weights


def _gamma_nodes(shape: float) -> tuple[Array, Array]:
    """Trapezoid rule, in the logarithm, for a gamma distribution of mean 1. Good to about 1e-8."""
    width = 1 / np.sqrt(shape)
    log_nodes = np.arange(-20 / shape - 6 * width, np.log1p(20 / shape + 6 * width), 0.4 * min(1, width))
    weights = np.exp(shape * (log_nodes - np.expm1(log_nodes)))
    return np.exp(log_nodes), weights / weights.sum()
