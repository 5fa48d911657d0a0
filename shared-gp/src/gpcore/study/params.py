"""Named parameters, and the space of vectors that the solvers see in their place."""

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import numpy as np
lazy from scipy.stats import loguniform

from gpcore.blackbox.bounds import Box, check_box
from gpcore.records import record
from gpcore.study.groups import by_columns, listing
from gpcore.study.levels import ByLevel, level_name
from gpcore.study.priors import CutPrior, cut_prior
from gpcore.types import Array


@record("gpcore.study.Param")
@dataclass(frozen=True, repr=False)
class Param:
    """One parameter of a model.

    Parameters
    ----------
    lower, upper : float, optional
        The hard bounds. The likelihood is never called outside them.
    plausible : (float, float), optional
        Where the value probably lies; the search starts there. It is needed if a bound is infinite
        and there is no prior.
    prior : distribution, optional
        A SciPy distribution or a one-dimensional prior from ``pyvbmc.priors``. It is cut to the bounds
        and renormalised. The default is uniform between the bounds.
    fixed : float, optional
        Hold the parameter at this value. It then does not count as a parameter in AIC or BIC.
    periodic : bool
        Whether ``lower`` and ``upper`` are the same point, as for an angle.
    integer : bool
        Whether only whole numbers are allowed. The likelihood then gets an ``int``.
    log : bool
        Search on a logarithmic scale, and be log-uniform unless there is a prior. ``lower`` must be positive.
    by : str or list of str, optional
        The columns of the data in each of whose levels the parameter has a value of its own. The likelihood
        reads ``p["drift"][data["condition"]]`` or ``p["drift"]["easy"]``, and tables show ``drift[easy]``.
        A further ``Param`` of that name describes that level alone. With ``by=[]``, all levels share a value.

    Examples
    --------
    >>> params = {"drift": Param(-4, 4, by="condition"), "rate": Param(1e-5, 1e3, log=True)}
    >>> params["drift"]
    Param(lower=-4.0, upper=4.0, by=('condition',))
    """

    lower: float = -math.inf
    upper: float = math.inf
    _: KW_ONLY
    plausible: tuple[float, float] | None = None
    prior: Any = None
    fixed: float | None = None
    periodic: bool = False
    integer: bool = False
    log: bool = False
    by: str | int | Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        tidy: dict[str, object] = {
            "lower": -math.inf if self.lower is None else _number("lower", self.lower),
            "upper": math.inf if self.upper is None else _number("upper", self.upper),
        }
        if self.plausible is not None:
            if np.shape(self.plausible) != (2,):
                raise ValueError(f"plausible must be a pair (low, high), got {self.plausible!r}.")
            tidy["plausible"] = tuple(_number("plausible", end) for end in self.plausible)
        if self.fixed is not None:
            value = _number("fixed", self.fixed)
            whole = isinstance(self.fixed, numbers.Integral) or (self.integer and value.is_integer())
            tidy["fixed"] = int(value) if whole else value
        if self.by is not None:
            tidy["by"] = by_columns(self.by)
        vars(self).update(tidy)
        self._check()

    def _check(self) -> None:
        lower, upper, fixed = self.lower, self.upper, self.fixed
        low, high = self.plausible or (lower, upper)
        whole = [lower, upper, fixed or 0]
        rules = {
            "lower must be below upper; to hold a value, use Param(fixed=value)": lower < upper,
            "plausible must be finite, with lower <= low < high <= upper": self.plausible is None
            or (lower <= low < high <= upper and high - low < math.inf),
            "fixed must be finite and within the bounds": fixed is None
            or (math.isfinite(fixed) and lower <= fixed <= upper),
            "A periodic parameter needs both bounds, and cannot be an integer": not self.periodic
            or (upper - lower < math.inf and not self.integer),
            "An integer's bounds and fixed value must be whole numbers": not self.integer
            or np.array_equal(whole, np.round(whole)),
            "log=True needs a positive lower bound, such as 1e-6": not self.log
            or lower > 0
            or fixed is not None,
            "log=True cannot go with periodic or integer": not (self.log and (self.periodic or self.integer)),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"{rule}. Got {self!r}.")
        if self.prior is not None:
            self.cut_prior()

    def cut_prior(self) -> CutPrior:
        """Return the prior as it is used: cut to the bounds and renormalised."""
        prior = self.prior
        if prior is None and self.log and self.lower > 0 and self.upper < math.inf:
            prior = loguniform(self.lower, self.upper)
        return cut_prior(prior, self.lower, self.upper, self.integer)

    def wrap(self, value: float | Array) -> Array:
        """Return what a solver's value stands for: rounded for an integer, and within the period if periodic.

        Parameters
        ----------
        value : float or ndarray

        Returns
        -------
        ndarray
            Of the same shape.
        """
        if self.integer:
            return np.clip(np.rint(value), self.lower, self.upper).astype(int)
        if self.periodic:
            wrapped = self.lower + np.mod(value - self.lower, self.upper - self.lower)
            return np.where((self.lower <= value) & (value <= self.upper), value, wrapped)
        return np.asarray(value)

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name)) for f in fields(Param) if getattr(self, f.name) != f.default]
        return f"Param({', '.join(f'{name}={value!r}' for name, value in given)})"


