"""What a posterior is as a distribution: its draws, density, moments and mode."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from gpcore.checks import whole_number
from gpcore.types import Array
from pyvbmc.arguments import as_points
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.summaries import find_mode, user_moments


class PosteriorDensity:
    """A Gaussian mixture in internal coordinates, with the transform to the user's."""

    D: int
    parameter_transformer: ParameterTransformer
    rng: np.random.Generator
    mixture: GaussianMixture

    @property
    def K(self) -> int:
        """The number of components."""
        return self.mixture.n_components

    @property
    def w(self) -> Array:
        """The weights, ``(1, K)``."""
        return _read_only(self.mixture.weights[None])

    @property
    def mu(self) -> Array:
        """The means in internal coordinates, ``(D, K)``. ``mixture.covariances`` holds the covariances."""
        return _read_only(self.mixture.means.T)

    def sample(
        self, N: int, orig_flag: bool = True, balance_flag: bool = False, df: float = np.inf
    ) -> tuple[Array, Array]:
        """Return independent draws.

        Parameters
        ----------
        N : int
            The number of draws.
        orig_flag : bool
            Whether they are in the user's coordinates.
        balance_flag : bool
            Whether each component gives exactly its share of them.
        df : float
            If finite, the components are multivariate t with these degrees of freedom.

        Returns
        -------
        x : ndarray
            The draws, ``(N, D)``.
        components : ndarray
            The component of each, ``(N,)``.
        """
        N, df = whole_number("N", N, least=0), _check_df(df)
        u, components = self.mixture.sample(N, self.rng, balanced=balance_flag, df=df)
        return self.parameter_transformer.inverse(u) if orig_flag else u, components

    @overload
    def log_pdf(self, x: ArrayLike, orig_flag: bool = ..., *, df: float = ...) -> Array: ...
    @overload
    def log_pdf(self, x: ArrayLike, orig_flag: bool = ..., *, grad_flag: bool, df: float = ...) -> Any: ...
    def log_pdf(
        self, x: ArrayLike, orig_flag: bool = True, *, grad_flag: bool = False, df: float = np.inf
    ) -> Array | tuple[Array, Array]:
        """Return the log density, which is ``-inf`` outside the bounds.

        Parameters
        ----------
        x : array_like
            ``(N, D)`` points, or one flat point.
        orig_flag, df
            As in ``sample``.
        grad_flag : bool
            Also return the gradients. This needs ``orig_flag=False`` and Gaussian components.

        Returns
        -------
        values : ndarray
            ``(N, 1)``, or ``(1,)`` for a flat point.
        gradients : ndarray
            Only with ``grad_flag``. They have the shape of ``x``.
        """
        if grad_flag and (orig_flag or np.isfinite(df)):
            raise NotImplementedError(
                "grad_flag needs orig_flag=False and df=inf. For gradients in the original coordinates, "
                "differentiate to_torch().log_prob."
            )
        transformer = self.parameter_transformer
        points = as_points(x, self.D if orig_flag else self.mixture.n_dims, "x")
        shape = (1,) if np.ndim(x) < 2 and len(points) == 1 else (-1, 1)
        if grad_flag:
            values, gradients = self.mixture.log_pdf_and_gradient(points)
            return values.reshape(shape), gradients.reshape(np.shape(x))
        if not orig_flag:
            return self.mixture.log_pdf(points, _check_df(df)).reshape(shape)
        u = transformer(points)
        with np.errstate(over="ignore", invalid="ignore"):  # Infinite points, which are excluded below.
            values = self.mixture.log_pdf(u, _check_df(df)) - transformer.log_abs_det_jacobian(u)
        return np.where(transformer.excludes(points), -np.inf, values).reshape(shape)

    def pdf(
        self,
        x: ArrayLike,
        orig_flag: bool = True,
        log_flag: bool = False,
        grad_flag: bool = False,
        df: float = np.inf,
    ) -> Array | tuple[Array, Array]:
        """Return the density.

        Parameters
        ----------
        x, orig_flag, grad_flag, df
            As in ``log_pdf``.
        log_flag : bool
            Whether to return the logarithm instead.

        Returns
        -------
        ndarray or tuple
            The values, and with ``grad_flag`` their gradients, shaped as in ``log_pdf``.
        """
        logs = self.log_pdf(x, orig_flag, grad_flag=grad_flag, df=df)
        if log_flag:
            return logs
        if not grad_flag:
            return np.exp(logs)
        values, gradients = np.exp(logs[0]), logs[1]
        return values, (gradients.reshape(len(values), -1) * values.reshape(-1, 1)).reshape(gradients.shape)

    @overload
    def moments(self, N: int = ..., orig_flag: bool = ..., cov_flag: Literal[False] = ...) -> Array: ...
    @overload
    def moments(
        self, N: int = ..., orig_flag: bool = ..., *, cov_flag: Literal[True]
    ) -> tuple[Array, Array]: ...
    def moments(
        self, N: int = 10**6, orig_flag: bool = True, cov_flag: bool = False
    ) -> Array | tuple[Array, Array]:
        """Return the mean, and on request the covariance.

        Parameters
        ----------
        N : int
            Has no effect, since the moments come from quadrature rather than from draws.
        orig_flag : bool
            Whether they are in the user's coordinates.
        cov_flag : bool
            Whether to return the covariance too.

        Returns
        -------
        mean : ndarray, shape (1, D)
        cov : ndarray, shape (D, D)
            Only with ``cov_flag``.
        """
        mixture = self.mixture
        mean, cov = user_moments(mixture, self.parameter_transformer) if orig_flag else mixture.moments()
        return (mean[None], cov) if cov_flag else mean[None]

    def mode(self, orig_flag: bool = True, n_opts: int | None = None) -> Array:
        """Return the point of highest density.

        The mode of an approximation can be far from the target's own, above all near a bound.

        Parameters
        ----------
        orig_flag : bool
            Whether the density and the point are in the user's coordinates.
        n_opts : int, optional
            The number of starts of the search. The default is about ``sqrt(K)``.

        Returns
        -------
        ndarray, shape (D,)
        """
        n_starts = int(np.sqrt(self.K)) + 1 if n_opts is None else whole_number("n_opts", n_opts)
        transformer = self.parameter_transformer if orig_flag else ParameterTransformer(self.mixture.n_dims)
        return find_mode(self.mixture, transformer, n_starts)


def _read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view


def _check_df(df: float) -> float:
    if not df > 0:
        raise ValueError(f"df must be positive, got {df!r}. Pass np.inf for Gaussian components.")
    return df
