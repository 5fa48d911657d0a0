"""The posterior that VBMC returns: a Gaussian mixture in internal coordinates, and their transform."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import storage
from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.types import Array, Seed
from pyvbmc import distances
from pyvbmc.arguments import as_names, as_points
from pyvbmc.arviz_export import Coords, Dims, Shapes, to_data_tree
from pyvbmc.formatting import format_summary
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.release_1_5 import posterior_arguments, read_object
from pyvbmc.summaries import find_mode, user_moments

if TYPE_CHECKING:
    import torch
    from matplotlib.figure import Figure
    from xarray import DataTree


class _Trained(Protocol):
    @property
    def X(self) -> Array: ...


@record("pyvbmc.VariationalPosterior")
@dataclass(init=False, repr=False, eq=False)
class VariationalPosterior(storage.Saveable):
    """An approximate posterior, as ``VBMC.optimize`` returns it.

    In every method, ``orig_flag=True`` means the user's coordinates, and ``False`` the internal ones,
    where the posterior is a mixture of Gaussians. Densities are over the variables that are not fixed.

    Parameters
    ----------
    D : int
        The number of variables.
    K : int
        The number of components. They start narrow, with equal weights.
    x0 : array_like, optional
        Their means in internal coordinates, one in each row, repeated as needed.
    parameter_transformer : ParameterTransformer, optional
        The default changes nothing.
    rng : int, SeedSequence or Generator, optional
        The source of all draws.
    calibration
        Accepted and ignored.
    mixture : GaussianMixture, optional
        The components, in place of ``K`` and ``x0``.
    stats : dict, optional
        What the fit found: ``elbo``, ``elbo_sd``, ``log_evidence``, ``log_evidence_sd``, ``stable``...
    names : sequence of str, optional
        The variables' names, for plots and ArviZ.
    evaluated : ndarray, optional
        The points behind the fit, ``(n, D)`` in the user's coordinates, for plots.

    Examples
    --------
    >>> vp = VariationalPosterior(2, K=1, x0=[3, 4], rng=0)
    >>> vp.sample(100)[0].shape, vp.moments().round(2).tolist()
    ((100, 2), [[3.0, 4.0]])
    """

    _kind: ClassVar[str] = "VariationalPosterior"

    D: int
    parameter_transformer: ParameterTransformer
    rng: np.random.Generator
    mixture: GaussianMixture
    stats: Any
    names: tuple[str, ...] | None
    evaluated: Array | None

    def __init__(
        self,
        D: int,
        K: int = 2,
        x0: ArrayLike | None = None,
        parameter_transformer: ParameterTransformer | None = None,
        rng: Seed = None,
        calibration: object = None,
        *,
        mixture: GaussianMixture | None = None,
        stats: dict[str, object] | None = None,
        names: Sequence[str] | None = None,
        evaluated: Array | None = None,
    ) -> None:
        self.D = whole_number("D", D)
        self.parameter_transformer = parameter_transformer or ParameterTransformer(self.D)
        self.rng = make_rng(rng, "rng")
        self.mixture = mixture or _narrow_mixture(len(self.parameter_transformer.free), K, x0)
        self.stats = stats
        self.names = None if names is None else as_names(names, self.D, "names")
        self.evaluated = evaluated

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
        """Return the density, or its logarithm with ``log_flag``. The rest is as in ``log_pdf``."""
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
        """Return the mean, ``(1, D)``, or with ``cov_flag`` the mean and the covariance, ``(D, D)``.

        They come from quadrature rather than from draws, so ``N`` has no effect.
        """
        mixture = self.mixture
        mean, cov = user_moments(mixture, self.parameter_transformer) if orig_flag else mixture.moments()
        return (mean[None], cov) if cov_flag else mean[None]

    def mode(self, orig_flag: bool = True, n_opts: int | None = None) -> Array:
        """Return the point of highest density, ``(D,)``, searched for from ``n_opts`` starts.

        The mode of an approximation can be far from the target's own, above all near a bound.
        """
        n_starts = int(np.sqrt(self.K)) + 1 if n_opts is None else whole_number("n_opts", n_opts)
        transformer = self.parameter_transformer if orig_flag else ParameterTransformer(self.mixture.n_dims)
        return find_mode(self.mixture, transformer, n_starts)

    def kl_div(
        self,
        vp2: "VariationalPosterior | None" = None,
        samples: ArrayLike | None = None,
        N: int = 10**5,
        gauss_flag: bool = False,
    ) -> Array:
        """Return the Kullback-Leibler divergences ``[KL(self, other), KL(other, self)]``.

        Parameters
        ----------
        vp2, samples
            The other distribution: a posterior, or ``(n, D)`` draws in the user's coordinates.
        N : int
            The number of draws from each posterior.
        gauss_flag : bool
            Compare Gaussians with the same means and covariances. ``samples`` requires it.
        """
        draws = self._check_other(vp2, samples)
        if gauss_flag:
            other = vp2.moments(cov_flag=True) if vp2 else distances.sample_moments(draws)
            return distances.gaussian_kl(self.moments(cov_flag=True), other, self.parameter_transformer.free)
        if vp2 is None:
            raise ValueError("Samples have no density: pass gauss_flag=True to compare their moments.")
        N = whole_number("N", N)
        return np.array([distances.kl(self, vp2, N, self.rng), distances.kl(vp2, self, N, self.rng)])

    def mtv(
        self, vp2: "VariationalPosterior | None" = None, samples: ArrayLike | None = None, N: int = 10**5
    ) -> Array:
        """Return the total variation distance between each pair of marginals, ``(1, D)``.

        It is 0 for equal marginals and 1 for disjoint ones. The other distribution is a posterior
        ``vp2``, or ``(n, D)`` ``samples`` in the user's coordinates. The marginals of a posterior are
        known exactly, so ``N`` has no effect.
        """
        draws = self._check_other(vp2, samples)
        return (distances.marginal_tv(self, vp2) if vp2 else distances.sample_tv(self, draws))[None]

    def plot(
        self,
        n_samples: int = 10**5,
        title: str | None = None,
        plot_data: bool = False,
        highlight_data: Iterable[int] | None = None,
        plot_vp_centres: bool = False,
        plot_style: Mapping[str, Mapping[str, object]] | None = None,
        gp: _Trained | None = None,
    ) -> "Figure":
        """Return a corner plot of the variables that are not fixed.

        Parameters
        ----------
        n_samples : int
            The number of draws to plot.
        title : str, optional
            The figure's title.
        plot_data : bool
            Also mark the evaluated points.
        highlight_data : array_like, optional
            Indices of evaluated points to mark in another colour.
        plot_vp_centres : bool
            Also mark the centres of the components.
        plot_style : dict, optional
            Under ``"corner"``, keywords for ``corner.corner``, such as ``labels`` and ``truths``. Under
            ``"data"``, ``"highlight_data"`` and ``"vp_centre"``, keywords for ``scatter``.
        gp : optional
            A surrogate from ``VBMC.get_gp``, whose training points are then the evaluated ones.
        """
        from pyvbmc.plotting import posterior_plot

        to_user, marks = self.parameter_transformer.inverse, {}
        evaluated = self.evaluated if gp is None else to_user(gp.X)
        if plot_data and evaluated is not None:
            highlighted = np.zeros(len(evaluated), dtype=bool)
            highlighted[[] if highlight_data is None else list(highlight_data)] = True
            marks = {"data": evaluated[~highlighted], "highlight_data": evaluated[highlighted]}
        if plot_vp_centres:
            marks["vp_centre"] = to_user(self.mixture.means)
        return posterior_plot(self.sample(n_samples)[0], self.names, marks, plot_style or {}, title)

    def to_arviz(
        self,
        n_samples: int = 1000,
        *,
        var_names: Sequence[str] | None = None,
        orig_flag: bool = True,
        variables: Shapes | None = None,
        dims: Dims | None = None,
        coords: Coords | None = None,
    ) -> "DataTree":
        """Return independent draws as one chain: an ``xarray.DataTree``, or for ArviZ 0 ``InferenceData``.

        Parameters
        ----------
        n_samples : int
            The number of draws.
        var_names : sequence of str, optional
            A name for each variable. The default is ``names``, or else ``x_0``, ``x_1``...
        orig_flag : bool
            Whether the draws are in the user's coordinates.
        variables : dict, optional
            In place of ``var_names``, a shape for each name: consecutive variables fill these arrays
            in C order.
        dims, coords : dict, optional
            The names of each array's axes, and the labels along each axis.
        """
        if var_names is None and variables is None and self.names:
            var_names = self.names if orig_flag else [self.names[i] for i in self.parameter_transformer.free]
        draws = self.sample(whole_number("n_samples", n_samples), orig_flag)[0]
        space = "original" if orig_flag else "internal"
        return to_data_tree(draws, var_names, variables, dims, coords, space)

    def to_torch(
        self,
        orig_flag: bool = True,
        *,
        dtype: "torch.dtype | None" = None,
        device: "torch.device | str | None" = None,
    ) -> "torch.distributions.Distribution":
        """Return a copy as a ``torch.distributions.Distribution``, by default float64 on the CPU.

        It draws from Torch's generator, and its ``log_prob`` is differentiable in its input.
        """
        from pyvbmc.torch_export import TorchPosterior

        transformer = self.parameter_transformer if orig_flag else ParameterTransformer(self.mixture.n_dims)
        return TorchPosterior(self.mixture, transformer, dtype, device)

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the posterior as plain data. A name without an extension gets ``.pkl``."""
        storage.save(storage.with_default_suffix(file), self._kind, {"posterior": self}, overwrite=overwrite)

    @classmethod
    def load(cls, file: storage.PathLike, *, calibration: object = None) -> "VariationalPosterior":
        """Read what ``save`` wrote, here or in PyVBMC 1.5. No code in the file is run."""

        def from_pickle(data: bytes) -> storage.Content:
            return {"posterior": cls(**posterior_arguments(read_object(data, cls._kind)))}

        return storage.load(storage.with_default_suffix(file), cls._kind, from_pickle)["posterior"]

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, make_rng(cast(Seed, value), "rng") if name == "rng" else value)

    def __deepcopy__(self, memo: dict[int, object]) -> "VariationalPosterior":
        memo.setdefault(id(self.rng), self.rng)  # Shared, or the copy would repeat this one's draws.
        return super().__deepcopy__(memo)

    def __repr__(self) -> str:
        return f"<VariationalPosterior: D={self.D}, K={self.K}>"

    def __str__(self) -> str:
        mean, cov = self.moments(cov_flag=True)
        entries = {"dimension": self.D, "components": self.K, "names": self.names, "mean": mean[0]}
        entries |= {"SD": np.sqrt(np.diag(cov)), "stats": self.stats}
        return format_summary("VariationalPosterior", entries)

    def _check_other(self, vp2: object, samples: ArrayLike | None) -> Array:
        """Check that there is one distribution to compare with, and return its samples, if any."""
        if (vp2 is None) == (samples is None):
            raise ValueError("Pass either vp2 or samples, to have one distribution to compare with.")
        if vp2 is not None:
            if not isinstance(vp2, VariationalPosterior) or vp2.D != self.D:
                raise ValueError(
                    f"vp2 must be a VariationalPosterior with D={self.D}, got {vp2!r:.200}. "
                    "Pass draws as samples=."
                )
            return np.empty((0, self.D))
        samples = as_points(samples, self.D, "samples")
        if len(samples) <= self.D or not np.isfinite(samples).all():
            raise ValueError(f"samples must be more than {self.D} finite rows, got {samples}.")
        return samples


def _narrow_mixture(n_dims: int, n_components: int, means: ArrayLike | None) -> GaussianMixture:
    K = whole_number("K", n_components)
    means = np.resize(as_points(np.zeros(n_dims) if means is None else means, n_dims, "x0"), (K, n_dims))
    return GaussianMixture(np.full(K, 1 / K), means, np.tile(1e-3 * np.eye(n_dims), (K, 1, 1)))


def _read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view


def _check_df(df: float) -> float:
    if not df > 0:
        raise ValueError(f"df must be positive, got {df!r}. Pass np.inf for Gaussian components.")
    return df