@record("gpcore.study.LevelParam")
@dataclass(frozen=True, repr=False, kw_only=True)
class LevelParam(Param):
    """One level of a ``Param`` with ``by``. To a solver it is a parameter like any other."""

    name: str
    """The name of the whole parameter, such as ``drift``."""
    level: Hashable
    levels: tuple[Hashable, ...] = field(compare=False)
    """The levels of all groups of the study, in order."""


def expanded(
    params: Mapping[str, Param],
    levels: Mapping[str, Sequence[Hashable]],
    own: Mapping[str, Sequence[Hashable]],
) -> dict[str, Param]:
    """Return one group's parameters, in which each one with ``by`` has become one for each level.

    Both ``levels`` and ``own`` are by the parameter's name: the levels of the study, and those of the group.
    """
    single_levels = {level_name(name, level) for name in levels for level in levels[name]}
    flat: dict[str, Param] = {}
    for name, param in params.items():
        if name in levels:
            for level in own[name]:
                described = params.get(level_name(name, level), param)
                settings = {f.name: getattr(described, f.name) for f in fields(Param) if f.name != "by"}
                flat[level_name(name, level)] = LevelParam(
                    **settings, name=name, level=level, levels=tuple(levels[name])
                )
        elif name not in single_levels:
            whole, bracket, _ = name.partition("[")
            if bracket and whole in levels:
                raise ValueError(
                    f"params has {name!r}, but the levels of {whole!r} are {listing(levels[whole])}."
                )
            flat[name] = param
    return flat


def _number(name: str, value: object) -> float:
    if isinstance(value, numbers.Real) and not math.isnan(value):
        return float(value)
    raise ValueError(f"{name} must be a number, got {value!r}. Write, say, Param(0, 10, plausible=(1, 3)).")


def free_names(params: Mapping[str, Param]) -> list[str]:
    """Return the names of the parameters that are not fixed, in order."""
    return [name for name, param in params.items() if param.fixed is None]


def study_names(params: Mapping[str, Param]) -> list[str]:
    """Return the names of a group's parameters, with those of the levels that only other groups have."""
    names: list[str] = []
    for name, param in params.items():
        if isinstance(param, LevelParam):
            names += [level_name(param.name, level) for level in param.levels]
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def flat_values(params: Mapping[str, Param], x: Array) -> dict[str, float]:
    """Return every parameter's value by its name in tables, given a vector of the free ones."""
    values = iter(x)
    return {name: p.wrap(next(values)).item() if p.fixed is None else p.fixed for name, p in params.items()}


def named(params: Mapping[str, Param], x: Array | Mapping[str, float]) -> dict[str, Any]:
    """Return the ``p`` that the user's functions get.

    ``params`` are one group's. ``x`` holds the free ones: a vector, or a mapping by their names in tables.
    """
    vector = np.array([x[name] for name in free_names(params)]) if hasattr(x, "keys") else x
    return nested(params, flat_values(params, vector))


def nested(params: Mapping[str, Param], values: Mapping[str, float]) -> dict[str, Any]:
    """Return the values of all ``params``, with the levels of each parameter gathered under its name."""
    p: dict[str, Any] = {}
    for name, param in params.items():
        if not isinstance(param, LevelParam):
            p[name] = values[name]
            continue
        if param.name not in p:
            absent = [level for level in param.levels if level_name(param.name, level) not in params]
            p[param.name] = ByLevel(param.name, {}, absent)
        p[param.name][param.level] = values[name]
    return p


def flattened(p: Mapping[str, float | Mapping[Hashable, float]]) -> dict[str, float]:
    """Return the values of a ``p`` by their names in tables. Any dict in it is taken to be by level."""
    flat: dict[str, float] = {}
    for name, value in p.items():
        by_level: Mapping[Hashable, float] = value if isinstance(value, Mapping) else {(): value}
        flat |= {level_name(name, level): number for level, number in by_level.items()}
    return flat


def nearest_turn(params: Mapping[str, Param], X: Array, centre: Array) -> Array:
    """Return vectors of the free parameters, with periodic ones moved by whole periods towards ``centre``."""
    X = np.array(X, dtype=float)
    for i, name in enumerate(free_names(params)):
        if params[name].periodic:
            period = params[name].upper - params[name].lower
            X[..., i] -= period * np.round((X[..., i] - centre[..., i]) / period)
    return X


