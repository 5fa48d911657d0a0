"""A posterior as a Torch distribution. The warps repeat those of ``warps`` on tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpcore.types import Array
from pyvbmc.extras import require
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import Axis, ParameterTransformer
from pyvbmc.warps import LOG_SQRT_2PI, Log, Probit, Quantile

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")


class TorchPosterior(torch.distributions.Distribution):
    """A Gaussian mixture, mapped to the user's coordinates. Its event shape is ``(D,)``."""

    def __init__(
        self,
        mixture: GaussianMixture,
        transformer: ParameterTransformer,
        dtype: torch.dtype | None,
        device: torch.device | str | None,
    ) -> None:
        if dtype not in (None, torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float64 or torch.float32, got {dtype!r}.")

        def tensor(array: Array) -> torch.Tensor:
            return torch.tensor(array.copy(), dtype=dtype or torch.float64, device=device or "cpu")

        self.lower, self.upper = tensor(transformer.lb_orig[0]), tensor(transformer.ub_orig[0])
        self.weights, means, chols = map(tensor, (mixture.weights, mixture.means, mixture.chols))
        self.axes = dict(zip(transformer.free.tolist(), transformer.axes, strict=True))
        self.components = torch.distributions.MultivariateNormal(means, scale_tril=chols, validate_args=False)
        super().__init__(event_shape=torch.Size([transformer.D]), validate_args=False)

    @property
    def arg_constraints(self) -> dict[str, torch.distributions.constraints.Constraint]:
        """There are no parameters to check."""
        return {}

    @property
    def support(self) -> torch.distributions.constraints.Constraint:
        """The box of the hard bounds."""
        constraints = torch.distributions.constraints
        sides = [_interval(*ends) for ends in zip(self.lower, self.upper, strict=True)]
        return constraints.independent(constraints.cat(sides, dim=-1), 1)

    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        """Return draws of shape ``(*sample_shape, D)``, strictly inside the bounds."""
        chosen = torch.distributions.Categorical(self.weights).sample(sample_shape)
        means, chols = self.components.loc[chosen], self.components.scale_tril[chosen]
        u = means + (chols @ torch.randn_like(means)[..., None])[..., 0]
        x = self.lower.expand(*u.shape[:-1], -1).clone()
        for j, (i, axis) in enumerate(self.axes.items()):
            x[..., i] = _inverse(axis, u[..., j])
        return self._inside(x)

    def log_prob(self, value: torch.Tensor | Array) -> torch.Tensor:
        """Return the log density of each point in ``value``, which is ``-inf`` outside the bounds."""
        x = torch.as_tensor(value, dtype=self.lower.dtype, device=self.lower.device)
        if x.shape[-1:] != self.event_shape:
            raise ValueError(f"value must have shape (..., {len(self.lower)}), got {tuple(x.shape)}.")
        inside = self._inside(x)
        u, log_slopes = zip(*(_forward(axis, inside[..., i]) for i, axis in self.axes.items()), strict=True)
        terms = self.components.log_prob(torch.stack(u, dim=-1)[..., None, :]) + self.weights.log()
        outside = ((x < inside) | (x > inside)).any(dim=-1)
        return torch.where(outside, -math.inf, terms.logsumexp(dim=-1) - sum(log_slopes))

    def _inside(self, x: torch.Tensor) -> torch.Tensor:
        return torch.clamp(x, self.lower.nextafter(self.upper), self.upper.nextafter(self.lower))


def _forward(axis: Axis, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return ``u`` and ``log(dx/du)``."""
    warp, z, log_slope = axis.warp, x, torch.zeros_like(x)
    if isinstance(warp, Log):
        log_slope = torch.log(warp.side * (x - warp.bound))
        z = warp.side * log_slope
    elif isinstance(warp, Probit):
        above, below, width = x - warp.lower, warp.upper - x, warp.upper - warp.lower
        share = (torch.where(above < below, above, below) / width).clamp(min=torch.finfo(x.dtype).tiny)
        z = torch.where(above < below, 1, -1) * torch.special.ndtri(share)
        log_slope = math.log(width) - LOG_SQRT_2PI - 0.5 * z**2
    elif isinstance(warp, Quantile):  # Its table is NumPy's, so a first-order expansion carries the gradient.
        score = warp.forward(_to_numpy(x))
        value, derivative = (torch.as_tensor(part).to(x) for part in warp.log_slope(score))
        step = (x - x.detach()) * torch.exp(-value).clamp(max=torch.finfo(x.dtype).max)
        z, log_slope = torch.as_tensor(score).to(x) + step, value + derivative * step
    return (z - axis.centre) / axis.scale, log_slope + math.log(axis.scale)


def _inverse(axis: Axis, u: torch.Tensor) -> torch.Tensor:
    warp, z = axis.warp, axis.centre + axis.scale * u
    if isinstance(warp, Log):
        return warp.bound + warp.side * torch.exp(warp.side * z)
    if isinstance(warp, Probit):
        gap = (warp.upper - warp.lower) * torch.special.erfc(z.abs() / math.sqrt(2)) / 2
        return torch.where(z < 0, warp.lower + gap, warp.upper - gap)
    if isinstance(warp, Quantile):
        return torch.as_tensor(warp.inverse(_to_numpy(z))).to(z)
    return z


def _to_numpy(values: torch.Tensor) -> Array:
    return values.detach().cpu().double().numpy()


def _interval(lower: torch.Tensor, upper: torch.Tensor) -> torch.distributions.constraints.Constraint:
    constraints = torch.distributions.constraints
    if lower.isfinite():
        return constraints.interval(lower, upper) if upper.isfinite() else constraints.greater_than(lower)
    return constraints.less_than(upper) if upper.isfinite() else constraints.real
