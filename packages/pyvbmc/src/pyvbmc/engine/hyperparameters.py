"""The surrogate's hyperparameters and their priors. ``model.py`` says what each one does.

All are in the whitened coordinates of a :class:`~pyvbmc.engine.frame.Frame`, so one prior serves every
problem. They are held as one vector of offsets from the prior's mode, each in units of a typical step.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from gpcore.records import record
from gpcore.types import Array


class Block(NamedTuple):
    """Hyperparameters that have independent normal priors of the same width."""

    mode: Array | float
    sd: float
    step: float
    """A change that matters about as much to a fit as one step of any other block."""
    reach: float
    """The greatest distance from the mode."""


@cache
def _blocks(n_dims: int) -> dict[str, Block]:
    """Return the priors. Scales have normal priors on their logs, and shapes around the identity."""
    identity, zeros, entry = np.eye(n_dims), np.zeros(n_dims), n_dims**-0.5
    return {
        "log_ripple": Block(0.0, 2.0, 0.4, 8.0),
        "log_bend": Block(-0.3, 1.5, 0.3, 6.0),
        "bend_shape": Block(identity, 0.7 * entry, 0.4 * 0.7 * entry, 3.0),
        "log_metric": Block(np.log(entry / 1.5), 1.0, 0.15, 4.0),
        "metric_shape": Block(identity, 0.4 * entry, 0.4 * 0.4 * entry, 2.0),
        "metric_axes": Block(zeros, 0.4, 0.4 * 0.4, 2.0),
        "log_slide": Block(-2.0, 2.0, 0.5, 6.0),
        "slide_axes": Block(zeros, 1.0, 0.5, 4.0),
        "power": Block(zeros + 0.5, 0.3, 0.1, 0.499),
        "log_noise": Block(0.0, 2.0, 0.5, 9.0),
        "log_tail": Block(np.log(0.05), 1.5, 0.4, 6.0),
    }


@cache
def stacked(n_dims: int, field: str) -> Array:
    """Return one field of :class:`Block` for every entry of the vector."""
    blocks = _blocks(n_dims).values()
    return np.concatenate([np.full(np.shape(block.mode), getattr(block, field)).ravel() for block in blocks])


@record("pyvbmc.Hyperparameters")
@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """A vector of offsets, and the quantities that it stands for."""

    n_dims: int
    offsets: Array

    @classmethod
    def default(cls, n_dims: int) -> Hyperparameters:
        """Return the prior's mode."""
        return cls(n_dims, np.zeros(len(stacked(n_dims, "mode"))))

    @cached_property
    def _raw(self) -> dict[str, Array]:
        values = stacked(self.n_dims, "mode") + stacked(self.n_dims, "step") * self.offsets
        raw, start = {}, 0
        for name, block in _blocks(self.n_dims).items():
            shape, size = (
                (block.mode.shape, block.mode.size) if isinstance(block.mode, np.ndarray) else ((), 1)
            )
            raw[name] = values[start : start + size].reshape(shape)
            start += size
        return raw

    def scale(self, name: str) -> float:
        """Return ``ripple``, ``noise``, ``tail`` or the overall size of another block."""
        return float(np.exp(self._raw[f"log_{name}"]))

    @cached_property
    def bend(self) -> Array:
        """(D, D)."""
        return self.scale("bend") * self._raw["bend_shape"]

    @cached_property
    def metric(self) -> Array:
        """(D, D)."""
        return self._raw["metric_shape"] * self._metric_scales

    @cached_property
    def slide(self) -> Array:
        """(D,)."""
        return self.scale("slide") * np.exp(self._raw["slide_axes"])

    @property
    def power(self) -> Array:
        """(D,)."""
        return self._raw["power"]

    @cached_property
    def _metric_scales(self) -> Array:
        return self.scale("metric") * np.exp(self._raw["metric_axes"])

    def pull_back(self, *, bend: Array, metric: Array, log_slides: Array, **direct: Array | float) -> Array:
        """Return the gradient in the offsets, given those in the quantities of the same names."""
        gradients: dict[str, Array | float] = direct | {
            "log_bend": np.vdot(bend, self.bend),
            "bend_shape": bend * self.scale("bend"),
            "log_metric": np.vdot(metric, self.metric),
            "metric_shape": metric * self._metric_scales,
            "metric_axes": (metric * self.metric).sum(axis=0),
            "log_slide": log_slides.sum(),
            "slide_axes": log_slides,
        }
        parts = [np.ravel(gradients[name]) for name in _blocks(self.n_dims)]
        return np.concatenate(parts) * stacked(self.n_dims, "step")