class Space:
    """The free parameters as a vector ``x`` of shape (D,), with their box and, if used, their priors."""

    def __init__(self, params: Mapping[str, Param], use_priors: bool) -> None:
        check_params(params)
        self.params, self.use_priors, self.names = dict(params), use_priors, free_names(params)
        self.free = [params[name] for name in self.names]
        self.priors = [param.cut_prior() for param in self.free] if use_priors else []
        bounds = [_bounds(name, params[name], use_priors) for name in self.names]
        self.box = Box(*np.array(bounds, dtype=float).reshape(-1, 4).T)
        if self.names:
            check_box(self.box)
        self.periodic = np.array([param.periodic for param in self.free], dtype=bool)
        # A prior whose support is part of the circle leaves an ordinary interval.
        self.periodic &= self.box.ub - self.box.lb == [param.upper - param.lower for param in self.free]
        self.integer = np.array([param.integer for param in self.free], dtype=bool)
        self.logarithmic = (self.box.lb > 0) & (self.box.pub >= 10 * self.box.plb) & ~self.periodic
        self.logarithmic |= np.array([param.log for param in self.free], dtype=bool)
        # The hard bounds in standardized coordinates. A circle has none.
        self.lower = np.where(self.periodic, -np.inf, self.standardized(self.box.lb))
        self.upper = np.where(self.periodic, np.inf, self.standardized(self.box.ub))

    def without_priors(self) -> dict[str, Param]:
        """Return the parameters as plain data."""
        return {name: replace(param, prior=None) for name, param in self.params.items()}

    def holding(self, x: Array) -> Space:
        """Return the space that is left when the entries of ``x`` that are not NaN are fixed."""
        held = {
            self.names[i]: replace(self.free[i], fixed=self.free[i].wrap(x[i]).item(), prior=None)
            for i in np.flatnonzero(~np.isnan(x))
        }
        return Space(self.params | held, self.use_priors)

    def wrap(self, X: Array) -> Array:
        """Return points, (D,) or (n, D), with integers rounded and periodic values within their bounds."""
        X = np.array(X, dtype=float)
        for i in np.flatnonzero(self.integer | self.periodic):
            X[..., i] = self.free[i].wrap(X[..., i])
        return X

    def log_prior(self, X: Array) -> Array:
        """Return the log prior of points, (D,) or (n, D). It is 0 if the priors are not used."""
        X = self.wrap(X)
        terms = (prior.log_density(X[..., i]) for i, prior in enumerate(self.priors))
        return sum(terms, np.zeros(X.shape[:-1]))

    def standardized(self, X: Array) -> Array:
        """Return points in the search's coordinates, in which the plausible box is the unit cube."""
        low, high = self._scaled(self.box.plb), self._scaled(self.box.pub)
        return (self._scaled(X) - low) / (high - low)

    def unstandardized(self, U: Array) -> Array:
        """Return the points at these standardized coordinates, wrapped and within the hard bounds."""
        low, high = self._scaled(self.box.plb), self._scaled(self.box.pub)
        X = low + U * (high - low)
        with np.errstate(over="ignore"):
            np.exp(X, out=X, where=self.logarithmic)
        return self.wrap(X).clip(self.box.lb, self.box.ub)

    def from_unit(self, U: Array) -> Array:
        """Map the unit cube to the plausible box, by logarithms for the ``logarithmic`` parameters."""
        return self.unstandardized(U).clip(self.box.plb, self.box.pub)

    def near_bounds(self, x: Array, tolerance: float) -> Array:
        """Return which entries lie within ``tolerance`` plausible widths of a hard bound."""
        u = self.standardized(x)
        return np.minimum(u - self.lower, self.upper - u) <= tolerance

    def _scaled(self, x: Array) -> Array:
        return np.log(x, out=np.array(x, dtype=float), where=self.logarithmic)


def check_params(params: object) -> None:
    """Require a dict of ``Param`` by name."""
    if not isinstance(params, Mapping) or not params:
        raise TypeError(f"params must be a dict such as {{'sigma': Param(0.1, 10)}}, got {params!r:.200}.")
    for name, param in params.items():
        if not isinstance(name, str) or not name or not isinstance(param, Param):
            raise TypeError(
                f"params must map names to Param objects, but has {name!r}: {param!r:.200}. "
                "Write Param(lower, upper) for a free parameter, or Param(fixed=value)."
            )


def _bounds(name: str, param: Param, use_prior: bool) -> tuple[float, float, float, float]:
    """Return the hard and plausible bounds. A prior in use confines both to its support."""
    prior = param.cut_prior()
    lower, upper = (prior.lower, prior.upper) if use_prior else (param.lower, param.upper)
    guided = use_prior and param.prior is not None
    fallbacks = [prior.central, (lower, upper)] if guided else [(lower, upper), prior.central]
    for low, high in filter(None, [param.plausible, *fallbacks]):
        low, high = max(low, lower), min(high, upper)
        if param.integer:
            low, high = np.floor(low), np.ceil(high)
        if -math.inf < low < high < math.inf:
            return lower, upper, low, high
    raise ValueError(
        f"The parameter {name!r} has an infinite bound, so say where to look for it: "
        f"add plausible=(low, high) to {param!r}."
    )
