"""The stacked posterior: a mixture of posteriors, each with its own internal coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.types import Array, Seed
from pyvbmc.arguments import as_points
from pyvbmc.arviz_export import to_data_tree
from pyvbmc.mixture import log_sum_exp, split_count
from pyvbmc.variational_posterior import VariationalPosterior
lazy from pyvbmc.plotting import corner_plot

if TYPE_CHECKING:
    from xarray import DataTree


@record("pyvbmc.StackedPosterior")
@dataclass(frozen=True, eq=False)
class StackedPosterior:
    """A weighted sum of posteriors. All points are in the user's coordinates."""

    parts: list[VariationalPosterior]
    """The runs' posteriors, with their components reweighted."""
    run_weights: Array
    """The share of each, ``(M,)``."""
    rng: np.random.Generator
    """The source of draws."""

    @classmethod
    def of(
        cls, runs: Sequence[VariationalPosterior], weights: Array, rng: np.random.Generator
    ) -> StackedPosterior:
        """Stack some runs.

        Parameters
        ----------
        runs : sequence of VariationalPosterior
        weights : ndarray
            Of all their components, in order.
        rng : Generator
            The source of draws.

        Returns
        -------
        StackedPosterior
        """
        blocks = np.split(weights, np.cumsum([vp.K for vp in runs])[:-1])
        parts = [
            VariationalPosterior(
                vp.D,
                parameter_transformer=vp.parameter_transformer,
                rng=rng,
                mixture=replace(vp.mixture, weights=block / block.sum()) if block.any() else vp.mixture,
                names=vp.names,
            )
            for vp, block in zip(runs, blocks, strict=True)
        ]
        return cls(parts, np.array([block.sum() for block in blocks]), rng)

    @property
    def D(self) -> int:
        """The number of variables."""
        return self.parts[0].D

    @property
    def names(self) -> tuple[str, ...] | None:
        """Their names, if the runs have any."""
        return next((vp.names for vp in self.parts if vp.names), None)

    def sample(self, n_samples: int, balance_flag: bool = False, rng: Seed = None) -> Array:
        """Return draws in random order.

        Parameters
        ----------
        n_samples : int
            Their number.
        balance_flag : bool
            Whether each run and component gives its share of them, up to rounding.
        rng : int, SeedSequence or Generator, optional
            The default is the stack's generator.

        Returns
        -------
        ndarray, shape (n_samples, D)
        """
        n = whole_number("n_samples", n_samples, least=0)
        rng = self.rng if rng is None else make_rng(rng, "rng")
        counts = split_count(n, self.run_weights, rng, balance_flag)
        draws = [
            vp.parameter_transformer.inverse(vp.mixture.sample(count, rng, balanced=balance_flag)[0])
            for vp, count in zip(self.parts, counts, strict=True)
        ]
        return np.vstack(draws).take(rng.permutation(n), axis=0)

    def log_pdf(self, x: ArrayLike) -> Array:
        """Return the log density.

        Parameters
        ----------
        x : array_like, shape (n, D)

        Returns
        -------
        ndarray, shape (n,)
        """
        x, used = as_points(x, self.D, "x"), np.flatnonzero(self.run_weights)
        terms = [self.parts[m].log_pdf(x)[:, 0] + np.log(self.run_weights[m]) for m in used]
        return log_sum_exp(np.array(terms))

    def moments(self) -> tuple[Array, Array]:
        """Return the mean, ``(D,)``, and the covariance, ``(D, D)``."""
        means, covs = zip(*(vp.moments(cov_flag=True) for vp in self.parts), strict=True)
        offsets = np.vstack(means) - means[0]
        shift = self.run_weights @ offsets
        between = ((offsets - shift).T * self.run_weights) @ (offsets - shift)
        return means[0][0] + shift, np.tensordot(self.run_weights, np.array(covs), 1) + between

    def plot(
        self, n_samples: int = 10**5, figsize: tuple[float, float] | None = None, **corner_kwargs: object
    ) -> Figure:
        """Return a corner plot.

        Parameters
        ----------
        n_samples : int
            The number of draws to plot.
        figsize : tuple, optional
            In inches.
        **corner_kwargs
            Passed to ``corner.corner``.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return corner_plot([self.sample(n_samples)], [{}], self.names, corner_kwargs, figsize)

    def to_arviz(self, n_samples: int = 1000, *, var_names: Sequence[str] | None = None) -> DataTree:
        """Return independent draws as one chain for ArviZ.

        Parameters
        ----------
        n_samples : int
            Their number.
        var_names : sequence of str, optional
            The default is ``names``.

        Returns
        -------
        xarray.DataTree
            Or ``InferenceData``, with ArviZ 0.
        """
        return to_data_tree(self.sample(n_samples), self.names if var_names is None else var_names)
