"""The map between the user's coordinates and the unbounded ones in which VBMC works.

A variable ``x`` is first warped to ``z`` on the whole real line (see ``warps.py``), and ``z`` is then shifted
and scaled to ``u``, so that the plausible box becomes [-1, 1]. A fixed variable (``lb == ub``) has no
internal coordinate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from gpcore.records import record
from gpcore.types import Array
from pyvbmc.warps import (
    Identity,
    Log,
    Probit,
    Quantile,
    Slope,
    Warp,
    innermost,
    near_bounds,
    warp_for_bounds,
)

BLOCK_SIZE = 2**14  # Numbers mapped at a time, so that temporary arrays stay in the cache.


@dataclass(frozen=True)
class Axis:
    """One free variable: ``u = (warp(x) - centre) / scale``, with ``x`` kept in [first, last]."""

    warp: Warp
    centre: float
    scale: float
    first: float
    last: float

    @classmethod
    def between(cls, lb: float, ub: float, plb: float, pub: float, warp: Warp | None = None) -> Axis:
        """Return the axis that has these hard bounds and maps the plausible ones to -1 and 1."""
        warp = warp or warp_for_bounds(*near_bounds(lb, ub, plb, pub))
        first, last = innermost(lb, ub)
        low, high = warp.forward(np.clip([plb, pub], first, last))
        return cls(warp, (low + high) / 2, (high - low) / 2, first, last)

    def forward(self, x: Array) -> Array:
        """Return ``u``. A point on or beyond a bound counts as the nearest one inside."""
        with np.errstate(over="ignore"):
            return (self.warp.forward(self._inside(x)) - self.centre) / self.scale

    def inverse(self, u: Array) -> Array:
        """Return ``x``, finite and strictly inside the bounds."""
        with np.errstate(over="ignore"):
            return self._inside(self.warp.inverse(self.centre + self.scale * u))

    def log_slope(self, u: Array) -> Slope:
        """Return ``log(dx/du)`` and its derivative."""
        value, derivative = self.warp.log_slope(self.centre + self.scale * u)
        return value + np.log(self.scale), derivative * self.scale

    def _inside(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.first), self.last)


@record("pyvbmc.ParameterTransformer")
@dataclass(eq=False)
class ParameterTransformer:
    """Map points to internal coordinates, ``pt(x)``, and back, ``pt.inverse(u)``.

    Both take one point or an array with a point in each row. Internal points lack the columns of
    fixed variables.

    Parameters
    ----------
    D : int
        The number of variables, the fixed ones included.
    lb_orig, ub_orig : array_like, optional
        The hard bounds, stored as ``(1, D)``. By default there are none.
    plb_orig, pub_orig : array_like, optional
        The plausible bounds, stored as ``(1, D)``. By default, a range that suits the hard bounds.
    prior_warps : sequence, optional
        For each variable, the warp that makes its prior standard normal, or ``None`` for that of its bounds.
    """

    D: int
    lb_orig: Any = None
    ub_orig: Any = None
    plb_orig: Any = None
    pub_orig: Any = None
    prior_warps: Sequence[Quantile | None] = ()

    def __post_init__(self) -> None:
        self.lb_orig, self.ub_orig = self._row(self.lb_orig, -np.inf), self._row(self.ub_orig, np.inf)
        plb, pub = np.transpose([*map(_standard_range, self.lb_orig[0], self.ub_orig[0], strict=True)])
        self.plb_orig, self.pub_orig = self._row(self.plb_orig, plb), self._row(self.pub_orig, pub)
        lb, ub, plb, pub = self.free_bounds
        if not np.all((lb < plb) & (plb < pub) & (pub < ub)):
            raise ValueError(
                "The bounds must satisfy lb_orig < plb_orig < pub_orig < ub_orig, "
                f"got {lb}, {plb}, {pub} and {ub}."
            )

    @cached_property
    def free(self) -> Array:
        """The indices of the variables that are not fixed."""
        return np.flatnonzero(self.lb_orig[0] != self.ub_orig[0])

    @cached_property
    def axes(self) -> list[Axis]:
        """The map of each free variable."""
        warps = [self.prior_warps[i] if self.prior_warps else None for i in self.free]
        rows = zip(self.free_bounds.T.tolist(), warps, strict=True)
        return [Axis.between(lb, ub, plb, pub, warp) for (lb, ub, plb, pub), warp in rows]

    @property
    def limits(self) -> tuple[Array, Array]:
        """The internal coordinates beyond which the user's stop changing, for want of digits."""
        return self(self.lb_orig[0]), self(self.ub_orig[0])

    def __call__(self, x: ArrayLike) -> Array:
        """Return the internal coordinates of ``x``."""
        x = _with_width(x, self.D)
        rows = x.reshape(-1, self.D)
        u = np.empty((len(rows), len(self.axes)))
        for block, (outer, inner, axis) in product(_blocks(rows), self._groups):
            u.T[inner, block] = axis.forward(rows.T[outer, block])
        return u.reshape(*x.shape[:-1], len(self.axes))

    def inverse(self, u: ArrayLike) -> Array:
        """Return the user's coordinates of ``u``. They are never on or outside a bound."""
        u = _with_width(u, len(self.axes))
        rows = u.reshape(-1, len(self.axes))
        x = np.repeat(self.lb_orig, len(rows), axis=0)
        for block, (outer, inner, axis) in product(_blocks(rows), self._groups):
            x.T[outer, block] = axis.inverse(rows.T[inner, block])
        return x.reshape(*u.shape[:-1], self.D)

    def log_abs_det_jacobian(self, u: ArrayLike) -> Array:
        """Return ``log |dx/du|``: a number for one internal point, and ``(N,)`` for ``N``."""
        u = _with_width(u, len(self.axes))
        rows = u.reshape(-1, len(self.axes))
        total = np.zeros(len(rows))
        for block, (_, inner, axis) in product(_blocks(rows), self._groups):
            total[block] += axis.log_slope(rows.T[inner, block])[0].sum(axis=0)
        return total.reshape(u.shape[:-1])[()]

    def log_jacobian_gradient(self, u: Array) -> Array:
        """Return the gradient of ``log_abs_det_jacobian`` at one point."""
        return np.array([axis.log_slope(u[j])[1] for j, axis in enumerate(self.axes)])

    def excludes(self, x: Array) -> Array:
        """Return, for each point, whether it is on or outside a bound or off a fixed value."""
        lb, ub = self.lb_orig[0], self.ub_orig[0]
        return np.where(lb == ub, x != lb, (x <= lb) | (x >= ub)).any(axis=-1)

    @cached_property
    def _groups(self) -> list[tuple[Array, Array, Axis]]:
        """For each kind of warp: its user and internal columns, and one axis that maps them all at once."""
        groups = [
            (self.free[[j]], np.array([j]), axis)
            for j, axis in enumerate(self.axes)
            if isinstance(axis.warp, Quantile)  # Each has a table of its own.
        ]
        for kind in (Identity, Log, Probit):
            if inner := [j for j, axis in enumerate(self.axes) if isinstance(axis.warp, kind)]:
                groups.append((self.free[inner], np.array(inner), _stacked([self.axes[j] for j in inner])))
        return groups

    @property
    def free_bounds(self) -> Array:
        """The lower, upper, plausible lower and plausible upper bounds of the free variables, as rows."""
        return np.vstack([self.lb_orig, self.ub_orig, self.plb_orig, self.pub_orig])[:, self.free]

    def _row(self, given: ArrayLike | None, default: ArrayLike) -> Array:
        return np.full((1, self.D), np.ravel(default if given is None else given), dtype=float)


def _standard_range(lb: float, ub: float) -> tuple[float, float]:
    """Return the points that the warp for these bounds sends to -1 and 1."""
    if np.isfinite(lb) and np.isfinite(ub):
        return lb * ndtr(1) + ub * ndtr(-1), lb * ndtr(-1) + ub * ndtr(1)
    if np.isfinite(lb):
        return lb + 1 / np.e, lb + np.e
    return (ub - np.e, ub - 1 / np.e) if np.isfinite(ub) else (-1.0, 1.0)


def _stacked(items: list[Any]) -> Any:
    """Return one dataclass like all the ``items``, with a column (n, 1) in place of each of their numbers."""
    if not is_dataclass(kind := type(items[0])):
        return np.array(items)[:, None]
    return kind(*(_stacked([getattr(item, field.name) for item in items]) for field in fields(kind)))


def _blocks(rows: Array) -> list[slice]:
    step = BLOCK_SIZE // rows.shape[1] + 1
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _with_width(points: ArrayLike, width: int) -> Array:
    points = np.atleast_1d(np.asarray(points, dtype=float))
    if points.shape[-1] != width:
        raise ValueError(f"Points must have shape ({width},) or (N, {width}), got shape {points.shape}.")
    return points
