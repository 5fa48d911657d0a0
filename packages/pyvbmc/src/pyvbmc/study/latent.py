"""The coordinates ``z = Phi^-1(prior cdf)``, in which every prior is standard normal.

``infer`` works in them, so that its posteriors are Gaussian mixtures there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from gpcore.study.params import Space
from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.warps import Quantile, warp_for_bounds


def prior_warps(space: Space) -> list[Quantile | None]:
    """Return each free parameter's warp. Flat priors need none, and integers and circles get none."""
    return [
        None
        if prior.log_uncut is None or integer or periodic
        else Quantile.of(prior.log_density, prior.lower, prior.upper, prior.central)
        for prior, integer, periodic in zip(space.priors, space.integer, space.periodic, strict=True)
    ]


@record("pyvbmc.study.PriorScale")
@dataclass(frozen=True, eq=False)
class PriorScale:
    """The map between the free parameters and ``z``, as plain data. Points have shape (D,) or (n, D)."""

    transformer: ParameterTransformer

    @classmethod
    def of(cls, space: Space) -> PriorScale:
        """Return the map for a space whose priors are in use."""
        return cls.between(space.box.lb, space.box.ub, prior_warps(space))

    @classmethod
    def between(cls, lb: Array, ub: Array, warps: Sequence[Quantile | None]) -> PriorScale:
        """Return the map for these bounds and warps. A parameter without a warp is uniform."""
        ends = [
            (warp or warp_for_bounds(lower, upper)).inverse(np.array([-1.0, 1.0]))
            for warp, lower, upper in zip(warps, lb, ub, strict=True)
        ]
        plb, pub = np.transpose(ends)
        return cls(ParameterTransformer(len(lb), lb, ub, plb, pub, warps))

    def to_z(self, X: Array) -> Array:
        """Return ``z`` for values of the parameters."""
        return self.transformer(X)

    def from_z(self, Z: Array) -> Array:
        """Return the values of the parameters, which lie strictly inside their bounds."""
        return self.transformer.inverse(Z)

    def posterior(
        self, mixture: GaussianMixture, names: Sequence[str], rng: np.random.Generator
    ) -> VariationalPosterior:
        """Return a mixture in ``z`` as a posterior on the user's scale."""
        return VariationalPosterior(
            len(names), parameter_transformer=self.transformer, rng=rng, mixture=mixture, names=names
        )
