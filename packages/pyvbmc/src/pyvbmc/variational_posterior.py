"""The posterior that VBMC returns, with its comparisons, plots, exports and files."""

from __future__ import annotations  # So that help() prints ArrayLike, and not all that it stands for.

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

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
from pyvbmc.posterior_density import PosteriorDensity
from pyvbmc.release_1_5 import posterior_arguments, read_object
lazy from pyvbmc.plotting import posterior_plot
lazy from pyvbmc.torch_export import TorchPosterior

if TYPE_CHECKING:
    import torch
    from xarray import DataTree


class _Trained(Protocol):
    @property
    def X(self) -> Array: ...


@record("pyvbmc.VariationalPosterior")
@dataclass(init=False, repr=False, eq=False)
class VariationalPosterior(PosteriorDensity, storage.Saveable):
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

    def kl_div(
        self,
        vp2: VariationalPosterior | None = None,
        samples: ArrayLike | None = None,
        N: int = 10**5,
        gauss_flag: bool = False,
    ) -> Array:
        """Return the Kullback-Leibler divergences from another distribution, in both directions.

        Parameters
        ----------
        vp2, samples
            The other distribution: a posterior, or ``(n, D)`` draws in the user's coordinates.
        N : int
            The number of draws from each posterior.
        gauss_flag : bool
            Compare Gaussians with the same means and covariances. ``samples`` requires it.

        Returns
        -------
        ndarray
            ``[KL(self, other), KL(other, self)]``.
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
        self, vp2: VariationalPosterior | None = None, samples: ArrayLike | None = None, N: int = 10**5
    ) -> Array:
        """Return the total variation distance from another distribution, for each marginal.

        Parameters
        ----------
        vp2, samples
            The other distribution: a posterior, or ``(n, D)`` draws in the user's coordinates.
        N : int
            Has no effect, since a posterior's marginals are known exactly.

        Returns
        -------
        ndarray, shape (1, D)
            0 for equal marginals, and 1 for disjoint ones.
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
    ) -> Figure:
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

        Returns
        -------
        matplotlib.figure.Figure
        """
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
    ) -> DataTree:
        """Return independent draws as one chain for ArviZ.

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

        Returns
        -------
        xarray.DataTree
            Or ``InferenceData``, with ArviZ 0.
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
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> torch.distributions.Distribution:
        """Return a copy as a Torch distribution.

        Parameters
        ----------
        orig_flag : bool
            Whether it is over the user's coordinates.
        dtype, device : optional
            The default is float64 on the CPU.

        Returns
        -------
        torch.distributions.Distribution
            It draws from Torch's generator, and its ``log_prob`` is differentiable in its input.
        """
        transformer = self.parameter_transformer if orig_flag else ParameterTransformer(self.mixture.n_dims)
        return TorchPosterior(self.mixture, transformer, dtype, device)

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the posterior as plain data.

        Parameters
        ----------
        file : str or path
            A name without an extension gets ``.pkl``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        storage.save(storage.with_default_suffix(file), self._kind, {"posterior": self}, overwrite=overwrite)

    @classmethod
    def load(cls, file: storage.PathLike, *, calibration: object = None) -> VariationalPosterior:
        """Read what ``save`` wrote, here or in PyVBMC 1.5. No code in the file is run.

        Parameters
        ----------
        file : str or path
        calibration
            Accepted and ignored.

        Returns
        -------
        VariationalPosterior
        """

        def from_pickle(data: bytes) -> storage.Content:
            return {"posterior": cls(**posterior_arguments(read_object(data, cls._kind)))}

        return storage.load(storage.with_default_suffix(file), cls._kind, from_pickle)["posterior"]

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, make_rng(cast(Seed, value), "rng") if name == "rng" else value)

    def __deepcopy__(self, memo: dict[int, object]) -> VariationalPosterior:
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
