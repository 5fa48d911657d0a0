"""What all priors share."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from gpcore.types import Array, Seed
from pyvbmc.arguments import as_points


class Prior(ABC):
    """A probability density over ``D`` variables.

    A subclass sets ``D`` and defines ``_log_pdf``, from an ``(n, D)`` array to ``n`` values, and
    ``sample``. If its support is not all of space, it also defines ``_support``.
    """

    D: int

    def log_pdf(self, x: ArrayLike, keepdims: bool = True) -> Array:
        """Return the log density, which is ``-inf`` outside the support.

        Parameters
        ----------
        x : array_like
            ``(n, D)``, or one point. If ``D`` is 1, a flat array is ``n`` points.
        keepdims : bool
            Whether the result is ``(n, 1)`` rather than ``(n,)``.

        Returns
        -------
        ndarray
        """
        values = np.asarray(self._log_pdf(as_points(x, self.D, "x")), dtype=float)
        return values.reshape(-1, 1) if keepdims else values.ravel()

    def pdf(self, x: ArrayLike, keepdims: bool = True) -> Array:
        """Return the density.

        Parameters
        ----------
        x, keepdims
            As in ``log_pdf``.

        Returns
        -------
        ndarray
        """
        return np.exp(self.log_pdf(x, keepdims))

    def support(self) -> tuple[Array, Array]:
        """Return the lower and upper ends of the support, each ``(D,)``."""
        lower, upper = (np.full(self.D or 1, np.ravel(end), dtype=float) for end in self._support())
        return lower, upper

    @abstractmethod
    def sample(self, n: int, rng: Seed = None) -> Array:
        """Return independent draws.

        Parameters
        ----------
        n : int
            Their number.
        rng : int, SeedSequence or Generator, optional
            By default, a seed is drawn from NumPy's global stream.

        Returns
        -------
        ndarray, shape (n, D)
        """

    @abstractmethod
    def _log_pdf(self, x: Array) -> Array: ...

    def _support(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(fields)})"
