"""The range of each free variable of a PyMC model.

A transform alone does not give it. That of ``Truncated`` ignores the limits of the distribution inside,
that of ``Wald`` ignores its shift, and a mixture may have none. So the distribution is read too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpcore.types import Array

if TYPE_CHECKING:
    from pymc.logprob.transforms import Transform
    from pytensor.graph import Variable as Symbol

Limits = tuple[Array, Array]

_TRANSFORMS = ("log", "logodds", "interval")
_WHOLE_LINE = np.array(-np.inf), np.array(np.inf)


class UnsupportedModel(ValueError):
    """A PyMC model has a variable that VBMC cannot infer."""


def support(rv: Symbol, transform: Transform | None, shape: tuple[int, ...]) -> Limits:
    """Return the limits, each of this ``shape``, within which both a variable and its transform lie."""
    from pytensor.graph import rewrite_graph

    if rv.dtype != "float64":
        raise UnsupportedModel(
            f"{rv.name} has the type {rv.dtype}, and VBMC needs continuous float64 variables. "
            "Marginalise a discrete variable out."
        )
    reader = _Reader(rv.name, has_transform=transform is not None)
    declared = reader.of_transform(transform, rv, shape)
    # A variable from pymc.dims stands for a plain one with its axes moved, or for a clipped one if censored.
    if hasattr(rv.type, "dims") and type(rv.owner.op).__name__ != "DimCensoredRV":
        rv = rewrite_graph(rv.values, include=("lower_xtensor",), clone=True)
    lower, upper = _overlap(declared, reader.of_distribution(rv))
    return np.broadcast_to(lower, shape), np.broadcast_to(upper, shape)


def _overlap(first: Limits, second: Limits) -> Limits:
    return np.maximum(first[0], second[0]), np.minimum(first[1], second[1])


class _Reader:
    """Reads the limits of the variable ``name`` from the parts of its graph."""

    def __init__(self, name: str, has_transform: bool) -> None:
        self.name, self.has_transform = name, has_transform

    def of_transform(self, transform: Transform | None, rv: Symbol, shape: tuple[int, ...] = ()) -> Limits:
        """Return where a transform sends the two ends of the real line."""
        from pytensor.tensor import as_tensor
        from pytensor.xtensor import as_xtensor

        if transform is None:
            return _WHOLE_LINE
        if transform.name not in _TRANSFORMS:
            raise UnsupportedModel(
                f"{self.name} has the transform {type(transform).__name__}, and only log, log-odds and "
                "interval are supported. Write it as a function of variables that have those."
            )
        ends = [np.full(shape, end) for end in _WHOLE_LINE]
        symbols = [as_xtensor(end, rv.dims) if hasattr(rv.type, "dims") else as_tensor(end) for end in ends]
        first, second = (self._value(transform.backward(symbol, *rv.owner.inputs)) for symbol in symbols)
        return np.minimum(first, second), np.maximum(first, second)

    def of_distribution(self, rv: Symbol) -> Limits:
        """Return the limits outside which a distribution has no mass."""
        from pymc.distributions.transforms import _default_transform

        op, inputs = rv.owner.op, rv.owner.inputs
        match type(op).__name__:
            case "DimShuffle":
                padded = (np.array(end, ndmin=inputs[0].ndim) for end in self.of_distribution(inputs[0]))
                lower, upper = (self._value(op(end)) for end in padded)
                return lower, upper
            case "SpecifyShape":
                return self.of_distribution(inputs[0])
            case "TruncatedRV":
                inside = op.base_rv_op.make_node(*inputs[:-2]).default_output()
                return _overlap(
                    self.of_distribution(inside), (self._value(inputs[-2]), self._value(inputs[-1]))
                )
            case "MixtureRV":
                return self._of_mixture(inputs[2:])
            case "WaldRV":
                return self._value(inputs[-1]), _WHOLE_LINE[1]
            case "CensoredRV" | "DimCensoredRV" | "_HurdleRV" | "DiracDeltaRV":
                raise UnsupportedModel(
                    f"{self.name} puts mass on single values, as Censored and Hurdle distributions do, and "
                    "VBMC needs a density. Use Truncated, or clip a free variable in a Deterministic."
                )
        default = _default_transform(op, rv)
        overridden = self.has_transform and getattr(default, "name", None) not in _TRANSFORMS
        return _WHOLE_LINE if overridden else self.of_transform(default, rv)

    def _of_mixture(self, components: list[Symbol]) -> Limits:
        lowers, uppers = zip(*map(self.of_distribution, components), strict=True)
        if len(components) == 1:  # They lie along the last axis of one distribution.
            return np.atleast_1d(lowers[0]).min(axis=-1), np.atleast_1d(uppers[0]).max(axis=-1)
        return np.min(np.broadcast_arrays(*lowers), axis=0), np.max(np.broadcast_arrays(*uppers), axis=0)

    def _value(self, limit: Symbol) -> Array:
        from pymc.logprob.abstract import MeasurableOp
        from pytensor.graph import ancestors

        parents = [v for v in ancestors([limit]) if v.owner and isinstance(v.owner.op, MeasurableOp)]
        if parents:
            raise UnsupportedModel(
                f"The limits of {self.name} depend on {sorted(v.name or 'a variable' for v in parents)}. "
                "Give it fixed limits, and rescale it in a Deterministic."
            )
        with np.errstate(invalid="ignore"):  # A transform computes the branches that it does not take too.
            return np.array(limit.eval(mode="FAST_COMPILE"), dtype=float)
