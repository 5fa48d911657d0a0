"""The model of the log joint: a sum of squares of Gaussian processes.

In the whitened coordinates ``z`` of a frame, with the known log Jacobian taken off::

    f(z) = h(z) - |r(z)|**2 / 2

A Gaussian posterior has ``r(z) = z``, which is the prior mean of ``r``. Curved ridges, funnels and
skew need only a mild change of ``r``, where they would need a violent one of ``f``. The D processes
in ``r`` depart from ``z`` in three ways:

- by an affine map;
- by a smooth field with covariance ``bend @ bend.T * k``, where the kernel ``k`` uses ``metric``;
- by sliding points along each variable, by a smooth function of that variable of size ``slide``.

The scalar process ``h`` is a level, power laws at the bounds, and the rest, with covariance
``ripple**2 * k``. Linearised about an estimate of ``r``, the function ``f`` is a GP with covariance::

    (A @ A.T) * k + F @ F.T

where the amplitudes ``A`` and the features ``F`` depend on that estimate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcore.kernels import RationalQuadratic
from gpcore.linalg import add_to_diagonal
from gpcore.model import NUGGET
from gpcore.types import Array
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.hyperparameters import Hyperparameters

KERNEL = RationalQuadratic(2.0)
_BUMP_CENTRES, _BUMP_WIDTH = np.linspace(-4.5, 4.5, 7), 1.5  # The basis of the slides, in posterior SDs.
_LEVEL_SD = 20.0  # Of the constant in h, whose mean is the best value so far.
_EXPONENT_SD = 0.5  # Of the power laws at the bounds.


def squared_norms(rows: Array) -> Array:
    """Return the sum of squares of each row."""
    return np.einsum("nd,nd->n", rows, rows)


def affine_sd(n_dims: int) -> float:
    """Return the prior SD of each entry of the affine map.

    It is not learned. The frame comes from the last surrogate, so the map always looks needless, and a
    model that believed so would never correct the frame.
    """
    return min(0.25, 0.5 * n_dims**-0.5)


@dataclass(frozen=True, eq=False)
class Inputs:
    """What the model needs to know of N points."""

    z: Array
    bumps: Array
    """(J, N, D): the basis of the slides."""
    plain: Array
    """(N, 1 + number of bounds): the features of ``h``."""

    @classmethod
    def at(cls, points: Array, frame: Frame, power: Array) -> Inputs:
        """Return the inputs at these internal points."""
        logs = frame.logs(points)
        s = frame.standardise(points, logs, power)
        bumps = np.clip(s, -25, 25) - _BUMP_CENTRES[:, None, None]  # The clip spares exp its underflow.
        bumps *= bumps
        bumps *= -0.5 / _BUMP_WIDTH**2
        power_laws = _EXPONENT_SD * logs.transpose(1, 0, 2)[:, frame.bounded]
        plain = np.column_stack([np.full(len(s), _LEVEL_SD), power_laws])
        return cls(s @ frame.whitener, np.exp(bumps, out=bumps), plain)

    @cached_property
    def affine(self) -> Array:
        """(N, 1 + D): the basis of the affine map."""
        return affine_sd(self.z.shape[1]) * np.column_stack([np.ones(len(self.z)), self.z])


class Weights(NamedTuple):
    """A choice of the functions ``r`` and ``h``, both of which are linear in these."""

    kernel: Array
    """(n, D + 1): of the kernel at each training point."""
    features: Array


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The GP that the model becomes at N points, about the estimate ``r`` (N, D) there."""

    inputs: Inputs
    r: Array
    frame: Frame
    hyper: Hyperparameters

    @cached_property
    def embedded(self) -> Array:
        """(N, D): the points as the kernel sees them."""
        return self.inputs.z @ self.hyper.metric.T

    @cached_property
    def amplitudes(self) -> Array:
        """``A``, (N, D + 1)."""
        return np.column_stack([self.r @ self.hyper.bend, np.full(len(self.r), self.hyper.scale("ripple"))])

    @cached_property
    def features(self) -> Array:
        """``F``: the columns of the affine map, of the slides, and of ``h``."""
        affine = np.einsum("ni,nj->nij", self.inputs.affine, self.r)
        slides = self.inputs.bumps * (self.r @ self.frame.whitener * self.hyper.slide)
        return np.hstack([affine.reshape(len(self.r), -1), *slides, self.inputs.plain])

    def split(self, per_feature: Array) -> tuple[Array, Array, Array]:
        """Cut a vector over the features into its parts: (D + 1, D), (J, D) and the rest."""
        n_dims = self.r.shape[1]
        first, second = n_dims * (n_dims + 1), n_dims * (n_dims + 1 + len(_BUMP_CENTRES))
        affine, slides = per_feature[:first], per_feature[first:second]
        return affine.reshape(-1, n_dims), slides.reshape(-1, n_dims), per_feature[second:]

    def prior_mean(self) -> Array:
        """Return the GP's prior mean (N,)."""
        return np.einsum("nd,nd->n", self.r, 0.5 * self.r - self.inputs.z)

    def observed_covariance(self, correlations: Array, noise_var: Array) -> Array:
        """Return the prior covariance (N, N) of observations at the points."""
        K = self.amplitudes @ self.amplitudes.T.copy()  # The copy picks BLAS's faster routine.
        K *= correlations
        K += self.features @ self.features.T.copy()
        add_to_diagonal(K, noise_var + NUGGET * K.diagonal())
        return K

    def r_and_h(self, weights: Weights, inputs: Inputs, correlations: Array) -> tuple[Array, Array]:
        """Return ``r`` and ``h`` at other ``inputs``, given their correlations with these points."""
        hyper, smooth = self.hyper, correlations @ weights.kernel
        affine, slides, plain = self.split(weights.features)
        slid = np.einsum("jnd,jd->nd", inputs.bumps, slides * hyper.slide)
        r = inputs.z - smooth[:, :-1] @ hyper.bend.T - slid @ self.frame.whitener - inputs.affine @ affine
        return r, hyper.scale("ripple") * smooth[:, -1] + inputs.plain @ plain
