"""Priors that are flat over a box, with hard, sloping or Gaussian edges.

Each parameter is a number or an array with one entry for each variable, and the variables are
independent.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.types import Array, Seed
from pyvbmc.priors.base import Prior

SQRT_2PI = np.sqrt(2 * np.pi)


class UniformBox(Prior):
    """The uniform density on ``[a, b]``.

    Parameters
    ----------
    a, b : float or array_like
        The ends, ``a < b``.
    D : int, optional
        The number of variables, if all parameters are numbers. The default is 1.

    Examples
    --------
    >>> UniformBox([0, 0], [2, 4]).pdf([1, 1]).round(3).tolist()
    [[0.125]]
    """

    def __init__(self, a: ArrayLike, b: ArrayLike, D: int | None = None) -> None:
        self.a, self.b = _broadcast(D, a=a, b=b)
        _check_increasing(a=self.a, b=self.b)
        self.D = len(self.a)

    def sample(self, n: int, rng: Seed = None) -> Array:
        return make_rng(rng, "rng").uniform(self.a, self.b, (whole_number("n", n, least=0), self.D))

    def _log_pdf(self, x: Array) -> Array:
        inside = np.heaviside(np.minimum(x - self.a, self.b - x), 1)
        with np.errstate(divide="ignore"):
            return np.log(inside / (self.b - self.a)).sum(axis=1)

    def _support(self) -> tuple[Array, Array]:
        return self.a, self.b


class Trapezoidal(Prior):
    """A density that is flat on ``[u, v]`` and falls linearly to zero at ``a`` and ``b``.

    Parameters
    ----------
    a, u, v, b : float or array_like
        The corners, ``a < u < v < b``.
    D : int, optional
        The number of variables, if all parameters are numbers. The default is 1.
    """

    _ORDER = 1  # An edge has the shape of the distribution function of Beta(order, order).

    def __init__(self, a: ArrayLike, u: ArrayLike, v: ArrayLike, b: ArrayLike, D: int | None = None) -> None:
        self.a, self.u, self.v, self.b = _broadcast(D, a=a, u=u, v=v, b=b)
        _check_increasing(a=self.a, u=self.u, v=self.v, b=self.b)
        self.D = len(self.a)

    def sample(self, n: int, rng: Seed = None) -> Array:
        rng, shape = make_rng(rng, "rng"), (whole_number("n", n, least=0), self.D)
        left, right = self.u - self.a, self.b - self.v
        # Each edge holds as much mass as half its width of the flat top would.
        x = rng.uniform(self.u - left / 2, self.v + right / 2, shape)
        depth = rng.random(shape) * rng.beta(self._ORDER + 1, self._ORDER, shape)
        return np.select([x < self.u, x > self.v], [self.u - left * depth, self.v + right * depth], x)

    def _log_pdf(self, x: Array) -> Array:
        t = np.minimum((x - self.a) / (self.u - self.a), (self.b - x) / (self.b - self.v))
        with np.errstate(divide="ignore"):
            log_heights = self._log_edge(np.clip(t, 0, 1))
        return (log_heights - np.log((self.b - self.a + (self.v - self.u)) / 2)).sum(axis=1)

    def _log_edge(self, t: Array) -> Array:
        return np.log(t)

    def _support(self) -> tuple[Array, Array]:
        return self.a, self.b


class SplineTrapezoidal(Trapezoidal):
    """A ``Trapezoidal`` with the smooth edges ``3 t**2 - 2 t**3``, which suit VBMC's surrogate better.

    Parameters
    ----------
    a, u, v, b : float or array_like
        The corners, ``a < u < v < b``.
    D : int, optional
        The number of variables, if all parameters are numbers. The default is 1.

    Examples
    --------
    >>> SplineTrapezoidal(0, 1, 4, 5).pdf([0.5, 2], keepdims=False).round(3).tolist()
    [0.125, 0.25]
    """

    _ORDER = 2

    def _log_edge(self, t: Array) -> Array:
        return 2 * np.log(t) + np.log(3 - 2 * t)


class SmoothBox(Prior):
    """A density that is flat on ``[a, b]`` and has Gaussian tails, for unbounded variables.

    Parameters
    ----------
    a, b : float or array_like
        The ends of the flat part, ``a < b``.
    scale : float or array_like
        The standard deviation of the tails.
    D : int, optional
        The number of variables, if all parameters are numbers. The default is 1.

    Examples
    --------
    >>> SmoothBox(-1, 1, scale=0.5, D=3).sample(100, rng=0).shape
    (100, 3)
    """

    def __init__(self, a: ArrayLike, b: ArrayLike, scale: ArrayLike = 1, D: int | None = None) -> None:
        self.a, self.b, self.scale = _broadcast(D, a=a, b=b, scale=scale)
        _check_increasing(a=self.a, b=self.b)
        if np.any(self.scale <= 0):
            raise ValueError(f"scale must be positive, got {self.scale}. For hard edges, use UniformBox.")
        self.D = len(self.a)

    def sample(self, n: int, rng: Seed = None) -> Array:
        rng, shape = make_rng(rng, "rng"), (whole_number("n", n, least=0), self.D)
        tail_width = self.scale * SQRT_2PI / 2
        x = rng.uniform(self.a - tail_width, self.b + tail_width, shape)
        depth = self.scale * np.abs(rng.standard_normal(shape))
        return np.select([x < self.a, x > self.b], [self.a - depth, self.b + depth], x)

    def _log_pdf(self, x: Array) -> Array:
        depth = (x - np.clip(x, self.a, self.b)) / self.scale
        return (-0.5 * depth**2 - np.log(self.b - self.a + self.scale * SQRT_2PI)).sum(axis=1)


def _broadcast(D: int | None, **parameters: ArrayLike) -> list[Array]:
    """Return the parameters as finite float arrays of one length."""
    arrays = {name: np.array(value, dtype=float).squeeze() for name, value in parameters.items()}
    shapes = {array.shape for array in arrays.values() if array.ndim}
    if D is not None:
        shapes.add((whole_number("D", D),))
    if len(shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
        got = ", ".join(f"{name} of shape {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The parameters must be numbers or arrays of one length D, got {got} and D={D}.")
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, got {array}. A prior must integrate to 1.")
    return [np.full(next(iter(shapes), 1), array) for array in arrays.values()]


def _check_increasing(**parameters: Array) -> None:
    if not all(np.all(low < high) for low, high in pairwise(parameters.values())):
        got = ", ".join(f"{name}={array}" for name, array in parameters.items())
        raise ValueError(f"The parameters must satisfy {' < '.join(parameters)}, got {got}.")
